//! Sending HTTP requests, for `net` and for workflows alike.

use std::os::fd::RawFd;

use outlast_engine::{Failure, HttpCall, TaskId};
use outlast_roster::{NEVER, Time};

use crate::store::{Owner, Store};
use crate::worker::Worker;

pub fn define_settings() {}

/// Queues a workflow's request in the transaction of the checkpoint that issues it.
pub fn enqueue_step(_: &Store, _: &Owner, _instance: i64, _: TaskId, _: &HttpCall) -> Result<(), Failure> {
    Err(Failure::new("0A000", "HTTP steps are not supported"))
}

/// Withdraws a workflow's request, without waiting for any lock.
pub fn abandon_step(_: &Store, _instance: i64, _: TaskId) {}

/// What the dispatcher passes on from the roster.
pub struct News {
    /// The earliest due time of requests committed since the last turn; `DAWN` after a survey.
    pub due: Time,
    /// Requests were deleted, perhaps while in flight.
    pub deleted: bool,
    pub reloaded: bool,
    /// Start nothing more.
    pub draining: bool,
}

#[derive(Default)]
pub struct Delivery {}

impl Delivery {
    /// Does what can be done without waiting.
    pub fn turn(&mut self, _: &Worker, _: News) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether requests are in flight or outcomes unwritten, so that leaving would repeat them.
    pub fn is_busy(&self) -> bool {
        false
    }

    pub fn socket(&self) -> Option<RawFd> {
        None
    }

    /// When `turn` is next needed, whether by this dispatcher or a successor.
    pub fn next_due(&self) -> Time {
        NEVER
    }
}

/// Deletes a batch of expired responses. Returns when to come back.
pub fn expire(_: &Store) -> Time {
    NEVER
}
