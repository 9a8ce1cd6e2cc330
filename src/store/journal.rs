//! What each step did: one row for each, appended in its checkpoint.

use std::collections::HashSet;
use std::ops::ControlFlow;

use outlast_engine::{Failure, Record};
use outlast_graph::Graph;

use super::Store;
use crate::pg::table::{Scan, Table};

/// At least this many of an instance's latest records are kept, and each node's latest besides.
const KEPT: i64 = 1024;
/// Pruning looks at recent records only, so that an old snapshot can't slow it, and at all of them
/// once in this many times.
const FULL_PRUNE: i64 = 256;

fn table(store: &Store) -> Table {
    store.table(c"journal")
}

pub fn append(store: &Store, instance: i64, sequence: i64, graph: &Graph, record: &Record) {
    table(store).insert(&[
        ("instance", &instance),
        ("sequence", &sequence),
        ("node", &(record.node.0 as i32)),
        ("record", &record.encode()),
    ]);
    let window = KEPT.max(graph.len() as i64);
    if sequence % window == 0 && sequence > window && graph.repeats() {
        let from = if (sequence / window) % FULL_PRUNE == 0 { 0 } else { sequence - 3 * window };
        prune(store, instance, from, sequence - window);
    }
}

/// Deletes records in `from..=until` whose node has a later one.
fn prune(store: &Store, instance: i64, from: i64, until: i64) {
    let (mut seen, mut superseded) = (HashSet::new(), Vec::new());
    table(store).scan(Scan::on(c"journal_pkey", &[&instance]).at_least(&from).backward().live(true), |row| {
        if !seen.insert(row.get::<i32>("node")) && row.get::<i64>("sequence") <= until {
            superseded.push(row.id());
        }
        ControlFlow::Continue(())
    });
    table(store).delete(&superseded);
}

/// Oldest first, with their sequence numbers.
pub fn read(store: &Store, instance: i64) -> Result<Vec<(i64, Record)>, Failure> {
    let read = |row: &crate::pg::table::Row| {
        Ok((row.get("sequence"), Record::decode(&row.get::<Vec<u8>>("record"))?))
    };
    table(store).collect(Scan::on(c"journal_pkey", &[&instance]), usize::MAX, read).into_iter().collect()
}

pub fn clear(store: &Store, instance: i64) {
    table(store).delete_all(Scan::on(c"journal_pkey", &[&instance]).live(true));
}
