//! One instance, as `show`, `watch` and the dashboard present it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Exit, Result};
use crate::outline::{self, Node, Step, WaitingRow};

/// What `queries/instance.sql` gives. Users' JSON stays unparsed, so it may be of any depth.
#[derive(Deserialize)]
pub struct QueryAnswer {
    instance: Box<RawValue>,
    nodes: Option<Vec<Node>>,
    history: Box<RawValue>,
    waiting: Vec<WaitingRow>,
    progress: Vec<FanOutProgress>,
}

#[derive(Serialize)]
pub struct Instance {
    #[serde(skip)]
    pub row: InstanceRow,
    /// The whole row, of which `row` has the columns that the commands read.
    instance: Box<RawValue>,
    pub steps: Vec<Step>,
    pub waiting: Vec<WaitingRow>,
    pub progress: Vec<FanOutProgress>,
    history: Box<RawValue>,
}

/// A row of `df.runs`.
#[derive(Deserialize)]
pub struct InstanceRow {
    pub id: String,
    pub label: Option<String>,
    pub workflow: Option<String>,
    pub key: Option<String>,
    pub queue: Option<String>,
    pub parent_id: Option<String>,
    pub status: String,
    pub paused: bool,
    pub undoing: bool,
    pub failed_undo: bool,
    pub submitted_by: String,
    pub created_at: String,
    pub ended_at: Option<String>,
    pub seconds: Option<f64>,
    pub input: Option<Box<RawValue>>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<InstanceError>,
    /// Why it failed or was cancelled.
    pub output: Option<String>,
}

#[derive(Deserialize)]
pub struct InstanceError {
    pub sqlstate: Option<String>,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct FanOutProgress {
    pub node_id: String,
    pub total: u64,
    pub done: u64,
    pub failed: u64,
}

impl Instance {
    pub fn new(answer: QueryAnswer) -> Result<Self> {
        let QueryAnswer { instance, nodes, history, waiting, progress } = answer;
        let row: InstanceRow = serde_json::from_str(instance.get())?;
        let steps = outline::steps(nodes.unwrap_or_default(), &waiting, row.ended_at.is_some());
        Ok(Self { row, instance, steps, waiting, progress, history })
    }

    /// None until it has ended. A cancelled instance has that status already while its undos run.
    pub fn exit(&self) -> Option<Exit> {
        self.row.ended_at.as_ref().map(|_| match self.row.status.as_str() {
            "completed" => Exit::Success,
            "cancelled" => Exit::Cancelled,
            _ => Exit::Failed,
        })
    }
}
