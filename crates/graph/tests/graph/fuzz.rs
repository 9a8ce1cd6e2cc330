use outlast_graph::{Graph, Kind, NodeId, build, classify, explain};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

use crate::{every_type, parse};

const FRAGMENTS: &[&str] = &[
    "",
    "",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    " ",
    "null",
    "0",
    "-1",
    "1e999",
    "é",
    "\0",
    "\\ud800",
    r#""node_type":"THEN","#,
    r#""left_node":{"node_type":"BREAK"},"#,
    r#""extra_nodes":[{},1],"#,
    r#""condition_node":null,"#,
    r#""query":"","#,
    r#""result_name":"n","#,
];

/// Whatever the text, nothing panics, and it is a graph exactly when serde_json says so.
fn exercise(text: &str) {
    let json = serde_json::from_str::<Json>(text);
    let parsed = Graph::parse(text);
    let is_sql =
        parsed.as_ref().is_ok_and(|graph| graph.node(NodeId::ROOT).kind == Kind::Sql { query: text.into() });
    // A lone surrogate is an error only in a string that is read, and we skip unknown keys' values.
    if !text.contains("\\ud800") && !text.contains("\"node_type\":null") {
        assert_eq!(is_sql, !json.is_ok_and(|json| json["node_type"].is_string()), "{text}");
    }
    classify(text);
    let named = build::name(text, "n");
    let loaded = Graph::load(text);
    if let Ok(graph) = &loaded {
        explain(graph, &|_| Some('○'));
        graph.ids().for_each(|id| drop(graph.row(id)));
    }
    if let Ok(graph) = parsed {
        assert_eq!(loaded.as_ref(), Ok(&graph));
        assert!(parse(named).kinds().eq(graph.kinds()), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_text_is_a_graph_or_sql_or_an_error(pieces in prop::collection::vec(select(FRAGMENTS), 0..12), tail in ".{0,3}") {
        exercise(&format!("{{{}{tail}", pieces.concat()));
        exercise(&format!(r#"{{{}"node_type":"BREAK"}}"#, pieces.concat()));
    }

    #[test]
    fn a_mutated_graph_is_a_graph_or_sql_or_an_error(
        edits in prop::collection::vec((any::<Index>(), 0..4_usize, select(FRAGMENTS)), 1..3),
    ) {
        static ORIGINAL: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| every_type().unwrap());
        let mut text = ORIGINAL.clone();
        for (at, length, fragment) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), fragment);
        }
        exercise(&text);
    }

    #[test]
    fn any_sql_survives_the_builders(query in "(?s).{0,40}") {
        let graph = parse(build::if_else(&build::if_then("c", &query).unwrap(), "b"));
        prop_assert_eq!(&graph.node(NodeId(2)).kind, &Kind::Sql { query });
    }
}
