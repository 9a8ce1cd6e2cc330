//! The launcher: starts workers where the roster says that there is work, and frees the slots of the dead.

use std::collections::HashMap;

use outlast_engine::Failure;
use outlast_roster::{
    DAWN, Duty, Job, Limits, MAX_DATABASES, MILLISECOND, NEVER, Oid, Process, Reason, SECOND, Ticket, Time,
};

use crate::pg::bgworker::{self, Child, Login};
use crate::pg::xact::{self, Durability};
use crate::pg::{catalog, error, guc, process, shmem};
use crate::store::launch;
use crate::{fault, settings};

/// The postmaster doesn't tell a launcher about its predecessor's workers.
const ORPHAN_CHECK: Time = 100 * MILLISECOND;
/// How long to believe that others have taken the slots that we were refused.
const SHORTAGE: Time = SECOND;

#[derive(Default)]
struct Launcher {
    children: HashMap<Ticket, Child>,
    /// Databases still to be looked into.
    unsurveyed: Vec<Oid>,
    /// How many slots we had when the postmaster last refused one, and when.
    shortage: Option<(u32, Time)>,
}

pub fn main() -> Result<(), Failure> {
    fault::point("launcher.start");
    bgworker::connect(Login::Cluster);
    let me = process::me();
    shmem::roster(|roster| {
        roster.launcher = Some(me);
        roster.overflowed = true;
    });
    bgworker::at_exit(|| shmem::roster(|roster| roster.launcher = None));
    fault::point("launcher.loop");

    let mut launcher = Launcher::default();
    loop {
        if process::attend() {
            shmem::roster(|roster| roster.reconsider());
        }
        let next = launcher.turn(process::now())?;
        // A clock that is stepped forward brings timers due without waking anybody.
        let next = if next == NEVER { next } else { next.min(process::now() + SECOND) };
        process::wait(process::until(next), None);
    }
}

impl Launcher {
    /// Returns when to look again.
    fn turn(&mut self, now: Time) -> Result<Time, Failure> {
        let has_orphans = self.reap(now);
        self.survey()?;
        self.shortage = self.shortage.filter(|(_, at)| (0..SHORTAGE).contains(&(now - at)));
        // One slot is ours, and one is the logical replication launcher's.
        let slots =
            self.shortage.map_or(guc::max_worker_processes().saturating_sub(2).max(1), |(slots, _)| slots);
        let limits = Limits { slots, executors: settings::MAX_EXECUTORS.get() as u32 };
        let plan = shmem::roster(|roster| {
            roster.disabled = !settings::ENABLED.get();
            roster.plan(limits, now)
        });
        process::wake(plan.wake);
        plan.terminate.into_iter().for_each(|ticket| self.terminate(ticket));

        let mut next = plan.next;
        for (ticket, job) in plan.start {
            fault::point("launcher.spawn");
            if !self.start(ticket, job, now)? {
                shmem::roster(|roster| roster.unreserve(ticket));
                next = now;
            }
        }
        if has_orphans {
            next = next.min(now + ORPHAN_CHECK);
        }
        Ok(self.shortage.map_or(next, |(_, at)| next.min(at + SHORTAGE)))
    }

    /// Returns whether workers of an earlier launcher are still running.
    fn reap(&mut self, now: Time) -> bool {
        let slots: Vec<(Ticket, Option<Process>)> =
            shmem::roster(|roster| roster.slots.iter().map(|slot| (slot.ticket, slot.process)).collect());
        let mut has_orphans = false;
        for (ticket, attached) in slots {
            let gone = match self.children.get(&ticket) {
                Some(child) => child.has_stopped(),
                // An orphan that has yet to attach loses its ticket, and leaves when it finds that out.
                None => !attached.is_some_and(process::is_alive),
            };
            let is_orphan = !self.children.contains_key(&ticket);
            if gone {
                shmem::roster(|roster| {
                    if !is_orphan || roster.slot(ticket).is_some_and(|slot| slot.process == attached) {
                        roster.reap(ticket, now);
                    }
                });
                self.children.remove(&ticket).map(Child::forget);
            }
            has_orphans |= is_orphan;
        }
        has_orphans
    }

    fn terminate(&self, ticket: Ticket) {
        match self.children.get(&ticket) {
            Some(child) => child.terminate(),
            None => shmem::roster(|roster| {
                roster.slot(ticket).and_then(|slot| slot.process).map(process::terminate)
            })
            .unwrap_or_default(),
        }
    }

    /// Has a dispatcher look once into each database. After that, commits say where the work is.
    fn survey(&mut self) -> Result<(), Failure> {
        if self.unsurveyed.is_empty() && shmem::roster(|roster| std::mem::take(&mut roster.overflowed)) {
            self.unsurveyed = xact::engine(Durability::Deferred, || Ok(catalog::databases()))?;
        }
        if !self.unsurveyed.is_empty() {
            process::wake(shmem::roster(|roster| {
                let room = (MAX_DATABASES - roster.databases.len()).min(self.unsurveyed.len());
                self.unsurveyed
                    .drain(..room)
                    .filter_map(|oid| roster.announce(oid, Duty::Survey, DAWN))
                    .collect::<Vec<_>>()
            }));
        }
        Ok(())
    }

    fn start(&mut self, ticket: Ticket, job: Job, now: Time) -> Result<bool, Failure> {
        if !xact::engine(Durability::Deferred, || Ok(vet(job, now)))? {
            return Ok(false);
        }
        let kind = match job {
            Job::Dispatcher(_) => c"pg_outlast dispatcher",
            Job::Executor(_) => c"pg_outlast executor",
        };
        let child = Child::start(kind, ticket);
        if child.is_none() {
            let others = shmem::roster(|roster| {
                roster
                    .slots
                    .iter()
                    .filter(|slot| slot.process.is_some() && !self.children.contains_key(&slot.ticket))
                    .count()
            });
            self.shortage = Some(((self.children.len() + others) as u32, now));
        }
        Ok(child.map(|child| self.children.insert(ticket, child)).is_some())
    }
}

/// Whether a worker for `job` could connect. Failing to would be FATAL.
fn vet(job: Job, now: Time) -> bool {
    let Some(home) = catalog::database(job.home()) else {
        shmem::roster(|roster| roster.forget(job.home()));
        return false;
    };
    if let Job::Executor(lane) = job
        && launch::admit(lane.role, lane.target).is_err()
    {
        process::wake(shmem::roster(|roster| {
            roster.block(job, Reason::Refused, now);
            roster.announce(lane.home, Duty::Refusals, DAWN)
        }));
        return false;
    }
    let target = catalog::database(job.target()).unwrap_or(home);
    if !target.accepts_connections
        && shmem::roster(|roster| roster.block(job, Reason::Unreachable, now))
        && !target.is_template
    {
        error::log(format!("pg_outlast is waiting for database \"{}\" to allow connections", target.name));
    }
    target.accepts_connections
}
