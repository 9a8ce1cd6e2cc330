//! retry_failed and fork.

use outlast_graph::NodeId;
use serde_json::json;

use super::graphs::*;
use super::instance::Instance;
use crate::Event;

#[test]
fn retry_failed_repeats_nothing_inside_loops_joins_and_items() {
    let body = join(&[&for_each("item $item", 1), &seq(&["a", "b"])]);
    let mut run = Instance::start_with(&repeat(&body, Some("more")), json!([1, 2, 3]));
    ["item 1", "item 2", "item 3", "a", "b", "more"].iter().for_each(|step| run.ok(step, "t"));
    run.wait();
    run.ok("item 1", "");
    run.err("item 2");
    run.only(&["a"]);
    assert_eq!(run.failure().message, "JOIN branch 1 failed: FOR_EACH item 2 failed: item 2 broke");
    run.apply(Event::RetryFailed);
    run.ok("b", "");
    run.only(&["item 2", "item 3"]);
    run.ok("more", "f");
    assert_eq!(run.result()[0].as_array().unwrap().len(), 3);
}

#[test]
fn retry_failed_keeps_the_key_and_renews_attempts_and_timeouts() {
    let mut run = Instance::start(&timeout(&retry(&post("pay"), 2), 30));
    let key = run.reply("pay", 503);
    run.wait();
    run.reply("pay", 503);
    run.now += 3600 * SECOND;
    run.apply(Event::RetryFailed);
    run.reply("pay", 503);
    run.wait();
    assert_eq!(run.reply("pay", 200), key);
    assert_eq!(run.result()["ok"], true);
}

/// Reserves under an undo, does a plain step, and fails at `ship`.
fn failed_order() -> Instance {
    let reserve = with_undo(&named("reserve", "r"), "release $r");
    let mut run =
        Instance::start(&seq(&[&named(&join(&[&reserve, "log"]), "both"), "ship $r $both.0.v", "done"]));
    run.ok("reserve", "old");
    run.only(&["log"]);
    run.err("ship 'old' 'old'");
    run.only(&["release 'old'"]);
    run
}

#[test]
fn an_undone_step_is_redone_and_its_new_result_is_used() {
    let mut retried = failed_order();
    let forked = retried.fork(retried.node("ship $r $both.0.v")).unwrap();
    retried.apply(Event::RetryFailed);
    for mut run in [retried, forked] {
        for reservation in ["new", "newer"] {
            assert_eq!(run.pending(), ["reserve"]);
            run.ok("reserve", reservation);
            run.err(&format!("ship '{reservation}' '{reservation}'"));
            run.only(&[&format!("release '{reservation}'")]);
            run.apply(Event::RetryFailed);
        }
    }
}

#[test]
fn a_failed_redo_is_undone_and_redone_in_the_first_order() {
    let steps = ["a", "b"].map(|step| with_undo(&post(step), &format!("undo {step}")));
    let mut run = Instance::start(&seq(&[&steps[0], &steps[1], "c"]));
    let first = [run.reply("a", 200), run.reply("b", 200)];
    run.err("c");
    run.only(&["undo b", "undo a"]);
    run.apply(Event::RetryFailed);
    let second = [run.reply("a", 200), run.reply("b", 500)];
    run.only(&["undo a"]);
    assert_eq!(run.failure().status(), Some(500));
    run.apply(Event::RetryFailed);
    let third = [run.reply("a", 200), run.reply("b", 200)];
    run.only(&["c"]);
    assert!(first[0] != second[0] && second[0] != third[0] && first[1] != second[1]);
    assert_eq!(second[1], third[1]);
}

#[test]
fn a_step_undone_for_its_unknown_outcome_starts_over_with_a_new_key() {
    let mut run = Instance::start(&with_undo(&seq(&[&with_undo("a", "undo a"), &post("pay")]), "refund"));
    run.only(&["a"]);
    let key = run.err("pay");
    run.only(&["refund", "undo a"]);
    run.apply(Event::RetryFailed);
    run.only(&["a"]);
    assert_ne!(run.reply("pay", 200), key);
    assert_eq!(run.result()["ok"], true);
}

#[test]
fn a_fork_has_the_names_as_they_were_in_that_pass() {
    let body = seq(&["use $x $n?", &named("count", "n"), &named("rebind", "x")]);
    let mut run = Instance::start(&seq(&[&named(&seq(&["a", "b"]), "x"), &repeat(&body, Some("more"))]));
    run.only(&["a", "b", "use 'b' NULL"]);
    [("count", "1"), ("rebind", "c"), ("more", "t")].iter().for_each(|(step, cell)| run.ok(step, cell));
    run.wait();
    run.only(&["use 'c' '1'"]);
    [("count", "2"), ("rebind", "d"), ("more", "f")].iter().for_each(|(step, cell)| run.ok(step, cell));
    assert_eq!(run.fork(run.node("use $x $n?")).unwrap().pending(), ["use 'c' '1'"]);
    let mut at_condition = run.fork(run.node("more")).unwrap();
    at_condition.ok("more", "f");
    assert_eq!(at_condition.result(), run.result());
}

#[test]
fn a_fork_in_a_join_keeps_completed_siblings_and_gets_new_keys() {
    let mut run = Instance::start(&seq(&[&join(&[&named("a", "x"), &seq(&["b", &post("pay")])]), "use $x"]));
    run.ok("a", "a");
    run.ok("b", "b");
    let key = run.reply("pay", 500);
    let mut fork = run.fork(run.failure().node.unwrap()).unwrap();
    assert_ne!(fork.reply("pay", 200), key);
    fork.only(&["use 'a'"]);
    assert_eq!(fork.records.iter().filter(|record| record.inherited).count(), 2);
    assert_eq!(fork.fork(fork.node("use $x")).unwrap().pending(), ["use 'a'"]);
}

#[test]
fn a_fork_in_a_handler_has_the_error() {
    let mut run = Instance::start(&catch("a", "log $error.message"));
    run.err("a");
    assert_eq!(run.fork(run.node("log $error.message")).unwrap().pending(), ["log 'a broke'"]);
}

#[test]
fn a_fork_is_refused_where_it_has_no_meaning() {
    let mut run =
        Instance::start_with(&seq(&[&with_undo("a", "undo"), &for_each("item", 1), "last"]), json!([1]));
    run.only(&["a"]);
    run.err("item");
    let refusal = |run: &Instance, step| run.fork(run.node(step)).err().unwrap().detail.unwrap();
    assert!(refusal(&run, "a").contains("undos are still running"));
    run.only(&["undo"]);
    assert!(refusal(&run, "undo").contains("part of an undo"));
    assert!(refusal(&run, "item").contains("body of a for_each"));
    assert!(refusal(&run, "last").contains("never reached"));
    assert_eq!(run.fork(NodeId(99)).err().unwrap().sqlstate, "42704");
}
