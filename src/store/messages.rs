//! The ids of messages and signals, and where an instance's unread ones begin.
//!
//! Reading deletes them, but an old snapshot keeps their rows, and an instance that has had many would pass them all at
//! every step. So each process remembers an id below which all are gone for good. That is a fact about committed
//! deletions and ids not yet drawn, which no rollback or late commit can undo, so it needs no invalidation.

use std::cell::RefCell;
use std::collections::HashMap;

use super::{Epoch, Store};
use crate::fences;
use crate::pg::table::Scan;
use crate::pg::{ToDatum, wal};

/// A process raises its floor once in this many reads, which few instances ever come to.
const READS: u32 = 32;
/// Beyond this many floors, all are forgotten.
const MAX_FLOORS: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Floor {
    id: i64,
    reads: u32,
}

/// An instance's inbox, or its signals of one name.
type Mailbox = (Epoch, i64, Option<String>);

thread_local! {
    static FLOORS: RefCell<HashMap<Mailbox, Floor>> = RefCell::default();
}

/// Draws an id. `insert` must store the row that has it, or none.
pub fn with_new_id<T>(store: &Store, insert: impl FnOnce(i64) -> T) -> T {
    fences::while_posting(store.epoch().0, || insert(store.next_value(c"message_id")))
}

/// No unread message of the instance has a lower id, or ever will. With a name, the same for its signals.
pub fn floor(store: &Store, instance: i64, signal: Option<&str>) -> i64 {
    let mailbox = (store.epoch(), instance, signal.map(str::to_owned));
    let floor = FLOORS.with_borrow_mut(|floors| {
        if floors.len() >= MAX_FLOORS && !floors.contains_key(&mailbox) {
            floors.clear();
        }
        let floor = floors.entry(mailbox.clone()).or_default();
        floor.reads = floor.reads.saturating_add(1);
        *floor
    });
    let Some(id) = (floor.reads >= READS).then(|| raise(store, instance, signal, floor.id)).flatten() else {
        return floor.id;
    };
    FLOORS.with_borrow_mut(|floors| floors.insert(mailbox, Floor { id, reads: 0 }));
    id
}

fn raise(store: &Store, instance: i64, signal: Option<&str>, from: i64) -> Option<i64> {
    // A standby can't tell what its primary is posting, nor a subscriber its publisher.
    if wal::in_recovery() || super::instance::is_held(store, instance) {
        return None;
    }
    let drawn = store.table(c"message_id").last_value()?;
    // If nobody is between a draw and its insertion now, then each lower id is in the index already, or never will be.
    if fences::is_anybody_posting(store.epoch().0) {
        return None;
    }
    let key: [&dyn ToDatum; 2] = [&instance, &signal];
    let (table, scan) = match signal {
        Some(_) => (c"signal", Scan::on(c"signal_pkey", &key)),
        None => (c"inbox", Scan::on(c"inbox_pkey", &key[..1])),
    };
    let first = store.table(table).first_remaining(scan.at_least(&from), |row| row.get::<i64>("id"));
    Some(first.map_or(drawn, |first| first.min(drawn)))
}
