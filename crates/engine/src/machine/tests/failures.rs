//! retry, expect, timeout and catch.

use std::collections::BTreeSet;

use outlast_graph::build;
use serde_json::json;

use super::graphs::*;
use super::instance::Instance;
use crate::http_value;

#[test]
fn a_retry_backs_off_up_to_its_cap_and_keeps_the_idempotency_key() {
    let mut run = Instance::start(&retry(&post("pay"), 9));
    let mut keys = BTreeSet::new();
    for shortest in [1, 2, 4, 8, 16, 32, 48, 48].map(|seconds| seconds * SECOND) {
        keys.insert(run.reply("pay", 429));
        let waited = run.wait();
        assert!((shortest + 1..=shortest * 5 / 4).contains(&waited), "{waited} after {shortest}");
    }
    keys.insert(run.reply("pay", 503));
    assert_eq!(run.failure().message, "HTTP request returned 503: the body");
    assert_eq!(run.records.iter().map(|record| record.attempt).max(), Some(9));
    assert_eq!(keys.len(), 1);
}

#[test]
fn keys_are_uuids_that_differ_by_node_pass_and_item() {
    let body = for_each(&seq(&[&post("a"), &post("a")]), 1);
    let mut run = Instance::start_with(&repeat(&body, None), json!([1, 2]));
    let mut keys = BTreeSet::new();
    for _ in 0..2 {
        keys.extend([(); 4].map(|()| run.reply("a", 200)));
        run.wait();
    }
    assert_eq!(keys.len(), 8);
    // Servers remember keys across our upgrades. This one was worked out with another SHA-256.
    assert_eq!(Instance::start(&post("a")).reply("a", 200), "a37687af-3b5c-4614-9a85-8d1b0383ceb1");
}

#[test]
fn a_retry_honours_retry_after_in_both_forms_within_reason() {
    let cases = [("120", 120), ("Fri, 15 Jan 2027 08:05:00 GMT", 300), ("99999999999", 86_400)];
    for (header, seconds) in cases {
        let mut run = Instance::start(&retry(&post("pay"), 2));
        run.finish("pay", Ok(http_value(503, &[("Retry-After".into(), header.into())], b"", 1)));
        assert_eq!(run.wait(), seconds * SECOND, "{header}");
    }
}

#[test]
fn extreme_durations_saturate() {
    let mut run = Instance::start(&build::retry("a", 9999, 0, 1e300, i64::MAX, None, None).unwrap());
    for _ in 0..5 {
        run.err("a");
    }
    assert_eq!(Instance::start(&sleep(i64::MAX)).state.next_wake(), Some(i64::MAX));
}

#[test]
fn a_filtered_retry_passes_other_failures_on() {
    let only_40 = build::retry("a", 5, SECOND, 2.0, SECOND, Some(&["40".into()]), None).unwrap();
    let mut run = Instance::start(&only_40);
    run.err("a");
    assert_eq!(run.failure().sqlstate, "22012");
}

#[test]
fn outside_a_retry_only_5xx_fails() {
    let mut run = Instance::start(&seq(&[&post("a"), &post("b")]));
    run.reply("a", 429);
    run.reply("b", 500);
    assert_eq!(run.failure().status(), Some(500));
}

#[test]
fn an_expect_checks_every_request_and_an_inner_retry_does_not_repeat_a_refusal() {
    let pay = expect(&seq(&[&retry(&post("pay"), 5), "ship"]), "2xx");
    let mut run = Instance::start(&catch(&pay, "log $error.status, $error.body"));
    run.reply("pay", 503);
    run.wait();
    run.reply("pay", 402);
    run.only(&["log 402, 'the body'"]);

    let mut run = Instance::start(&expect(&post("probe"), "503"));
    run.reply("probe", 503);
    assert_eq!(run.result()["status"], 503);
}

#[test]
fn a_timeout_interrupts_its_step_past_any_handler_inside() {
    let mut run = Instance::start(&catch(&timeout(&catch("slow", "inner"), 3), "outer $error.sqlstate"));
    assert_eq!(run.wait(), 3 * SECOND);
    assert_eq!(run.abandoned, ["slow"]);
    run.only(&["outer '57014'"]);
}

#[test]
fn a_break_does_not_hide_the_timeout_of_its_sibling() {
    let mut run =
        Instance::start(&repeat(&timeout(&join(&[&build::break_loop(None).unwrap(), "slow"]), 1), None));
    run.wait();
    assert_eq!(run.failure().message, "Step timed out after 1s");
}

#[test]
fn each_handler_sees_its_own_error() {
    let handler = seq(&[&catch(&fail("inner"), "b $error.message"), "c $error.message"]);
    let mut run = Instance::start(&seq(&[&catch("a", &handler), "d $error.message?"]));
    run.err("a");
    run.only(&["b 'inner'", "c 'a broke'", "d NULL"]);
}

#[test]
fn a_loop_that_continues_on_failure_skips_the_condition() {
    let mut run = Instance::start(&seq(&["a", &build::repeat("body", Some("more"), true).unwrap()]));
    run.only(&["a"]);
    run.err("body");
    assert_eq!(run.wait(), SECOND);
    run.only(&["body"]);
    run.err("more");
    assert_eq!(run.failure().message, "Loop sub-orchestration failed: more broke");
    assert_eq!(run.failure().node, Some(run.node("more")));
}
