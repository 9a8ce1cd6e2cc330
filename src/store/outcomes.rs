//! The outcomes of steps that committed side by side, until somebody applies them. They are blobs, under keys that the
//! state machine never uses, so they are dumped and purged with their instance.

use std::ops::ControlFlow;

use outlast_engine::{Event, Failure, Micros, TaskId, codec};

use super::Store;
use crate::pg::process;
use crate::pg::table::Scan;

const FIRST_KEY: i64 = 1 << 62;
/// One scan covers tasks whose ids are no further apart than this. A single scan would pass the dead row of every item
/// that has finished since the slowest began.
const GAP: u64 = 32;

fn key(task: TaskId) -> i64 {
    FIRST_KEY | task.0 as i64
}

/// An outcome, with the time at which its step finished. A step that waited for another's commit has a later time, so
/// their undos can run in the reverse order.
pub fn encode(event: &Event) -> Vec<u8> {
    codec::encode(&(process::now(), event))
}

/// Raises if the task has one already.
pub fn add(store: &Store, instance: i64, task: TaskId, encoded: &[u8]) {
    store.table(c"blob").insert(&[("instance", &instance), ("key", &key(task)), ("data", &encoded)]);
}

pub fn exists(store: &Store, instance: i64, task: TaskId) -> bool {
    store.table(c"blob").first(Scan::on(c"blob_pkey", &[&instance, &key(task)]).live(true), |_| ()).is_some()
}

/// Removes those of `tasks`, which are in order, and gives them as they finished. The instance must be locked.
pub fn take(store: &Store, instance: i64, tasks: &[TaskId]) -> Result<Vec<Event>, Failure> {
    let (table, mut rows, mut events) = (store.table(c"blob"), Vec::new(), Vec::new());
    for run in tasks.chunk_by(|earlier, later| later.0 - earlier.0 <= GAP) {
        let (first, last) = (key(run[0]), key(run[run.len() - 1]));
        table.scan(Scan::on(c"blob_pkey", &[&instance]).at_least(&first).at_most(&last).live(true), |row| {
            rows.push(row.id());
            events.push(codec::decode::<(Micros, Event)>(&row.get::<Vec<u8>>("data")));
            ControlFlow::Continue(())
        });
    }
    table.delete(&rows);
    let mut events = events.into_iter().collect::<Result<Vec<_>, _>>()?;
    events.sort_by_key(|(finished_at, _)| *finished_at);
    Ok(events.into_iter().map(|(_, event)| event).collect())
}
