//! Big workflows in bounded state, storage, stack and work for each event.

use outlast_graph::{Graph, MAX_DEPTH};
use serde_json::{Value as Tree, json};

use super::graphs::*;
use super::instance::tree;
use super::instance::{Instance, context, rows};
use crate::simulate::memory::Memory;
use crate::*;

#[derive(Default)]
struct Peaks {
    state_bytes: usize,
    stored_keys: usize,
    commands: usize,
    result_bytes: usize,
    ending: Option<Ending>,
}

/// Runs up to `events` events, answering each statement with `answer`.
fn measure(
    graph: &str,
    input: Tree,
    events: usize,
    answer: impl Fn(&str) -> Result<Value, Failure>,
) -> Peaks {
    let (graph, context, storage) = (Graph::parse(graph).unwrap(), context(input), Memory::default());
    let machine = Machine { graph: &graph, context: &context, storage: &storage };
    let (mut state, mut peaks, mut now, mut event) = (State::default(), Peaks::default(), 0, Event::Start);
    for count in 0..events {
        let mut commands = machine.apply(&mut state, event, now).unwrap();
        peaks.commands = peaks.commands.max(commands.len());
        let results = commands.iter().filter_map(|command| match command {
            Command::Record(record) => record.result(),
            _ => None,
        });
        peaks.result_bytes = peaks.result_bytes.max(results.map(Value::size).sum());
        peaks.stored_keys = peaks.stored_keys.max(storage.values.borrow().len());
        // A prime, so that the samples fall on every step of a pass.
        if count % 37 == 0 {
            peaks.state_bytes = peaks.state_bytes.max(state.encode().len());
        }
        if let Some(Command::End(ending)) = commands.pop() {
            peaks.ending = Some(ending);
            break;
        }
        event = match state.sql_tasks().first() {
            Some(&task) => {
                let outcome = answer(&machine.statement(&state, task, true).unwrap());
                Event::Finished { task, outcome, report: Report::default() }
            }
            None => {
                now = state.next_wake().unwrap();
                Event::Tick
            }
        };
    }
    peaks
}

fn completed(peaks: Peaks) -> Tree {
    let Some(Ending::Completed(result)) = peaks.ending else { panic!("{:?}", peaks.ending) };
    tree(result.to_json())
}

fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(1 << 20).spawn(test).unwrap().join().unwrap();
}

