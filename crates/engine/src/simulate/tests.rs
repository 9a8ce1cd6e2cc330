use outlast_graph::{Graph, build};
use serde_json::{Value as Tree, json};

use super::{Host, Simulation};
use crate::{Context, Ending, Failure, Value};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Keeps the statements that it is given.
#[derive(Default)]
struct Database(Vec<String>);

impl Host for Database {
    fn sql(&mut self, statement: &str) -> Result<Value, Failure> {
        self.0.push(statement.to_owned());
        Ok(Value::from(json!(statement)))
    }

    fn definition(&mut self, name: &str) -> Result<Graph, Failure> {
        let graph = match name {
            "saga" => build::seq(&build::with_undo("do $input.n", "undo")?, &build::sleep(60)?)?,
            "endless" => build::call("endless", None)?,
            _ => return Err(Failure::new("42704", "no such workflow")),
        };
        Ok(Graph::parse(&graph)?)
    }

    fn standard_conforming_strings(&self) -> bool {
        true
    }
}

fn simulate(graph: &str, mocks: Tree, signals: Tree) -> Result<(Simulation, Vec<String>), Failure> {
    let (instance_id, label, variables, input, seed) = Default::default();
    let context = Context { instance_id, label, variables, input, seed, max_result_bytes: 1 << 20 };
    let mut database = Database::default();
    let simulation =
        super::run(&Graph::parse(graph)?, &context, &mocks.into(), &signals.into(), 0, &mut database)?;
    Ok((simulation, database.0))
}

fn pay() -> String {
    build::http("https://pay.example/v1/charges", "POST", None, None, 30).unwrap()
}

#[test]
fn a_three_day_workflow_runs_on_scripted_replies_and_signals() -> Result<(), Failure> {
    let charge = build::name(&build::retry(&pay(), 5, SECOND, 1.0, SECOND, None, None)?, "c")?;
    let approval = build::name(&build::wait_for_signal("ok", Some(7 * 86_400))?, "s")?;
    let graph = build::seq(&build::seq(&charge, &approval)?, "ship $c.body.id $s.data.by")?;
    let replies = json!([{ "status": 503 }, { "error": "reset" }, { "delay": 99 }, { "body": { "id": 7 } }]);
    let signals =
        json!([{ "name": "ok", "data": { "by": "ops" }, "at": "2 days 24h" }, { "name": "x", "at": "9d" }]);
    let listed = json!([{ "method": "GET", "status": 404 }, { "url": "https://*/v1/*", "replies": replies }]);
    for mocks in [listed, json!({ "*": { "status": 404 }, "POST https://pay.example/*": replies })] {
        let (simulation, statements) = simulate(&graph, mocks, signals.clone())?;
        assert_eq!((simulation.ended_at, statements), (3 * DAY, vec!["ship 7 'ops'".to_owned()]));
        let failures: Vec<_> =
            simulation.records.iter().filter_map(|r| Some(&r.failure()?.message)).collect();
        assert_eq!(
            failures,
            ["HTTP request returned 503", "HTTP connection failed: reset", "HTTP timeout after 30s"]
        );
    }
    Ok(())
}

#[test]
fn children_run_inline_and_are_cancelled_with_their_undos() -> Result<(), Failure> {
    let child = build::call("saga", Some(r#"{"n": 1}"#))?;
    let (whole, _) = simulate(&child, Tree::Null, Tree::Null)?;
    assert_eq!(whole.ending, Some(Ending::Completed(Value::from(json!({ "slept": true, "seconds": 60 })))));
    let (cut, statements) = simulate(&build::timeout(&child, SECOND)?, Tree::Null, Tree::Null)?;
    assert_eq!((cut.ended_at, statements), (SECOND, vec!["do 1".to_owned(), "undo".to_owned()]));
    let (unknown, _) = simulate(&build::call("unknown", None)?, Tree::Null, Tree::Null)?;
    assert!(matches!(unknown.ending, Some(Ending::Failed(failure)) if failure.sqlstate == "42704"));
    Ok(())
}

#[test]
fn waiting_for_ever_gives_no_ending_and_running_for_ever_an_error() -> Result<(), Failure> {
    assert_eq!(simulate(&build::wait_for_signal("x", None)?, Tree::Null, Tree::Null)?.0.ending, None);
    for endless in [build::repeat(&build::sleep(0)?, None, false)?, build::call("endless", None)?] {
        assert_eq!(simulate(&endless, Tree::Null, Tree::Null).unwrap_err().sqlstate, "54000");
    }
    Ok(())
}

#[test]
fn an_unmocked_request_is_an_error_that_no_handler_hides() -> Result<(), Failure> {
    let mocks = json!([{ "url": "https://pay.example/v1" }]);
    let error = simulate(&build::catch(&pay(), "handler")?, mocks, Tree::Null).unwrap_err();
    assert_eq!(error.message, "no mock matches POST https://pay.example/v1/charges");
    Ok(())
}

#[test]
fn malformed_scripts_are_refused() {
    let mocks = [json!(1), json!([1]), json!([{ "staus": 1 }]), json!([{ "status": 7 }]), json!({ "*": [] })];
    for mocks in mocks.into_iter().chain([json!([{ "delay": "soon" }]), json!([{ "delay": -1 }])]) {
        assert_eq!(simulate("a", mocks, Tree::Null).unwrap_err().message, "invalid mocks for df.test");
    }
    for signals in [json!("x"), json!([{}]), json!([{ "name": "x", "at": "1 eon" }])] {
        assert_eq!(simulate("a", Tree::Null, signals).unwrap_err().message, "invalid signals for df.test");
    }
}

#[test]
fn too_many_mocks_or_signals_are_refused() {
    let many = || json!(vec![json!({}); 100_001]);
    for (mocks, signals) in [(many(), Tree::Null), (json!({ "*": many() }), Tree::Null), (Tree::Null, many())]
    {
        assert_eq!(simulate("SELECT 1", mocks, signals).unwrap_err().sqlstate, "54000");
    }
}
