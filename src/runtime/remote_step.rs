//! Steps that run in another database than their instance's.
//!
//! The executor can't reach the instance's tables, so the home dispatcher acts for it. Before the step
//! commits, the dispatcher commits its outcome together with its transaction id. Ids are cluster-wide, so
//! whether that outcome counts can be looked up afterwards, even after a crash. And since the dispatcher's
//! own id is a later one, and is flushed, the step's can never be issued again.

use outlast_engine::{Event, Failure, TaskId};
use outlast_roster::{Job, Oid, QueuePosition, Reason, SlotTicket, StepQueueKey};
use serde::{Deserialize, Serialize};

use super::assignment::{Assignment, Claimant};
use super::locked_instance::{Handoff, InboxProgress, LockOutcome, LockedInstance};
use crate::pg::lock::LockWait;
use crate::pg::{catalog, process, shmem, xact};
use crate::store::{Epoch, Store, inbox};

#[derive(Serialize, Deserialize)]
pub struct Take {
    ticket: (u8, u64),
    target: Oid,
    role: Oid,
    from: (i64, i64),
    standard_conforming_strings: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Post {
    epoch: Oid,
    instance: i64,
    task: TaskId,
    transaction: u64,
    event: Event,
}

#[derive(Serialize, Deserialize)]
pub enum Posted {
    Recorded,
    Unwanted,
    /// Another branch's commit must be seen out first.
    Busy,
}

impl Take {
    pub fn new(claimant: Claimant, from: QueuePosition) -> Self {
        let Claimant { ticket, queue, standard_conforming_strings } = claimant;
        let (ticket, from) = ((ticket.index, ticket.generation), (from.at, from.id));
        Self { ticket, target: queue.target, role: queue.role, from, standard_conforming_strings }
    }

    pub fn serve(self, store: &Store) -> Result<Option<Assignment>, Failure> {
        let claimant = Claimant {
            ticket: SlotTicket { index: self.ticket.0, generation: self.ticket.1 },
            queue: StepQueueKey { home: catalog::current_database(), target: self.target, role: self.role },
            standard_conforming_strings: self.standard_conforming_strings,
        };
        if !store.is_current() {
            // The executor can't see this database's version, so it is sent away from here.
            let now = process::now();
            process::wake(shmem::roster(|roster| {
                roster.stand_down(claimant.ticket, Reason::Version, now);
                roster.replace(|job| job == Job::Executor(claimant.queue))
            }));
            return Ok(None);
        }
        claimant.take(store, QueuePosition { at: self.from.0, id: self.from.1 }, LockWait::No)
    }
}

impl Post {
    /// The outcome of `step`, which counts if the current transaction commits.
    pub fn new(step: &Assignment, event: Event) -> Self {
        Self {
            epoch: step.epoch,
            instance: step.instance,
            task: step.task,
            transaction: xact::full_id(),
            event,
        }
    }

    pub fn serve(self) -> Result<Posted, Failure> {
        let store = Epoch(self.epoch).lock()?;
        let mut locked = match LockedInstance::lock(&store, self.instance, LockWait::No)? {
            LockOutcome::Running(locked) => *locked,
            LockOutcome::Absent => return Ok(Posted::Unwanted),
            LockOutcome::Busy => return Ok(Posted::Busy),
        };
        let posted = match locked.read_inbox()? {
            InboxProgress::Behind => Posted::Busy,
            InboxProgress::Current if locked.state.is_live(self.task) => Posted::Recorded,
            InboxProgress::Current => Posted::Unwanted,
        };
        if matches!(posted, Posted::Recorded) {
            inbox::post_depending(&store, self.instance, &self.event, Some(self.transaction));
            xact::flush_commit();
        }
        locked.save(Handoff::Offer);
        Ok(posted)
    }
}
