//! Steps that run in another database than their instance's.
//!
//! The executor can't reach the instance's tables, so the home dispatcher acts for it. Before the step
//! commits, the dispatcher commits its outcome together with its transaction id. Ids are cluster-wide, so
//! whether that outcome counts can be looked up afterwards, even after a crash. And since the dispatcher's
//! own id is a later one, and is flushed, the step's can never be issued again.

use std::time::Duration;

use outlast_engine::{Event, Failure, TaskId, sqlstate};
use outlast_roster::{DAWN, Duty, LaneKey, Oid, Position, Ticket};
use serde::{Deserialize, Serialize};

use super::assignment::{Assignment, Claimant};
use super::executor::{Home, Verdict};
use crate::errand::{self, Errand};
use crate::fault;
use crate::pg::lock::Wait;
use crate::pg::{catalog, process, shmem, xact};
use crate::store::run::{Handoff, Locked, Progress, Run};
use crate::store::{Epoch, Store, inbox};

pub struct Remote(pub Oid);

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

impl Home for Remote {
    fn take(&self, claimant: Claimant, from: Position) -> Result<Option<Assignment>, Failure> {
        let Claimant { ticket, lane, standard_conforming_strings } = claimant;
        let (ticket, from) = ((ticket.index, ticket.generation), (from.at, from.id));
        let take = Errand::Take(Take {
            ticket,
            target: lane.target,
            role: lane.role,
            from,
            standard_conforming_strings,
        });
        xact::engine(xact::Durability::Deferred, || errand::ask(self.0, &take))
    }

    fn checkpoint(&self, _: Claimant, step: &Assignment, event: Event, _: bool) -> Result<Verdict, Failure> {
        let post = Errand::Post(Post {
            epoch: step.epoch,
            instance: step.instance,
            task: step.task,
            transaction: xact::full_id(),
            event,
        });
        loop {
            match errand::ask(self.0, &post).map_err(excuse)? {
                Posted::Recorded => {
                    fault::point("remote.commit");
                    return Ok(Verdict::Recorded(None));
                }
                Posted::Unwanted => return Ok(Verdict::Unwanted),
                Posted::Busy => process::wait(Duration::from_millis(1), None),
            }
        }
    }

    fn committed(&self) {
        // Any wake-up has the dispatcher look again at the instances that it put off.
        process::wake(shmem::roster(|roster| roster.announce(self.0, Duty::Errands, DAWN)));
    }
}

/// A dispatcher that was cancelled, or whose database is read-only, says nothing against the step.
fn excuse(failure: Failure) -> Failure {
    match failure.sqlstate.as_str() {
        sqlstate::QUERY_CANCELED | sqlstate::READ_ONLY_SQL_TRANSACTION => {
            Failure::new(sqlstate::CONNECTION_FAILURE, failure.message)
        }
        _ => failure,
    }
}

impl Take {
    pub fn serve(self, store: &Store) -> Result<Option<Assignment>, Failure> {
        let claimant = Claimant {
            ticket: Ticket { index: self.ticket.0, generation: self.ticket.1 },
            lane: LaneKey { home: catalog::current_database(), target: self.target, role: self.role },
            standard_conforming_strings: self.standard_conforming_strings,
        };
        claimant.take(store, Position { at: self.from.0, id: self.from.1 }, Wait::No)
    }
}

impl Post {
    pub fn serve(self) -> Result<Posted, Failure> {
        let store = Epoch(self.epoch).lock()?;
        let mut run = match Run::lock(&store, self.instance, Wait::No)? {
            Locked::Running(run) => *run,
            Locked::Absent => return Ok(Posted::Unwanted),
            Locked::Busy => return Ok(Posted::Busy),
        };
        let posted = match run.read_inbox()? {
            Progress::Behind => Posted::Busy,
            Progress::Current if run.state.is_live(self.task) => Posted::Recorded,
            Progress::Current => Posted::Unwanted,
        };
        if matches!(posted, Posted::Recorded) {
            inbox::post_depending(&store, self.instance, &self.event, Some(self.transaction));
            xact::flush_commit();
        }
        run.save(Handoff::Offer);
        Ok(posted)
    }
}
