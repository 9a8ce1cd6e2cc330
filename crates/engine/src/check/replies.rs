//! HTTP steps whose status nothing looks at. A 3xx or 4xx reply is a success to the engine.

use std::collections::HashSet;

use outlast_graph::{Condition, Graph, Kind, NodeId};

use super::Finding;
use crate::template;

pub fn unchecked(graph: &Graph) -> Vec<Finding> {
    let inspected: HashSet<&str> = graph
        .kinds()
        .flat_map(Kind::templates)
        .flat_map(template::references)
        .filter(|found| found.path.last().is_none_or(|field| matches!(*field, "ok" | "status")))
        .map(|found| found.name)
        .collect();
    let mut guards: Vec<Guards> = Vec::with_capacity(graph.len());
    for id in graph.ids() {
        let mut own = graph.parent(id).map_or_else(Guards::default, |parent| {
            guards[parent.index()].inherited(&graph.node(parent).kind, id)
        });
        own.is_inspected |= graph.node(id).name.as_deref().is_some_and(|name| inspected.contains(name));
        guards.push(own);
    }
    let is_checked = |id: &NodeId| guards[id.index()].in_expect || guards[id.index()].is_inspected;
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
        .filter(|id| matches!(graph.node(*id).kind, Kind::Http(_)) && !is_checked(id))
        .map(finding)
        .collect()
}

#[derive(Clone, Copy, Default)]
struct Guards {
    /// An expect judges every request under it, except in an undo.
    in_expect: bool,
    /// The result's status is read, under its own name or as part of an ancestor's result.
    is_inspected: bool,
}

impl Guards {
    fn inherited(self, parent: &Kind, child: NodeId) -> Self {
        let in_expect = match parent {
            Kind::Expect { .. } => true,
            Kind::WithUndo { undo, .. } if *undo == child => false,
            _ => self.in_expect,
        };
        Self { in_expect, is_inspected: self.is_inspected && yields(parent, child) }
    }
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
