//! Sequences, branches, loops and names.

use outlast_graph::build;
use serde_json::json;

use super::graphs::*;
use super::instance::{Instance, rows};
use crate::Event;

#[test]
fn a_plain_step_makes_one_record_and_touches_no_storage() {
    let mut run = Instance::start(&seq(&[&named("a", "x"), "b $x", "c"]));
    run.only(&["a", "b 'a'"]);
    assert!(run.storage.memory.values.borrow().is_empty());
    run.only(&["c"]);
    assert_eq!(run.records.len(), 3);
    assert_eq!(run.result(), json!({ "rows": [{ "v": "c" }], "row_count": 1 }));
    assert!(run.state.encode().len() < 80);
}

#[test]
fn a_join_merges_only_what_each_branch_bound() {
    let mut run =
        Instance::start(&seq(&[&named("old", "x"), &join(&[&named("new", "x"), "other $x"]), "use $x"]));
    run.only(&["old"]);
    run.ok("new", "new");
    run.only(&["other 'old'", "use 'new'"]);
}

#[test]
fn a_failed_branch_lets_running_steps_finish_and_ends_waits() {
    let branches =
        [&*fail("no"), &seq(&["first", "never"]), &signal("x", None), &post("request"), &sleep(99)];
    let mut run = Instance::start(&join(&branches));
    assert_eq!(run.state.next_wake(), None);
    run.ok("first", "");
    assert_eq!(run.pending(), ["request"]);
    run.reply("request", 200);
    assert_eq!((&*run.failure().message, &*run.failure().sqlstate), ("JOIN branch 1 failed: no", "P0001"));
    assert!(run.abandoned.is_empty());
}

#[test]
fn a_race_abandons_the_loser_and_never_sends_a_request_that_has_already_lost() {
    let mut run = Instance::start(&race(&join(&["slow", &post("request")]), "fast"));
    run.err("fast");
    assert_eq!(run.failure().message, "RACE right branch failed: fast broke");
    assert_eq!(run.abandoned, ["slow", "request"]);

    let run = Instance::start(&race(&post("request"), &sleep(0)));
    assert_eq!(run.result(), json!({ "slept": true, "seconds": 0 }));
    assert!(run.abandoned.is_empty());
}

#[test]
fn a_late_tick_fires_timers_in_order() {
    let mut run = Instance::start(&race(&sleep(2), &sleep(1)));
    run.now += 60 * SECOND;
    run.apply(Event::Tick);
    assert_eq!(run.result()["seconds"], 1);
}

#[test]
fn a_loop_keeps_names_and_waits_only_after_a_pass_that_changed_nothing() {
    let mut run = Instance::start(&repeat(&named("step $n?", "n"), Some("more")));
    run.finish("step NULL", Ok(rows(&["1"], true)));
    run.ok("more", "t");
    run.now += SECOND / 4;
    run.ok("step '1'", "2");
    run.ok("more", "t");
    assert_eq!(run.wait(), SECOND * 3 / 4);
    run.ok("step '2'", "3");
    run.ok("more", "f");
    assert_eq!((run.result()["rows"][0]["v"].clone(), run.state.passes()), (json!("3"), 3));
}

#[test]
fn a_break_is_substituted_and_passes_through_a_join() {
    let leave = build::break_loop(Some(r#"{"said": "$x"}"#)).unwrap();
    let mut run = Instance::start(&repeat(&join(&[&seq(&[&named("a", "x"), &leave]), "b"]), None));
    run.ok("a", "a\"b");
    run.only(&["b"]);
    assert_eq!(run.result(), json!({ "said": "a\"b" }));
    assert!(Instance::start(&leave).failure().message.contains("outside of a loop"));
}

#[test]
fn a_break_overrides_a_later_branchs_failure_and_the_waits_that_it_ended() {
    let branches = [&*build::break_loop(Some("1")).unwrap(), &fail("no"), &sleep(9)];
    assert_eq!(Instance::start(&repeat(&join(&branches), None)).result(), 1);
}

#[test]
fn for_each_limits_concurrency_and_gives_results_in_input_order() {
    let mut run = Instance::start_with(&for_each("do $item", 2), json!([1, 2, 3]));
    assert_eq!(run.pending(), ["do 1", "do 2"]);
    run.ok("do 2", "two");
    run.ok("do 3", &"3".repeat(1000));
    run.ok("do 1", "one");
    let cells: Vec<_> = run.result().as_array().unwrap().iter().map(|r| r["rows"][0]["v"].clone()).collect();
    assert_eq!(cells, ["one", "two", &"3".repeat(1000)]);
    assert_eq!(Instance::start_with(&for_each("x", 2), json!([])).result(), json!([]));
    assert_eq!(Instance::start_with(&for_each("x", 2), json!(1)).failure().sqlstate, "42804");
}

#[test]
fn for_each_can_collect_failures_and_keep_only_counts() {
    let each = build::for_each("input", "item", "do $item", 1, true, false).unwrap();
    let mut run = Instance::start_with(&each, json!([1, 2]));
    run.err("do 1");
    run.only(&["do 2"]);
    assert_eq!(run.result(), json!({ "total": 2, "succeeded": 1, "failed": 1 }));
    assert_eq!((run.records[1].status(), run.records[1].result()), ("completed", None));
}
