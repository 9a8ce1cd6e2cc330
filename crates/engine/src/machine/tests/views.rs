//! The read models.

use outlast_graph::{NodeId, build};
use serde_json::json;

use super::graphs::*;
use super::instance::Instance;
use crate::{Event, view};

fn nodes(run: &Instance) -> Vec<view::NodeView> {
    view::nodes(&run.graph, "i", &run.state, &run.records)
}

fn statuses(run: &Instance) -> Vec<String> {
    nodes(run).iter().map(|node| format!("{}/{}", node.status, node.inferred_status)).collect()
}

#[test]
fn a_sequence_takes_its_status_from_its_steps() {
    let mut run = Instance::start(&seq(&["a", &seq(&["b", "c"])]));
    run.only(&["a"]);
    let running = ["running", "completed", "running", "running", "pending"];
    assert_eq!(statuses(&run), running.map(|status| format!("{status}/{status}")));
    run.err("b");
    let failed = "failed/failed";
    assert_eq!(statuses(&run), [failed, "completed/completed", failed, failed, "pending/skipped"]);
    assert_eq!(nodes(&run)[4].inferred_from, Some(NodeId(2)));
    assert_eq!(
        view::with_results(nodes(&run), |_| None).next().map(|(node, result)| (result, node.error)),
        Some((Some(json!("b broke").into()), Some("b broke".into())))
    );
}

#[test]
fn nodes_of_an_earlier_pass_are_pending_or_skipped() {
    let mut run = Instance::start(&repeat(&build::if_then_else("test", "yes", "no").unwrap(), None));
    run.only(&["test", "yes"]);
    run.wait();
    assert_eq!(statuses(&run)[3], "completed/pending");
    run.ok("test", "f");
    run.only(&["no"]);
    assert_eq!(statuses(&run)[3..], ["completed/skipped", "completed/completed"]);
    assert_eq!(nodes(&run)[4].status_details, Some(json!({ "execution_id": "i::2" }).into()));
    let executions = view::executions(&run.graph, &run.state, &run.records, |_| None);
    let summary: Vec<_> = executions.iter().map(|execution| (execution.id, execution.status)).collect();
    assert_eq!(summary, [(3, "Running"), (2, "ContinuedAsNew"), (1, "ContinuedAsNew")]);
}

#[test]
fn a_loop_that_loses_a_race_shows_as_failed() {
    let mut run = Instance::start(&race(&repeat("a", None), "b"));
    run.ok("b", "");
    assert_eq!(statuses(&run)[1..3], ["failed/failed", "running/skipped"]);
    assert_eq!(
        nodes(&run)[2].status_details,
        Some(json!({ "execution_id": "i::1::00000001::1::00000001::1" }).into())
    );
}

#[test]
fn waits_and_progress_say_what_each_branch_is_at() {
    let branches = [&*retry("flaky", 3), &signal("x", Some(9)), &sleep(5), &post("p"), &for_each("item", 1)];
    let mut run = Instance::start_with(&join(&branches), json!([1, 2, 3]));
    run.err("flaky");
    run.ok("item", "");
    let kinds =
        |run: &Instance| view::waits(&run.graph, &run.state).iter().map(|w| w.kind).collect::<Vec<_>>();
    assert_eq!(kinds(&run), ["retry", "signal", "sleep", "http", "sql"]);
    let signal = &view::waits(&run.graph, &run.state)[1];
    assert_eq!(
        (signal.detail.as_deref(), signal.since, signal.until),
        (Some("x"), run.now, Some(run.now + 9 * SECOND))
    );
    let progress = &view::progress(&run.graph, &run.state)[0];
    assert_eq!((progress.total, progress.done, progress.failed), (3, 1, 0));
    run.apply(Event::Pause);
    assert_eq!(kinds(&run)[4], "paused");
}