/// Step `n` binds `n<n>` to one more than the name before.
fn counting_chain(steps: usize, nests_left: bool) -> String {
    let step = |n: usize| format!(r#"{{"node_type":"SQL","query":"$n{}?","result_name":"n{}"}}"#, n, n + 1);
    let then = r#"{"node_type":"THEN","left_node":"#;
    if nests_left {
        then.repeat(steps - 1)
            + &step(0)
            + &(1..steps).map(|n| format!(r#","right_node":{}}}"#, step(n))).collect::<String>()
    } else {
        let opened: String = (0..steps - 1).map(|n| format!(r#"{then}{},"right_node":"#, step(n))).collect();
        opened + &step(steps - 1) + &"}".repeat(steps - 1)
    }
}

fn count_on(statement: &str) -> Result<Value, Failure> {
    Ok(rows(&[&(statement.trim_matches('\'').parse().unwrap_or(0) + 1).to_string()], false))
}

#[test]
fn a_long_chain_of_named_steps_has_a_small_state() {
    on_small_stack(|| {
        for graph in [counting_chain(10_000, true), counting_chain(10_000, false)] {
            let peaks = measure(&graph, Tree::Null, 10_001, count_on);
            assert!(peaks.state_bytes < 300 && peaks.stored_keys == 0, "{} bytes", peaks.state_bytes);
            assert_eq!(completed(peaks)["rows"][0]["v"], "10000");
        }
        let in_loop = measure(&repeat(&counting_chain(1000, true), None), Tree::Null, 3000, count_on);
        assert!(in_loop.state_bytes < 400, "{} bytes", in_loop.state_bytes);
    });
}

#[test]
fn a_hundred_thousand_items_have_a_small_state_and_fit_the_result_limit() {
    let peaks = measure(&for_each("$item", 8), (0..100_000).collect(), 100_001, count_on);
    assert!(peaks.state_bytes < 3000, "{} bytes", peaks.state_bytes);
    let results = completed(peaks);
    let cells = results.as_array().unwrap().iter().map(|result| result["rows"][0]["v"].as_str().unwrap());
    assert!(cells.map(|cell| cell.parse::<u32>().unwrap()).eq(1..=100_000));
}

#[test]
fn no_concurrency_makes_the_state_grow_with_the_items() {
    let nap = for_each(&sleep(1), i32::MAX);
    let peaks = measure(&nap, (0..2500).collect(), 100, count_on);
    assert!(peaks.state_bytes < 130_000, "{} bytes", peaks.state_bytes);
    assert_eq!(completed(peaks).as_array().unwrap().len(), 2500);

    let inner = outlast_graph::build::for_each("item", "part", &sleep(1), i32::MAX, false, true).unwrap();
    let peaks = measure(&for_each(&inner, i32::MAX), json!(vec![[0; 2]; 1030]), 100, count_on);
    assert_eq!(completed(peaks).as_array().unwrap().len(), 1030);
}

#[test]
fn a_hundred_thousand_passes_have_a_small_state() {
    let peaks = measure(&repeat(&named("$n?", "n"), None), Tree::Null, 200_010, count_on);
    assert!(peaks.state_bytes < 400 && peaks.ending.is_none(), "{} bytes", peaks.state_bytes);
}

#[test]
fn an_endless_loop_of_big_results_and_undos_has_bounded_storage() {
    let attempt = seq(&[&named(&join(&[&with_undo("a", "undo"), "b $x?"]), "x"), "fail"]);
    let answer = |statement: &str| match statement {
        "fail" => Err(Failure::new("22012", "no")),
        _ => Ok(rows(&[&"x".repeat(1000)], false)),
    };
    let peaks = measure(&repeat(&catch(&attempt, "handle $error"), None), Tree::Null, 3000, answer);
    assert!(peaks.stored_keys < 15 && peaks.state_bytes < 1000 && peaks.ending.is_none());
}

#[test]
fn thousands_of_owed_undos_stay_out_of_the_state() {
    let graph = seq(&[&for_each(&with_undo("$item", "$item"), 4), &fail("no")]);
    let peaks = measure(&graph, (0..3000).collect(), 6001, count_on);
    assert!(peaks.state_bytes < 2000, "{} bytes", peaks.state_bytes);
    assert!(matches!(peaks.ending, Some(Ending::Failed(_))));
}

#[test]
fn instant_work_is_spread_over_events() {
    let peaks = measure(&for_each(&sleep(0), 8), (0..10_000).collect(), 100, count_on);
    assert!(peaks.commands <= 2001);
    assert_eq!(completed(peaks).as_array().unwrap().len(), 10_000);
}

#[test]
fn a_big_result_is_not_copied_into_every_nested_join_at_once() {
    let graph = (0..12).fold("big".to_owned(), |inner, _| join(&[&inner, &sleep(0)]));
    let peaks = measure(&graph, Tree::Null, 100, |_| Ok(rows(&[&"x".repeat(12 << 20)], false)));
    assert!(peaks.result_bytes < 50 << 20, "{} bytes", peaks.result_bytes);
    assert!(completed(peaks).is_array());
}

#[test]
fn oversized_aggregates_fail_and_can_go_on_under_a_higher_limit() {
    for graph in [join(&["a", "a"]), for_each("a", 2)] {
        let mut run = Instance::start_with(&graph, json!([1, 2]));
        run.context.max_result_bytes = 1500;
        run.ok("a", &"x".repeat(1000));
        run.ok("a", &"x".repeat(1000));
        assert_eq!(run.failure().sqlstate, "54000");
        run.context.max_result_bytes = 5000;
        run.apply(Event::RetryFailed);
        assert_eq!(run.result().as_array().unwrap().len(), 2);
    }
}

#[test]
fn the_deepest_joins_around_the_deepest_json_fit_the_stack() {
    on_small_stack(|| {
        let graph = (1..MAX_DEPTH).fold(signal("x", None), |inner, _| join(&[&inner, &sleep(0)]));
        let mut run = Instance::start(&graph);
        run.signal("x", (0..127).fold(json!(1), |inner, _| json!({ "k": inner })));
        assert!(run.result().to_string().starts_with(&"[".repeat(MAX_DEPTH - 1)));
    });
}

#[test]
fn an_event_leaves_large_signals_to_a_tick_and_they_still_beat_their_deadlines() {
    let (graph, context) = (
        ["a", "b", "c", "d"].map(|name| seq(&[&signal(name, Some(1)), "next"])),
        super::instance::context(Tree::Null),
    );
    let graph = outlast_graph::Graph::parse(&join(&graph.each_ref().map(String::as_str))).unwrap();
    let (storage, mut state) = (crate::simulate::memory::Memory::default(), State::default());
    let machine = Machine { graph: &graph, context: &context, storage: &storage };
    machine.apply(&mut state, Event::Start, 0).unwrap();
    let data = Json::of(&"x".repeat(11 << 20));
    ["a", "b", "c", "d"].iter().for_each(|name| storage.add_signal(name, data.clone()));
    for expected in [3, 1] {
        assert!(state.next_wake() <= Some(5 * SECOND));
        let commands = machine.apply(&mut state, Event::Tick, 5 * SECOND).unwrap();
        let is_large = |command: &Command| matches!(command, Command::Record(record) if record.result().unwrap().text_bytes() > 11 << 20);
        assert!(commands.len() == expected && commands.iter().all(is_large));
    }
    assert_eq!(state.sql_tasks().len(), 4);
}
