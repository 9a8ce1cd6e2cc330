//! One instance, as `show`, `watch` and the dashboard present it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Exit, Result};
use crate::outline::{self, Node, Step};

/// What `queries/instance.sql` gives. Users' JSON stays unparsed, so it may be of any depth.
#[derive(Deserialize)]
pub struct Stored {
    instance: Box<RawValue>,
    nodes: Option<Vec<Node>>,
    history: Box<RawValue>,
    waiting: Vec<Wait>,
    progress: Vec<Progress>,
}

#[derive(Serialize)]
pub struct Instance {
    #[serde(skip)]
    pub run: Run,
    /// The whole row of `df.runs`.
    instance: Box<RawValue>,
    pub steps: Vec<Step>,
    pub waiting: Vec<Wait>,
    pub progress: Vec<Progress>,
    history: Box<RawValue>,
}

#[derive(Deserialize)]
pub struct Run {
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
    pub error: Option<Failure>,
    /// Why it failed or was cancelled.
    pub output: Option<String>,
}

#[derive(Deserialize)]
pub struct Failure {
    pub sqlstate: Option<String>,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Wait {
    /// None if the instance waits as a whole.
    pub node_id: Option<String>,
    pub waiting_for: String,
    pub detail: Option<String>,
    pub since: String,
    pub until: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Progress {
    pub node_id: String,
    pub total: u64,
    pub done: u64,
    pub failed: u64,
}

impl Instance {
    pub fn new(stored: Stored) -> Result<Self> {
        let Stored { instance, nodes, history, waiting, progress } = stored;
        let run: Run = serde_json::from_str(instance.get())?;
        let steps = outline::steps(nodes.unwrap_or_default(), &waiting, run.ended_at.is_some());
        Ok(Self { run, instance, steps, waiting, progress, history })
    }

    /// None until it has ended. A cancelled instance has that status already while its undos run.
    pub fn exit(&self) -> Option<Exit> {
        self.run.ended_at.as_ref().map(|_| match self.run.status.as_str() {
            "completed" => Exit::Success,
            "cancelled" => Exit::Cancelled,
            _ => Exit::Failed,
        })
    }
}
