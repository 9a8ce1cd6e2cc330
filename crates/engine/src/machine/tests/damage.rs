//! What can't be read is reported, and the instance goes on once it can be.

use outlast_graph::Graph;
use serde_json::Value as Tree;

use super::graphs::*;
use super::instance::{Instance, rows};
use crate::*;

/// Each way to spoil a payload, with the SQLSTATE that reports it.
const SPOILED: [(&[u8], &str); 3] = [(b"v1:{", "XX001"), (b"\xff", "XX001"), (b"v2:\xff", "0A000")];

/// Applies an event as a host that then rolls back.
fn try_event(run: &Instance, event: Event) -> Result<Vec<Command>, Failure> {
    let storage = run.storage.memory.clone();
    Machine { storage: &storage, ..run.machine() }.apply(&mut run.state.clone(), event, run.now)
}

fn finished(run: &Instance) -> Event {
    let task = run.state.sql_tasks()[0];
    Event::Finished { task, outcome: Ok(rows(&[], false)), report: Report::default() }
}

/// Spoils each of the short stored payloads in turn, and checks that the next step's end reports it.
fn check_short_payloads_are_needed(run: &Instance, count: usize) {
    let intact = run.storage.memory.values.borrow().clone();
    let short: Vec<_> = intact.iter().filter(|(_, bytes)| bytes.len() < 1000).map(|(key, _)| *key).collect();
    assert_eq!(short.len(), count);
    for key in short {
        for (bytes, sqlstate) in SPOILED {
            run.storage.memory.put(key, bytes);
            assert_eq!(try_event(run, finished(run)).unwrap_err().sqlstate, sqlstate, "key {key}");
        }
        run.storage.memory.values.replace(intact.clone());
    }
}

#[test]
fn an_unreadable_value_pin_count_or_undo_is_an_error_and_the_undo_still_runs_once_it_is_mended() {
    let big = "x".repeat(1000);
    let graph = seq(&[&with_undo(&named("a", "x"), "undo $x"), "b", &race(&post("$x"), &fail("no"))]);
    let mut run = Instance::start(&catch(&graph, "handler"));
    run.ok("a", &big);
    let intact = run.storage.memory.values.take();
    assert_eq!(try_event(&run, finished(&run)).unwrap_err().sqlstate, "XX001");
    run.storage.memory.values.replace(intact);
    run.ok("b", "");
    // The undo's end removes its entry, and counts its value's pins.
    check_short_payloads_are_needed(&run, 2);
    run.only(&[&format!("undo '{big}'"), "handler"]);
}

#[test]
fn an_unreadable_failure_is_an_error_and_not_the_instances_failure() {
    let mut run = Instance::start(&join(&["a", "b"]));
    run.err("a");
    check_short_payloads_are_needed(&run, 1);
    let key = *run.storage.memory.values.borrow().keys().next().unwrap();
    run.storage.memory.put(key, br#"{"v":{"j":1}}"#);
    assert_eq!(try_event(&run, finished(&run)).unwrap_err().sqlstate, "XX001");
}

#[test]
fn a_statement_tells_an_unreadable_value_from_a_bad_substitution() {
    let mut run = Instance::start(&seq(&[&named("a", "x"), "b $x"]));
    run.ok("a", &"x".repeat(1000));
    let task = run.state.sql_tasks()[0];
    let key = *run.storage.memory.values.borrow().keys().next().unwrap();
    for (bytes, sqlstate) in SPOILED {
        run.storage.memory.put(key, bytes);
        let error = run.machine().statement(&run.state, task, true).unwrap_err();
        assert!(matches!(error, StatementError::Engine(failure) if failure.sqlstate == sqlstate));
    }
    run.storage.memory.put(key, br#"{"v":{"j":null}}"#);
    assert!(matches!(run.machine().statement(&run.state, task, true), Err(StatementError::User(_))));
}

#[test]
fn a_state_that_is_damaged_newer_or_from_another_graph_is_refused() {
    for bytes in ["", "[1", "v:{}", "v0:{}", "v1{}", r#"{"t":{"0":{"k":[5]}}}"#, r#"{"t":{"1":{"p":1}}}"#] {
        assert_eq!(State::decode(bytes.as_bytes()).unwrap_err().sqlstate, "XX001", "{bytes}");
    }
    assert_eq!(State::decode(b"v2:{}").unwrap_err().sqlstate, "0A000");
    let mut other = Instance::new(Graph::parse("a").unwrap(), Tree::Null);
    other.state = Instance::start(&join(&["a", "b"])).state;
    assert_eq!(try_event(&other, Event::Tick).unwrap_err().sqlstate, "XX001");
}

#[test]
fn a_payload_gives_its_json_with_or_without_a_version() {
    assert_eq!(codec::encode(&[1, 2]), b"v1:[1,2]");
    for bytes in [&b"v1:[1,2]"[..], b"[1,2]"] {
        assert_eq!(codec::json_text(bytes), Ok("[1,2]"));
    }
}
