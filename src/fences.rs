//! Keeping a step from committing just after the cancel or pause of its instance.
//!
//! Posting takes no lock, so that an open transaction holds nobody up. But a checkpoint could then find the inbox
//! empty, and commit a moment after the cancel does. So the poster holds a lock that checkpoints need, for the moment
//! of its commit: a checkpoint either commits first, or reads the inbox afterwards.

use std::collections::BTreeSet;

use crate::pg::Oid;
use crate::pg::lock::{self, LockWait, Mode};

/// A transaction that cancels more instances than this stops all checkpoints instead, to spare the lock table.
const MAX_INSTANCES: usize = 32;
/// Locks within an epoch. Every step's checkpoint shares the first.
const CHECKPOINTS: i64 = 0;
/// Every prepared transaction that has cancelled something shares this one, which also outlasts a restart.
const PREPARED: i64 = 1;
/// Shared by all who have drawn a message's id and have yet to insert its row.
const POSTING: i64 = 2;

/// What one transaction has cancelled or paused.
pub struct Fences {
    epoch: Oid,
    anchor: Oid,
    instances: BTreeSet<i64>,
}

impl Fences {
    pub fn new(epoch: Oid, anchor: Oid) -> Self {
        Self { epoch, anchor, instances: BTreeSet::new() }
    }

    pub fn add(&mut self, instance: i64) {
        if self.instances.len() <= MAX_INSTANCES {
            self.instances.insert(instance);
        }
    }

    pub fn before_commit(self) {
        if self.instances.len() > MAX_INSTANCES {
            lock::number(self.epoch, CHECKPOINTS, Mode::Share, LockWait::Yes);
            return;
        }
        for instance in self.instances {
            lock::own_number(self.anchor, instance, LockWait::Yes);
        }
    }

    /// It may stay prepared for hours, so it stops nothing yet.
    pub fn before_prepare(self) {
        lock::number(self.epoch, PREPARED, Mode::RowExclusive, LockWait::Yes);
    }
}

/// The session that finishes a prepared transaction can't know what that cancelled, only whether any has.
pub fn before_commit_prepared(epoch: Oid) {
    if is_held_by_another(epoch, PREPARED) {
        lock::number(epoch, CHECKPOINTS, Mode::Share, LockWait::Yes);
    }
}

/// For a step's checkpoint, once it has the instance's lock and before it reads the inbox. In the other order, it
/// would hold this lock while waiting for that one, and could deadlock with a poster that has it.
pub fn before_checkpoint(epoch: Oid) {
    lock::number(epoch, CHECKPOINTS, Mode::RowExclusive, LockWait::Yes);
}

pub fn release_checkpoint(epoch: Oid) {
    lock::release(epoch, CHECKPOINTS, Mode::RowExclusive);
}

/// After an error, the rollback lets the lock go.
pub fn while_posting<T>(epoch: Oid, post: impl FnOnce() -> T) -> T {
    lock::number(epoch, POSTING, Mode::RowExclusive, LockWait::Yes);
    let value = post();
    lock::release(epoch, POSTING, Mode::RowExclusive);
    value
}

/// Whether another process is inside `while_posting`.
pub fn is_anybody_posting(epoch: Oid) -> bool {
    is_held_by_another(epoch, POSTING)
}

/// For a lock that its holders share in mode `RowExclusive`. It never waits, and keeps nothing.
fn is_held_by_another(epoch: Oid, id: i64) -> bool {
    let is_free = lock::number(epoch, id, Mode::Share, LockWait::No);
    if is_free {
        lock::release(epoch, id, Mode::Share);
    }
    !is_free
}
