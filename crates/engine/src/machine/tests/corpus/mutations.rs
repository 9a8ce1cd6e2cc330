//! The corpus with random damage. What can't be used must be reported, with no panic and no endless walk.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use outlast_graph::{Graph, NodeId};
use serde_json::Value as Tree;

use super::{Case, cases};
use crate::machine::tests::instance::rows;
use crate::simulate::memory::Memory;
use crate::*;

/// Stands in for a worker that never finishes.
struct Counted(Memory, Cell<usize>);

impl Storage for Counted {
    fn get(&self, key: u64) -> Option<Vec<u8>> {
        assert!(self.1.replace(self.1.get() + 1) < 200_000, "the storage is read without end");
        self.0.get(key)
    }

    fn put(&self, key: u64, bytes: &[u8]) {
        self.0.put(key, bytes);
    }

    fn remove(&self, key: u64) {
        self.0.remove(key);
    }

    fn take_signal(&self, name: &str) -> Option<Json> {
        self.0.take_signal(name)
    }
}

/// The JSON pointer of every value.
fn pointers(tree: &Tree, own: String, all: &mut Vec<String>) {
    match tree {
        Tree::Array(items) => (0..)
            .zip(items)
            .take(8)
            .for_each(|(at, item): (u32, _)| pointers(item, format!("{own}/{at}"), all)),
        Tree::Object(members) => {
            members.iter().for_each(|(key, value)| pointers(value, format!("{own}/{key}"), all))
        }
        _ => {}
    }
    all.push(own);
}

/// Most changes keep the text JSON, so that they get past its syntax.
fn damage(text: &mut String, keys: &[u64], rng: &mut Rng) {
    let mut tree: Tree = serde_json::from_str(codec::json_text(text.as_bytes()).unwrap()).unwrap();
    let mut all = Vec::new();
    pointers(&tree, String::new(), &mut all);
    let other = tree.pointer(&all[rng.usize(..all.len())]).cloned().unwrap_or_default();
    let Some(target) = tree.pointer_mut(&all[rng.usize(..all.len())]) else { return };
    match (target, rng.u8(..8)) {
        (_, 0) => {
            let at = text.floor_char_boundary(rng.usize(..text.len()));
            let piece = ["", " ", "\"", "\\ud800", "[", "}", "9", "é"][rng.usize(..8)];
            return text.replace_range(at..text.ceil_char_boundary(at + 1), piece);
        }
        (Tree::Object(members), 1..=5) if !members.is_empty() => {
            members.remove(&members.keys().nth(rng.usize(..members.len())).unwrap().clone());
        }
        (Tree::Array(items), 1..=3) => items.extend(items.first().cloned()),
        (Tree::Array(items), 4..=5) => drop(items.pop()),
        (target @ (Tree::Number(_) | Tree::Null), 1..=3) => *target = rng.u64(..12).into(),
        (target @ (Tree::Number(_) | Tree::Null), 4..=6) => *target = rng.choice(keys).copied().into(),
        (target, _) => *target = other,
    }
    *text = tree.to_string();
}

/// Does with an instance what workers and readers do, until something reports the damage.
fn use_instance(case: &Case, rng: &mut Rng) -> Result<(), Failure> {
    let (graph, context) = (Graph::load(&case.graph)?, case.context());
    let storage = Counted(case.storage(), Cell::new(0));
    let machine = Machine { graph: &graph, context: &context, storage: &storage };
    let mut state = State::decode(case.state.as_bytes())?;
    let records: Vec<_> =
        case.records.iter().map(|text| Record::decode(text.as_bytes())).collect::<Result<_, _>>()?;
    let result_of = |index: usize| records[index].result().map(Value::to_json);
    view::with_results(view::nodes(&graph, "", &state, &records), result_of).for_each(drop);
    view::executions(&graph, &state, &records, result_of);
    view::waits(&graph, &state);
    view::progress(&graph, &state);
    let node = NodeId(rng.u32(..graph.len() as u32));
    drop(Machine { storage: &Memory::default(), ..machine }.fork(&state, &storage, &records, node, case.now));

    let (mut event, mut now) = (Event::decode(case.event.as_bytes())?, case.now);
    for _ in 0..8 {
        machine.apply(&mut state, event, now)?;
        state = State::decode(&state.encode())?;
        state.sql_tasks().into_iter().for_each(|task| drop(machine.statement(&state, task, true)));
        now = now.max(state.next_wake().unwrap_or_default());
        event = match (state.tasks().next(), rng.u8(..8)) {
            _ if state.is_ended() => Event::RetryFailed,
            (_, 0) => Event::Cancel { reason: "enough".into() },
            (Some((_, task)), choice) => {
                let outcome =
                    if choice == 1 { Err(Failure::new("22012", "no")) } else { Ok(rows(&["done"], false)) };
                Event::Finished { task: task.id, outcome, report: Report::default() }
            }
            (None, _) => Event::Tick,
        };
    }
    Ok(())
}

/// `OUTLAST_MACHINE_SEEDS=1000..50000` runs other seeds.
#[test]
fn no_damage_to_a_stored_payload_makes_the_engine_panic_or_stall() {
    let mut cases = cases();
    // One has thousands of items, which take long and add no shape.
    cases.retain(|(_, case)| case.input.len() < 2000);
    let (mut refused, mut accepted, mut panicked) = (0, 0, Vec::new());
    for seed in crate::machine::tests::properties::seeds(0..6000) {
        let mut rng = Rng::with_seed(seed);
        let mut case = cases[rng.usize(..cases.len())].1.clone();
        let keys: Vec<u64> = case.blobs.keys().copied().collect();
        let text = match rng.u8(..12) {
            0 => Some(&mut case.graph).filter(|graph| graph.starts_with('{')),
            1 => Some(&mut case.event),
            2 => rng.choice(&mut case.records),
            3..=6 => rng.choice(case.blobs.values_mut()),
            _ => None,
        };
        damage(text.unwrap_or(&mut case.state), &keys, &mut rng);
        match catch_unwind(AssertUnwindSafe(|| use_instance(&case, &mut rng))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(failure)) => {
                // Damage to its version may make a payload look newer.
                let expected = [sqlstate::DATA_CORRUPTED, sqlstate::FEATURE_NOT_SUPPORTED];
                assert!(expected.contains(&&*failure.sqlstate), "seed {seed}: {failure:?}");
                refused += 1;
            }
            Err(_) => panicked.push(seed),
        }
    }
    assert_eq!(panicked, [0; 0], "these seeds panic");
    assert!(refused > 1000 && accepted > 1000, "{refused} refused, {accepted} accepted");
}
