//! The rows of `df.instance_executions`: one for each pass of a loop at the root, or else just one.

use std::collections::BTreeMap;

use outlast_graph::{Graph, Kind, NodeId};

use super::nodes::latest_runs;
use crate::{Json, Micros, Record, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Execution {
    pub id: u64,
    /// `Running`, `Completed`, `Failed`, `Cancelled` or `ContinuedAsNew`.
    pub status: &'static str,
    pub event_count: u64,
    pub duration_ms: u64,
    pub output: Option<String>,
}

/// Newest first. Passes whose records have all been pruned are left out.
pub fn executions(
    graph: &Graph,
    state: &State,
    records: &[Record],
    result_of: impl Fn(usize) -> Option<Json>,
) -> Vec<Execution> {
    let current = state.passes();
    let is_loop = matches!(graph.node(NodeId::ROOT).kind, Kind::Loop { .. });
    let mut passes: BTreeMap<u64, (u64, Micros, Micros)> = BTreeMap::new();
    for record in records {
        let pass = record.path().first().copied().filter(|_| is_loop && record.node != NodeId::ROOT);
        let start = if pass.is_some() { record.started_at } else { record.ended_at };
        let (count, from, to) = passes.entry(pass.unwrap_or(current)).or_insert((0, start, start));
        (*count, *from, *to) = (*count + 1, start.min(*from), record.ended_at.max(*to));
    }
    let (count, from, _) = passes.remove(&current).unwrap_or((0, state.ended_at, 0));
    let from = if current == 1 { state.started_at } else { from };
    let (status, output) = outcome(graph, state, records, result_of);
    let duration_ms = if state.is_ended() { millis(from, state.ended_at) } else { 0 };
    let earlier = passes.into_iter().rev().map(|(id, (count, from, to))| Execution {
        id,
        status: "ContinuedAsNew",
        event_count: count + 1,
        duration_ms: millis(from, to),
        output: None,
    });
    // Starting counts as an event too.
    let newest = Execution { id: current, status, event_count: count + 1, duration_ms, output };
    std::iter::once(newest).chain(earlier).collect()
}

fn outcome(
    graph: &Graph,
    state: &State,
    records: &[Record],
    result_of: impl Fn(usize) -> Option<Json>,
) -> (&'static str, Option<String>) {
    match (&state.cancelled, &state.error) {
        (Some(reason), _) => ("Cancelled", Some(format!("canceled: {reason}"))),
        (None, Some(error)) => ("Failed", Some(error.clone())),
        (None, None) if state.is_ended() => {
            let root = latest_runs(graph, state, records).swap_remove(0);
            (
                "Completed",
                root.and_then(|run| result_of(records.element_offset(run.ending?)?))
                    .map(|json| json.to_string()),
            )
        }
        (None, None) => ("Running", None),
    }
}

fn millis(from: Micros, to: Micros) -> u64 {
    u64::try_from(to.saturating_sub(from) / 1000).unwrap_or_default()
}
