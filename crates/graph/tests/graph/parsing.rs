use std::collections::BTreeSet;

use outlast_graph::{Graph, GraphError, Kind, NodeId, build};
use serde_json::{Value as Json, json};

use crate::{assert_fails, every_type, parse};

#[test]
fn text_that_is_no_graph_is_one_sql_step() {
    let not_graphs = ["SELECT 1", "", "{a}", "[]", "{}", r#"{"node_type":1}"#, r#"{"node_type":"SQL"} x"#];
    for text in not_graphs.into_iter().chain([r#"{"node_type":"SQL",}"#, r#"{"node_type":"SQL","query":5"#]) {
        assert_eq!(
            Graph::parse(text).unwrap().kinds().collect::<Vec<_>>(),
            [&Kind::Sql { query: text.into() }]
        );
    }
}

#[test]
fn a_bad_tree_is_reported_with_its_path() {
    let sql = json!({"node_type": "SQL", "query": "a"});
    let node = |node_type: &str, key: &str, value: Json| json!({"node_type": node_type, "left_node": sql, "right_node": sql, key: value});
    let cases = [
        (json!({"node_type": "X"}), "Unknown node_type 'X'"),
        (node("THEN", "right_node", json!({"node_type": "X"})), "root.right: Unknown node_type 'X'"),
        (node("THEN", "left_node", json!("a")), "Malformed Durofut JSON"),
        (node("THEN", "left_node", json!({})), "Malformed Durofut JSON: root.left: node_type is missing"),
        (
            node("IF", "condition_node", json!("a")),
            "graph: root: condition_node must be a Durofut JSON object",
        ),
        (node("JOIN", "extra_nodes", json!(["a"])), "extra_nodes entries must be Durofut JSON objects"),
        (node("THEN", "condition_node", sql.clone()), "condition_node is not valid for THEN nodes"),
        (node("RACE", "extra_nodes", json!([sql])), "extra_nodes is not valid for RACE nodes"),
        (node("SQL", "query", json!("a")), "left_node is not valid for SQL nodes"),
        (
            node("IF", "query", json!(r#"{"condition_node":{}}"#)),
            "condition_node in IF must be a first-class Durofut field",
        ),
        (node("IF", "query", json!("nope")), "query in IF must be valid JSON config"),
        (node("THEN", "result_name", json!("a b")), "not a valid identifier"),
        (
            node(
                "JOIN",
                "extra_nodes",
                json!([sql, node("IF", "condition_node", json!({"node_type": "SQL"}))]),
            ),
            "Invalid durable function graph: root.extra_nodes[1].condition_node: SQL nodes need a query",
        ),
    ];
    for (graph, phrase) in cases {
        assert_fails(Graph::parse(&graph.to_string()), phrase);
    }
    assert_eq!(Graph::parse(r#"{"node_type":"THEN"}"#).unwrap_err().sqlstate(), "23514");
}

#[test]
fn ids_are_in_preorder_and_links_agree() {
    let graph = parse(every_type());
    let (mut visited, mut pending) = (Vec::new(), vec![NodeId::ROOT]);
    while let Some(id) = pending.pop() {
        visited.push(id);
        assert!(graph.children(id).iter().all(|child| graph.parent(*child) == Some(id)));
        pending.extend(graph.children(id).into_iter().rev());
        for other in graph.ids() {
            assert_eq!(graph.contains(id, other), id == other || graph.ancestors(other).any(|up| up == id));
        }
        assert_eq!(id.to_string().parse(), Ok(id));
    }
    assert_eq!(visited, graph.ids().collect::<Vec<_>>());
    assert_eq!(graph.steps(NodeId::ROOT).count(), 7);
    assert_eq!(graph.kinds().map(Kind::node_type).collect::<BTreeSet<_>>().len(), 22);
    assert_eq!(graph.called_names(), BTreeSet::from(["child"]));
    assert_fails("+0000001".parse::<NodeId>(), "Invalid node id");
}

#[test]
fn a_row_moves_the_condition_and_extra_branches_into_its_query() {
    let row = |built| {
        let row = parse(built).row(NodeId::ROOT);
        (row.node_type, row.left.map(|id| id.0), row.right.map(|id| id.0), row.query.unwrap())
    };
    let expected = |node_type, left, right, query: &str| (node_type, Some(left), right, query.to_owned());
    assert_eq!(
        row(build::if_then_else("c", "a", "b")),
        expected("IF", 2, Some(3), r#"{"condition_node":"00000001"}"#)
    );
    assert_eq!(
        row(build::join(&["a", "b", "c"])),
        expected("JOIN", 1, Some(2), r#"{"extra_nodes":["00000003"]}"#)
    );
    assert_eq!(
        row(build::repeat("a", Some("c"), true)),
        expected("LOOP", 1, None, r#"{"continue_on_failure":true,"condition_node":"00000002"}"#)
    );
}

#[test]
fn a_graph_knows_whether_sql_comes_first_and_whether_it_repeats() -> Result<(), GraphError> {
    let sleep = build::sleep(1)?;
    let traits = |built| {
        let graph = parse(built);
        (graph.starts_with_sql(), graph.has_sql(), graph.repeats())
    };
    assert_eq!(traits(build::seq(&sleep, "a")), (false, true, false));
    assert_eq!(traits(build::race(&sleep, "a")), (true, true, false));
    assert_eq!(traits(build::if_then_else("c", &sleep, &sleep)), (true, true, false));
    assert_eq!(traits(build::repeat(&sleep, None, false)), (false, false, true));
    Ok(())
}
