//! Whether what a task came back with counts as success.

use outlast_graph::{Graph, Kind, NodeId};
use serde_json::Value as Json;

use super::analysis::NodeFacts;
use super::protocol::TaskKind;
use super::thread::Task;
use crate::codec::clip;
use crate::{Failure, HttpFailure, Value, sqlstate};

/// How much of a reply's body a failure's message quotes, and how much `$error.body` keeps.
const QUOTED_BYTES: usize = 512;
const KEPT_BYTES: usize = 64 << 10;
/// A parent nests a child's result further, so without a limit a chain of calls could exhaust the stack.
const MAX_CHILD_RESULT_DEPTH: usize = 128;

pub struct BadReply {
    pub failure: Failure,
    /// The expect, when only that makes it a failure.
    pub origin: Option<NodeId>,
}

pub fn judge(graph: &Graph, facts: NodeFacts, task: Task, value: &Value) -> Result<(), Box<BadReply>> {
    let Value::Json(reply) = value else { return Ok(()) };
    let refuse = |failure, origin| Err(Box::new(BadReply { failure, origin }));
    if task.kind == TaskKind::Child && nests_deeper_than(reply, MAX_CHILD_RESULT_DEPTH) {
        let message = format!("the child's result nests more than {MAX_CHILD_RESULT_DEPTH} levels deep");
        return refuse(Failure::new(sqlstate::STATEMENT_TOO_COMPLEX, message), None);
    }
    let status = reply["status"].as_u64().and_then(|status| u16::try_from(status).ok());
    let Some(status) = status.filter(|_| reply["ok"].is_boolean()) else { return Ok(()) };
    let expected = facts.expect.and_then(|expect| match &graph.node(expect).kind {
        Kind::Expect { statuses, .. } => Some(statuses),
        _ => None,
    });
    let is_fault = match task.kind {
        TaskKind::Http => status >= 500 || (facts.in_retry && matches!(status, 408 | 429)),
        TaskKind::Sql | TaskKind::Child => false,
    };
    if expected.map_or(!is_fault, |statuses| statuses.contains(status)) {
        return Ok(());
    }
    let body = reply["body"].as_str().unwrap_or_default();
    let separator = if body.is_empty() { "" } else { ": " };
    let message = format!("HTTP request returned {status}{separator}{}", clip(body, QUOTED_BYTES));
    let failure = Failure {
        detail: expected.map(|statuses| format!("The expected statuses are {statuses}.")),
        ..Failure::new(sqlstate::EXTERNAL_ROUTINE_EXCEPTION, message).with_http(HttpFailure {
            status,
            body: clip(body, KEPT_BYTES).to_owned(),
            retry_after: reply["headers"]["retry-after"].as_str().map(str::to_owned),
        })
    };
    refuse(failure, facts.expect.filter(|_| !is_fault))
}

fn nests_deeper_than(json: &Json, limit: usize) -> bool {
    let mut pending = vec![(json, 0)];
    while let Some((json, depth)) = pending.pop() {
        match json {
            _ if depth > limit => return true,
            Json::Array(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Json::Object(fields) => pending.extend(fields.values().map(|field| (field, depth + 1))),
            _ => {}
        }
    }
    false
}
