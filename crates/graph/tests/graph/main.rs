//! The graph's text form, builders and explanation.

mod builders;
mod explain;
mod fuzz;
mod limits;
mod parsing;

use outlast_graph::{Graph, GraphError, build};

type Built = Result<String, GraphError>;

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, GraphError>, phrase: &str) {
    let message = result.expect_err(phrase).to_string();
    assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
}

#[track_caller]
fn parse(built: Built) -> Graph {
    Graph::parse(&built.unwrap()).unwrap()
}

/// A sequence with a node of every type.
fn every_type() -> Built {
    let request = build::http("https://example.com/a", "get", None, Some(r#"{"A":"b"}"#), 30)?;
    let codes = ["40".to_owned()];
    let retried = build::retry(&request, 5, 1_000_000, 2.0, 3_600_000_000, Some(&codes), Some("5xx"))?;
    let parts = Some(r#"[{"name":"f","data_b64":"QQ=="}]"#);
    let steps = [
        build::name(&build::expect(&retried, "200-299,404")?, "r")?,
        build::join(&[&build::sleep(3)?, &build::sleep_for(1500)?, &build::sleep_until(0)?])?,
        build::race(&build::wait_for_signal("go", Some(9))?, &build::wait_for_schedule("@daily")?)?,
        build::repeat(
            &build::if_rows("r", &build::break_loop(Some("1"))?, "SELECT 1")?,
            Some("SELECT 2"),
            true,
        )?,
        build::catch(&build::timeout(&build::call("child", Some("{}"))?, 2_500_000)?, &build::fail("no")?)?,
        build::with_undo(&build::http_multipart("{base}/up", "PUT", parts, None, 5)?, "SELECT 3")?,
        build::for_each(
            "r.body",
            "x",
            &build::if_then_else("SELECT 4", "SELECT 5", "SELECT 6")?,
            8,
            true,
            false,
        )?,
    ];
    steps[1..].iter().try_fold(steps[0].clone(), |graph, step| build::seq(&graph, step))
}
