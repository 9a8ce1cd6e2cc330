//! Signals, pause and cancel.

use outlast_graph::Graph;
use serde_json::{Value as Tree, json};

use super::graphs::*;
use super::instance::Instance;
use crate::*;

fn unstarted(graph: &str) -> Instance {
    Instance::new(Graph::parse(graph).unwrap(), Tree::Null)
}

#[test]
fn early_signals_are_kept_in_order_and_each_goes_to_every_waiter() {
    let wait = signal("x", None);
    let mut run = Instance::start(&seq(&["first", &join(&[&wait, &seq(&[&wait, &wait])])]));
    run.signal("x", json!(1));
    run.signal("x", json!(2));
    run.only(&["first"]);
    assert_eq!([&run.result()[0]["data"], &run.result()[1]["data"]], [1, 2]);
}

#[test]
fn a_pending_signal_wins_over_a_due_timeout() {
    for graph in [signal("x", Some(1)), race(&sleep(1), &signal("x", None)), timeout(&signal("x", None), 1)] {
        let mut run = Instance::start(&graph);
        run.now += 5 * SECOND;
        run.signal("x", json!("yes"));
        assert_eq!(run.result(), json!({ "signal_name": "x", "timed_out": false, "data": "yes" }));
    }
}

#[test]
fn a_race_takes_only_the_signal_that_wins_it() {
    let mut run =
        Instance::start(&seq(&["a", &race(&signal("x", None), &signal("y", None)), &signal("y", None)]));
    run.signal("x", json!(1));
    run.signal("y", json!(2));
    run.only(&["a"]);
    assert_eq!(run.result()["data"], 2);
}

#[test]
fn a_pause_accepts_what_was_running_and_starts_nothing() {
    let mut run = Instance::start(&seq(&["a", &post("b")]));
    run.apply(Event::Pause);
    assert_eq!(run.state.sql_tasks(), []);
    run.ok("a", "");
    assert!(run.pending().is_empty());
    run.apply(Event::Resume);
    assert_eq!(run.pending(), ["b"]);
}

#[test]
fn pause_and_cancel_may_come_before_the_start() {
    let mut run = unstarted("a");
    assert_eq!(run.apply(Event::Tick), []);
    run.apply(Event::Pause);
    run.apply(Event::Start);
    assert!(run.state.is_started() && run.pending().is_empty());

    let mut run = unstarted("a");
    let reason = || "stop".to_owned();
    let expected =
        [Command::Cancelled { reason: reason() }, Command::End(Ending::Cancelled { reason: reason() })];
    assert_eq!(run.cancel(), expected);
    assert_eq!(run.apply(Event::Start), []);
}

#[test]
fn a_cancel_overrides_a_pause_and_no_handler_runs() {
    let mut run = Instance::start(&catch(&retry(&seq(&[&with_undo("a", "undo a"), "b"]), 5), "handler"));
    run.only(&["a"]);
    run.apply(Event::Pause);
    run.cancel();
    assert_eq!(run.abandoned, ["b"]);
    assert!(run.state.is_undoing() && !run.state.is_paused());
    run.only(&["undo a"]);
    assert_eq!(run.ending, Some(Ending::Cancelled { reason: "stop".into() }));
}
