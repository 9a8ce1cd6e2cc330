use outlast_graph::{Graph, Kind, MAX_DEPTH, MAX_NODES, MAX_TEXT_BYTES, NodeId, build, explain};

use crate::{assert_fails, parse};

const STEP: &str = r#"{"node_type":"SQL","query":"a"}"#;

fn on_a_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}

fn nested(node_type: &str, levels: usize) -> String {
    let open = format!(r#"{{"node_type":"{node_type}","right_node":{STEP},"left_node":"#);
    format!("{}{STEP}{}", open.repeat(levels), "}".repeat(levels))
}

#[test]
fn ten_thousand_steps_build_parse_and_explain_whichever_way_they_nest() {
    on_a_small_stack(|| {
        let step = |number| format!("SELECT {number}");
        let left = (1..10_000).try_fold(step(0), |graph, number| build::seq(&graph, &step(number)));
        let right = (0..9_999).try_rfold(step(9_999), |graph, number| build::seq(&step(number), &graph));
        for graph in [parse(left), parse(right)] {
            let kinds = graph.steps(NodeId::ROOT).map(|id| graph.node(id).kind.clone());
            assert!(kinds.eq((0..10_000).map(|number| Kind::Sql { query: step(number) })));
            assert_eq!(explain(&graph, &|_| None).lines().count(), 10_000);
        }
    });
}

#[test]
fn a_long_hand_written_operand_is_read_without_recursion() {
    on_a_small_stack(|| {
        assert_eq!(parse(build::name(&format!(" {}", nested("THEN", 5_000)), "n")).len(), 10_001);
        let ignored =
            format!(r#"{{"node_type":"SQL","query":"a","x":{}{}}}"#, "[".repeat(99_999), "]".repeat(99_999));
        assert_eq!(Graph::parse(&ignored), Graph::parse("a"));
    });
}

#[test]
fn nesting_is_limited() {
    assert_eq!(Graph::parse(&nested("RACE", MAX_DEPTH)).unwrap().len(), 2 * MAX_DEPTH + 1);
    let error = Graph::parse(&nested("RACE", MAX_DEPTH + 1)).unwrap_err();
    assert!(error.to_string().len() < 300, "{error}");
    assert_eq!(error.sqlstate(), "54000");
    assert_fails::<()>(Err(error), "maximum nesting depth of 256");
}

#[test]
fn size_is_limited() {
    let join = |branches: usize| {
        let extras = vec![STEP; branches - 2].join(",");
        format!(r#"{{"node_type":"JOIN","left_node":{STEP},"right_node":{STEP},"extra_nodes":[{extras}]}}"#)
    };
    assert_eq!(Graph::parse(&join(MAX_NODES - 1)).unwrap().len(), MAX_NODES);
    assert_fails(Graph::parse(&join(MAX_NODES)).map(drop), "maximum node count of 100000");
    let long = "x".repeat(MAX_TEXT_BYTES + 1);
    assert_fails(Graph::parse(&long).map(drop), "maximum size");
    assert_fails(build::seq("a", &long).map(drop), "maximum size");
}

#[test]
fn a_stored_graph_loads_past_the_limits_and_rules_for_new_ones() {
    let retry = r#"{\"max_attempts\":0,\"delay_micros\":-1,\"max_delay_micros\":-1,\"sqlstates\":[\"?\"]}"#;
    let each = r#"{\"result_name\":\"a b\",\"item_name\":\"\",\"concurrency\":0}"#;
    for text in [
        nested("RACE", MAX_DEPTH + 1),
        nested("THEN", MAX_NODES / 2),
        "x".repeat(MAX_TEXT_BYTES + 1),
        r#"{"node_type":"SLEEP","query":"-1","result_name":"a b"}"#.to_owned(),
        r#"{"node_type":"HTTP","query":"{\"url\":\"\",\"method\":\"HEAD\",\"timeout_seconds\":0}"}"#
            .to_owned(),
        format!(r#"{{"node_type":"RETRY","left_node":{STEP},"query":"{retry}"}}"#),
        format!(r#"{{"node_type":"FOR_EACH","left_node":{STEP},"query":"{each}"}}"#),
    ] {
        assert!(Graph::parse(&text).is_err());
        assert_eq!(Graph::load(&text).map(drop), Ok(()));
    }
}

#[test]
fn a_damaged_stored_graph_is_reported_as_that() {
    for text in [&nested("RACE", 10_000), r#"{"node_type":"THEN"}"#, r#"{"node_type":"THEM"}"#] {
        assert_eq!(Graph::load(text).unwrap_err().sqlstate(), "XX001");
    }
}
