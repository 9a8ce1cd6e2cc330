//! `$names` that no run can have bound by the time that they are used.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use outlast_graph::{Condition, Graph, Kind, NodeId};

use super::Finding;
use crate::template::{self, Mention};

pub fn unbound(graph: &Graph, bound: &[&str]) -> Vec<Finding> {
    let mut walk = Walk { graph, visible: Vec::new(), counts: HashMap::new(), found: Vec::new() };
    walk.bind(bound.iter().copied());
    walk.sequence(NodeId::ROOT);
    walk.found
}

/// Visits nodes in running order. It recurses on nesting, which is limited, and not on sequences.
struct Walk<'a> {
    graph: &'a Graph,
    /// The names that may be bound by now, in order of binding.
    visible: Vec<&'a str>,
    counts: HashMap<&'a str, usize>,
    found: Vec<Finding>,
}

impl<'a> Walk<'a> {
    fn sequence(&mut self, id: NodeId) {
        let graph = self.graph;
        for step in graph.steps(id) {
            self.check(step);
            self.children(step);
            let ends_here =
                |then: &NodeId| *then >= id && graph.subtree_end(*then) == graph.subtree_end(step);
            let finished = graph.ancestors(step).take_while(ends_here).chain([step]);
            self.bind(finished.filter_map(|id| graph.node(id).bound_name()));
        }
    }

    fn children(&mut self, id: NodeId) {
        let graph = self.graph;
        match &graph.node(id).kind {
            Kind::If { condition, then_branch, else_branch } => {
                if let Condition::Graph(condition) = condition {
                    self.sequence(*condition);
                }
                self.apart(&[*then_branch, *else_branch]);
            }
            Kind::Join { .. } | Kind::Race { .. } => self.apart(&graph.children(id)),
            Kind::Loop { .. } => {
                // A later pass sees all that an earlier one bound.
                let inside = id.0 + 1..graph.subtree_end(id).0;
                let mark = self.visible.len();
                self.bind(inside.filter_map(|id| graph.node(NodeId(id)).bound_name()));
                graph.children(id).into_iter().for_each(|child| self.sequence(child));
                let names = self.take_from(mark);
                self.bind(names.into_iter().collect::<BTreeSet<_>>());
            }
            Kind::Catch { step, handler } => {
                self.sequence(*step);
                let names = self.within(*handler, &["error"]);
                self.bind(names);
            }
            Kind::WithUndo { step, undo } => {
                self.sequence(*step);
                self.within(*undo, &["undo", graph.node(id).name.as_deref().unwrap_or("undo")]);
            }
            Kind::ForEach(each) => drop(self.within(each.body, &[&each.item])),
            kind => kind.children().into_iter().for_each(|child| self.sequence(child)),
        }
    }

    /// Branches that cannot see each other's names, though what follows sees them all.
    fn apart(&mut self, branches: &[NodeId]) {
        let mut names = Vec::new();
        for branch in branches {
            names.append(&mut self.within(*branch, &[]));
        }
        self.bind(names);
    }

    /// Visits a subtree with `given` bound, and takes back the names that it binds.
    fn within(&mut self, id: NodeId, given: &[&'a str]) -> Vec<&'a str> {
        let mark = self.visible.len();
        self.bind(given.iter().copied());
        self.sequence(id);
        self.take_from(mark).split_off(given.len())
    }

    fn bind(&mut self, names: impl IntoIterator<Item = &'a str>) {
        for name in names {
            self.visible.push(name);
            *self.counts.entry(name).or_default() += 1;
        }
    }

    fn take_from(&mut self, mark: usize) -> Vec<&'a str> {
        let names = self.visible.split_off(mark);
        for name in &names {
            self.counts.entry(name).and_modify(|count| *count -= 1);
        }
        names
    }

    fn check(&mut self, id: NodeId) {
        let mut worst = BTreeMap::new();
        for mention in mentions(&self.graph.node(id).kind) {
            if self.counts.get(mention.name.as_str()).is_none_or(|count| *count == 0) {
                let entry = worst.entry(mention.name).or_default();
                *entry = (mention.required, mention.optional).max(*entry);
            }
        }
        self.found.extend(worst.into_iter().map(|(name, severity)| finding(id, &name, severity)));
    }
}

fn finding(node: NodeId, name: &str, (required, optional): (bool, bool)) -> Finding {
    let hint = "Name an earlier step with |=>. Parallel branches cannot see each other's names.";
    let message = format!("${name} can never be bound here");
    match (required, optional) {
        (true, _) => Finding::error(node, "unbound_name", message, hint),
        (_, true) => Finding::warning(node, "unbound_name", message + ", so it never has a value", hint),
        _ => Finding::warning(node, "unbound_name", message + ", so it stays as written", hint),
    }
}

fn mentions(kind: &Kind) -> Vec<Mention> {
    let required = |name: &str| vec![Mention { name: name.into(), optional: false, required: true }];
    match kind {
        Kind::Sql { query } => template::sql_mentions(query),
        Kind::If { condition: Condition::HasRows(name), .. } => required(name),
        Kind::ForEach(each) => required(each.source.split('.').next().unwrap_or_default()),
        _ => {
            // Elsewhere `$filter` or `$schema` may be meant literally, but no URL begins that way.
            let url = if let Kind::Http(http) = kind { template::Reference::at(&http.url) } else { None };
            let anywhere = kind.templates().into_iter().flat_map(template::references);
            anywhere.map(|found| found.mention(false)).chain(url.map(|found| found.mention(true))).collect()
        }
    }
}
