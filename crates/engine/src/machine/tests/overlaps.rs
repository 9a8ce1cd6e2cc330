//! A 409 that follows an unknown outcome.

use outlast_graph::build;
use serde_json::json;

use super::graphs::*;
use super::instance::Instance;
use crate::{Event, Failure, Report, http_value};

fn saga(step: &str) -> Instance {
    Instance::start(&with_undo(step, "undo $undo.outcome"))
}

/// Answers the request, and waits for its next attempt.
#[track_caller]
fn refuse(run: &mut Instance, status: u16) -> String {
    let key = run.reply("pay", status);
    run.wait();
    key
}

#[test]
fn it_is_retried_whatever_the_filters_and_expects_around_it_say() {
    let filtered =
        build::retry(&post("pay"), 9, SECOND, 1.0, SECOND, Some(&["22".into()]), Some("503")).unwrap();
    for step in [retry(&post("pay"), 9), expect(&filtered, "2xx")] {
        let mut run = saga(&step);
        let key = run.err("pay");
        run.wait();
        assert!([409, 503, 409].iter().all(|status| refuse(&mut run, *status) == key));
        run.reply("pay", 200);
        assert_eq!(run.result()["status"], 200);
    }
}

#[test]
fn each_way_of_getting_no_answer_counts_and_the_outcome_stays_unknown() {
    let ways: [fn(&mut Instance); 4] = [
        |run| drop(run.err("pay")),
        |run| assert_eq!(run.wait(), 30 * SECOND),
        |run| drop(run.reply("pay", 504)),
        |run| {
            let (task, report) =
                (*run.open.keys().next().unwrap(), Report { maybe_repeat: true, ..Report::default() });
            run.finish_task(task, Ok(http_value(409, &[], b"", 1)), report);
        },
    ];
    for way in ways {
        let mut run = saga(&retry(&timeout(&post("pay"), 30), 2));
        way(&mut run);
        run.wait();
        run.reply("pay", 409);
        run.only(&["undo 'unknown'"]);
        assert_eq!((&*run.failure().sqlstate, run.failure().status()), ("08007", Some(409)));
    }
}

#[test]
fn retry_failed_and_an_outer_retry_remember_it() {
    let mut run = Instance::start(&retry(&retry(&post("pay"), 1), 2));
    run.err("pay");
    run.wait();
    run.reply("pay", 409);
    run.apply(Event::RetryFailed);
    refuse(&mut run, 409);
    assert_eq!(run.pending(), ["pay"]);
}

#[test]
fn any_other_409_is_an_answer() {
    let mut after_a_reply = Instance::start(&retry(&post("pay"), 9));
    refuse(&mut after_a_reply, 503);

    let mut never_sent = Instance::start(&retry(&post("pay"), 9));
    let (task, report) =
        (*never_sent.open.keys().next().unwrap(), Report { not_sent: true, ..Report::default() });
    never_sent.finish_task(task, Err(Failure::new("08006", "refused")), report);
    never_sent.wait();

    let mut expected = Instance::start(&expect(&retry(&post("pay"), 9), "2xx,409"));
    expected.err("pay");
    expected.wait();

    let mut with_a_new_key = Instance::start(&retry(&with_undo(&post("pay"), "undo"), 9));
    with_a_new_key.err("pay");
    with_a_new_key.only(&["undo"]);
    with_a_new_key.wait();

    for mut run in [after_a_reply, never_sent, expected, with_a_new_key] {
        run.reply("pay", 409);
        assert_eq!(run.result()["status"], 409);
    }

    let mut items = Instance::start_with(&retry(&for_each(&post("$item"), 1), 9), json!([1, 2]));
    items.err("1");
    items.wait();
    items.reply("1", 200);
    items.reply("2", 409);
    assert_eq!(items.result()[1]["status"], 409);
}

#[test]
fn a_childs_overlap_does_not_get_past_its_parents_filter() {
    let mut child = Instance::start(&retry(&post("pay"), 2));
    child.err("pay");
    child.wait();
    child.reply("pay", 409);
    let call = build::call("child", None).unwrap();
    let mut parent = Instance::start(&build::retry(&call, 9, 0, 1.0, 0, None, Some("503")).unwrap());
    parent.finish("{}", Err(child.failure().clone()));
    assert_eq!(parent.failure().sqlstate, "08007");
}
