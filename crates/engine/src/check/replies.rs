//! HTTP steps whose status nothing looks at. A 3xx or 4xx reply is a success to the engine.

use std::collections::HashSet;

use outlast_graph::{Condition, Graph, Kind, NodeId};

use super::Finding;
use crate::template;

pub fn unchecked(graph: &Graph) -> Vec<Finding> {
    let inspected: HashSet<&str> = graph
        .kinds()
        .flat_map(template::templates)
        .flat_map(template::references)
        .filter(|found| found.path.last().is_none_or(|field| matches!(*field, "ok" | "status")))
        .map(|found| found.name)
        .collect();
    // Whether each node's result is checked, under its own name or as an ancestor's result.
    let mut is_checked: Vec<bool> = Vec::with_capacity(graph.len());
    for id in graph.ids() {
        let by_parent = graph.parent(id).is_some_and(|parent| match &graph.node(parent).kind {
            Kind::Expect { .. } => true,
            kind => yields(kind, id) && is_checked[parent.index()],
        });
        is_checked
            .push(by_parent || graph.node(id).name.as_deref().is_some_and(|name| inspected.contains(name)));
    }
    let finding = |id| {
        Finding::warning(
            id,
            "unchecked_http",
            "nothing checks the status of this request, and a 3xx or 4xx reply does not fail it",
            "Wrap it in df.expect, or name it and test $name.ok.",
        )
    };
    graph
        .ids()
        .filter(|id| matches!(graph.node(*id).kind, Kind::Http(_)) && !is_checked[id.index()])
        .map(finding)
        .collect()
}

/// Whether the child's result is, or is part of, its parent's.
fn yields(parent: &Kind, child: NodeId) -> bool {
    match parent {
        Kind::Then { first: other, .. }
        | Kind::If { condition: Condition::Graph(other), .. }
        | Kind::Loop { condition: Some(other), .. }
        | Kind::WithUndo { undo: other, .. } => child != *other,
        _ => true,
    }
}
