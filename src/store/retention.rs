//! Deleting instances some time after they end.

use outlast_roster::{NEVER, Position, Time};

use super::{Queue, Store, blobs, ending, inbox, instance, journal};
use crate::pg::lock::{self, Wait};
use crate::pg::table::Scan;
use crate::settings;

const BATCH: usize = 48;

/// Deletes one batch, starting at `from`. Returns when the next is due.
pub fn purge(store: &Store, from: &mut Position, now: Time) -> Time {
    let Some(retention) = settings::retention() else { return NEVER };
    // The index leaves out instances with a failed undo, which somebody has yet to see to.
    let queue = Queue {
        table: ending::table(store),
        index: c"ending_expiry",
        prefix: &[&store.stamp()],
        time: "ended_at",
    };
    let oldest = queue.read(*from, BATCH);
    for position in &oldest {
        if position.at + retention > now {
            return position.at + retention;
        }
        // Whoever holds the lock is retrying the instance. If they give up, the next survey finds it again.
        if lock::own_number(store.anchor(), position.id, Wait::No) {
            delete(store, *position);
        }
        *from = position.next();
    }
    if oldest.len() == BATCH { now } else { NEVER }
}

fn delete(store: &Store, position: Position) {
    let number = position.id;
    let Some(ended) = ending::find(store, number).filter(|ended| ended.ended_at == position.at) else {
        return;
    };
    ending::table(store).delete(&[ended.row]);
    instance::table(store).delete_all(Scan::on(c"instance_pkey", &[&instance::id(number)]));
    journal::clear(store, number);
    blobs::clear(store, number);
    inbox::clear(store, number);
}
