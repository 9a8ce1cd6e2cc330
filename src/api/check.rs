//! `df.check`: what can be seen to be wrong with a graph before it runs.

use outlast_engine::check::{self, Finding};
use outlast_engine::{Failure, sqlstate};
use outlast_graph::{Graph, Kind, NodeId};

use super::builders;
use crate::export;
use crate::pg::{Call, Reply, process, statement, xact};

export!(df_check);

/// Enough of a step to know it by.
const STEP_BYTES: usize = 200;

fn df_check(call: &Call) -> Result<Reply, Failure> {
    let graph = Graph::parse(&builders::step(call, 0, "graph"))?;
    let sqlstate = |finding: &Finding| {
        if finding.error { sqlstate::UNDEFINED_PARAMETER } else { sqlstate::WARNING }.to_owned()
    };
    let mut found: Vec<(String, Finding)> = check::findings(&graph, &["input"])
        .into_iter()
        .map(|finding| (sqlstate(&finding), finding))
        .collect();
    for node in graph.ids() {
        found.extend(syntax_error(&graph, node)?);
    }
    found.sort_by_key(|(_, finding)| finding.node);
    call.rows(|rows| {
        for (sqlstate, Finding { node, error, code, message, hint }) in &found {
            let step =
                graph.row(*node).query.map(|text| text[..text.floor_char_boundary(STEP_BYTES)].to_owned());
            let severity = if *error { "error" } else { "warning" };
            rows.add(&[&node.to_string(), &severity, code, sqlstate, message, hint, &step]);
        }
        Ok(())
    })
}

pub fn syntax_error(graph: &Graph, node: NodeId) -> Result<Option<(String, Finding)>, Failure> {
    process::check_interrupts();
    let Kind::Sql { query } = &graph.node(node).kind else { return Ok(None) };
    let Some(sql) = check::placeholder_sql(query) else { return Ok(None) };
    match xact::nested(|| statement::check_syntax(&sql)) {
        Ok(()) => Ok(None),
        Err(failure) if super::is_interrupt(&failure) => Err(failure),
        Err(Failure { sqlstate, message, hint, .. }) => {
            Ok(Some((sqlstate, Finding { node, error: true, code: "syntax", message, hint })))
        }
    }
}
