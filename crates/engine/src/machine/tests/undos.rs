//! with_undo.

use super::graphs::*;
use super::instance::Instance;
use crate::*;

fn undoable(name: &str) -> String {
    with_undo(name, &format!("undo {name}"))
}

#[test]
fn undos_run_in_reverse_order_of_finishing_across_branches() {
    let left = seq(&[&undoable("a"), &undoable("c")]);
    let mut run = Instance::start(&seq(&[&join(&[&left, &undoable("b")]), &undoable("d")]));
    ["a", "b", "c"].iter().for_each(|step| run.ok(step, ""));
    run.err("d");
    run.only(&["undo c", "undo b", "undo a"]);
    assert_eq!(run.failure().message, "d broke");
}

#[test]
fn an_undo_sees_the_names_of_its_step_as_they_were() {
    let step = named(&with_undo("a", "undo $x $undo.outcome $undo.cause $undo.reason"), "x");
    let mut run = Instance::start(&seq(&[&step, &named("b", "x"), &fail("no $x")]));
    run.only(&["a", "b", "undo 'a' 'completed' 'failed' 'no b'"]);
}

#[test]
fn a_caught_failure_undoes_only_the_caught_scope() {
    let mut run =
        Instance::start(&seq(&[&undoable("a"), &catch(&seq(&[&undoable("b"), &fail("no")]), "handler")]));
    run.only(&["a", "b", "undo b", "handler"]);
    assert_eq!(run.result()["rows"][0]["v"], "handler");
}

#[test]
fn a_lost_branch_and_a_timed_out_scope_are_undone_before_going_on() {
    let work = seq(&[&undoable("a"), "slow"]);
    for graph in [seq(&[&race(&work, &sleep(5)), "next"]), catch(&timeout(&work, 5), "next")] {
        let mut run = Instance::start(&graph);
        run.only(&["a"]);
        run.wait();
        run.only(&["undo a", "next"]);
    }
}

#[test]
fn a_request_of_unknown_outcome_is_undone_and_one_never_sent_is_not() {
    let graph = with_undo(&post("pay"), "refund $undo.outcome");
    let [mut lost, mut cancelled, mut unsent, mut refused] = [(); 4].map(|()| Instance::start(&graph));
    lost.err("pay");
    lost.only(&["refund 'unknown'"]);
    cancelled.cancel();
    cancelled.only(&["refund 'unknown'"]);
    let task = *unsent.open.keys().next().unwrap();
    unsent.finish_task(
        task,
        Err(Failure::new("08001", "refused")),
        Report { not_sent: true, ..Report::default() },
    );
    refused.reply("pay", 500);
    assert!(unsent.state.is_ended() && refused.state.is_ended());
}

#[test]
fn only_an_undone_step_gets_a_new_key_in_the_next_attempt() {
    let steps = [&*with_undo(&post("a"), "undo a"), &with_undo(&post("b"), "undo b")];
    let mut run = Instance::start(&retry(&seq(&steps), 2));
    let first = (run.reply("a", 200), run.reply("b", 503));
    run.only(&["undo a"]);
    run.wait();
    assert_ne!(run.reply("a", 200), first.0);
    assert_eq!(run.reply("b", 200), first.1);
}

#[test]
fn an_undo_outlasts_a_timeout_a_pause_and_a_cancel() {
    let mut run = Instance::start(&timeout(&catch(&seq(&[&undoable("a"), &fail("no")]), "handler"), 1));
    run.only(&["a"]);
    run.wait();
    run.apply(Event::Pause);
    assert_eq!(run.state.sql_tasks().len(), 1);
    run.cancel();
    run.only(&["undo a"]);
    assert!(run.state.is_ended() && run.abandoned.is_empty());
}

#[test]
fn a_failed_undo_stops_no_other_and_can_be_retried_after_a_cancel() {
    let mut run = Instance::start(&seq(&[&undoable("a"), &undoable("b"), "c"]));
    run.only(&["a", "b"]);
    run.cancel();
    run.err("undo b");
    run.only(&["undo a"]);
    assert!(run.state.is_ended() && run.state.has_failed_undo());
    assert!(run.records.iter().any(|record| record.undo && record.status() == "failed"));

    let commands = run.apply(Event::RetryFailed);
    assert_eq!(commands, [Command::Reopened, Command::Cancelled { reason: "stop".into() }]);
    run.only(&["undo b"]);
    assert!(matches!(run.ending, Some(Ending::Cancelled { .. })) && !run.state.has_failed_undo());
    assert!(run.machine().can_retry(&run.state).is_err());
}

#[test]
fn a_completed_instance_keeps_its_failed_undo() {
    let mut run = Instance::start(&catch(&seq(&[&undoable("a"), &fail("no")]), "handler"));
    run.only(&["a"]);
    run.err("undo a");
    run.only(&["handler"]);
    let result = run.result();
    run.apply(Event::RetryFailed);
    run.only(&["undo a"]);
    assert_eq!((run.result(), run.state.has_failed_undo()), (result, false));
}

#[test]
fn a_retry_does_not_repeat_a_step_whose_undo_failed() {
    let mut run = Instance::start(&retry(&seq(&[&undoable("a"), "b"]), 5));
    run.only(&["a"]);
    run.err("b");
    run.err("undo a");
    assert_eq!(run.failure().message, "b broke");
    run.apply(Event::RetryFailed);
    run.only(&["undo a"]);
    run.apply(Event::RetryFailed);
    run.only(&["a", "b"]);
}
