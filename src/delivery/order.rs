//! Requests that share an `order_key` stand in a line, and only the first has a due time.
//!
//! Only the dispatcher moves a line. Were callers to decide whether to wait, one could join just as the
//! request ahead of it ended, and wait for ever.

use outlast_roster::Work;

use crate::pg::datum::Array;
use crate::pg::{Timestamp, process};
use crate::store::Store;
use crate::wakeups;

pub enum Turn {
    Now,
    /// It has lost its due time, until those ahead of it and the one in flight have ended.
    Waiting {
        first: bool,
    },
    /// It must wait, but its row is locked.
    Locked,
}

/// `busy` says that another of the line is in flight. That may be a later one, if this one committed late
/// or was sent again.
pub fn take_turn(store: &Store, key: &str, id: i64, busy: bool) -> Turn {
    let ahead = "SELECT id FROM net.http_request_queue
                 WHERE (order_key, id) < ($1, $2) AND order_key >= $1 AND stamp = $3
                 ORDER BY order_key DESC, id DESC LIMIT 1";
    let first = store.value::<i64>(ahead, &[&key, &id, &store.stamp()]).is_none();
    if first && !busy {
        Turn::Now
    } else if set_due(store, vec![id], None) {
        Turn::Waiting { first }
    } else {
        Turn::Locked
    }
}

/// Lets the first request of each of these lines go. False if one of them was locked.
pub fn advance(store: &Store, keys: Vec<&str>) -> bool {
    let sql = "SELECT first.id FROM unnest($1) key, LATERAL (
                   SELECT id, due FROM net.http_request_queue
                   WHERE order_key >= key AND order_key <= key AND stamp = $2 ORDER BY order_key, id LIMIT 1) first
               WHERE first.due IS NULL";
    keys.is_empty() || release(store, store.query(sql, &[&Array(keys), &store.stamp()], |row| row.get("id")))
}

/// The same for every line, after requests were deleted behind our back.
pub fn advance_all(store: &Store) -> bool {
    const BATCH: usize = 10_000;
    let sql = "WITH RECURSIVE first AS (
                   (SELECT order_key, id, due FROM net.http_request_queue WHERE order_key IS NOT NULL AND stamp = $2
                       ORDER BY order_key, id LIMIT 1)
                   UNION ALL
                   SELECT next.* FROM first, LATERAL (
                       SELECT order_key, id, due FROM net.http_request_queue
                       WHERE order_key > first.order_key AND stamp = $2 ORDER BY order_key, id LIMIT 1) next)
               SELECT id FROM first WHERE due IS NULL LIMIT $1";
    let ids = store.query(sql, &[&(BATCH as i64), &store.stamp()], |row| row.get("id"));
    let complete = ids.len() < BATCH;
    release(store, ids) && complete
}

fn release(store: &Store, mut ids: Vec<i64>) -> bool {
    if ids.is_empty() {
        return true;
    }
    ids.sort_unstable();
    ids.dedup();
    let now = process::now();
    wakeups::work(Work::Http(now));
    set_due(store, ids, Some(Timestamp(now)))
}

fn set_due(store: &Store, ids: Vec<i64>, due: Option<Timestamp>) -> bool {
    let sql = "UPDATE net.http_request_queue SET due = $2
               WHERE id = ANY (ARRAY(SELECT id FROM net.http_request_queue
                   WHERE id = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED))";
    ids.len() as u64 == store.execute(sql, &[&Array(ids), &due])
}
