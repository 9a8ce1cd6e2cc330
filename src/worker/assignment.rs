//! Choosing an executor's next step, under the instance's lock.

use outlast_engine::{Failure, Micros, TaskId, sqlstate};
use outlast_roster::{LaneKey, MILLISECOND, Oid, Position, Ticket};
use serde::{Deserialize, Serialize};

use crate::pg::lock::Wait;
use crate::pg::{process, shmem, xact};
use crate::store::cursor::{self, Attempt};
use crate::store::run::{Handoff, Locked, Progress, Run};
use crate::store::{Store, launch};
use crate::{fault, settings};

/// Enough to find an instance that the other executors aren't taking at the same moment.
const LOOKAHEAD: usize = 3;
/// Steps that fail before they run are dealt with this many at a time.
const MAX_REFUSED: usize = 64;
/// A step that was running at this many crashes may be their cause.
const SUSPECT_AT: i32 = 2;
const PUT_OFF: Micros = 100 * MILLISECOND;

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub epoch: Oid,
    pub instance: i64,
    pub task: TaskId,
    pub token: u64,
    pub sql: String,
}

/// The executor that a step is chosen for, whether by itself or by a dispatcher on its behalf.
#[derive(Clone, Copy)]
pub struct Claimant {
    pub ticket: Ticket,
    pub lane: LaneKey,
    pub standard_conforming_strings: bool,
}

impl Claimant {
    /// Visits the next instance in the lane, and claims a step of it if there is one to claim.
    pub fn take(self, store: &Store, from: Position, wait: Wait) -> Result<Option<Assignment>, Failure> {
        let found = cursor::ready(store, self.lane, from, LOOKAHEAD);
        let now = process::now();
        let (taken, woken) =
            shmem::roster(|roster| roster.end_scan(self.ticket, &found, found.len() < LOOKAHEAD));
        process::wake(woken);
        let Some(position) = taken else { return Ok(None) };
        fault::point("executor.claim");
        let mut run = match Run::lock(store, position.id, wait)? {
            Locked::Running(run) => *run,
            Locked::Absent => return Ok(None),
            Locked::Busy => {
                self.put_off(now);
                return Ok(None);
            }
        };
        if run.catch_up()? == Progress::Behind {
            // The dispatcher reads the rest of the inbox, and offers the instance again.
            run.save(Handoff::Keep);
            return Ok(None);
        }
        Ok(self.conclude(run, false))
    }

    /// Claims the instance's next step unless `yielding`, and saves the instance.
    pub fn conclude(self, mut run: Run, yielding: bool) -> Option<Assignment> {
        let (assignment, handoff) = if yielding { (None, Handoff::Requeue) } else { self.choose(&mut run) };
        if run.has_ended() {
            xact::commit_durably();
        }
        run.save(handoff);
        assignment
    }

    fn choose(self, run: &mut Run) -> (Option<Assignment>, Handoff) {
        for _ in 0..MAX_REFUSED {
            let (steps, now): (Vec<_>, _) =
                (run.state.sql_tasks().into_iter().map(|task| run.step(task)).collect(), run.now);
            let claim = shmem::roster(|roster| {
                let leaving = !steps.is_empty() && roster.must_leave(self.ticket, now);
                (!leaving).then(|| {
                    (roster.claim(self.ticket, steps.into_iter()), roster.last_unclean(self.lane.home))
                })
            });
            let Some(((step, more), unclean_at)) = claim else { break };
            let Some(step) = step else { return (None, Handoff::Keep) };
            let task = TaskId(step.task);

            let earlier = run.cursor.attempts.iter().find(|attempt| attempt.task == task);
            let crashes =
                earlier.map_or(0, |attempt| attempt.crashes + i32::from(attempt.begun_at <= unclean_at));
            let sql = match self.statement(run, task, crashes) {
                Ok(sql) => sql,
                Err(failure) => {
                    run.fail_task(task, failure);
                    continue;
                }
            };
            if crashes >= SUSPECT_AT && !shmem::roster(|roster| roster.isolate(self.ticket)) {
                self.put_off(now);
                return (None, Handoff::Keep);
            }
            run.cursor.attempts.retain(|attempt| attempt.task != task);
            run.cursor.attempts.push(Attempt { task, begun_at: now, crashes });
            run.touch();
            // This instance has seen a crash. Should it cause the next, the count must survive that.
            if run.instance.created_at <= unclean_at {
                xact::flush_commit();
            }
            let assignment =
                Assignment { epoch: step.epoch, instance: step.instance, task, token: step.token(), sql };
            return (Some(assignment), if more { Handoff::Offer } else { Handoff::Keep });
        }
        (None, Handoff::Requeue)
    }

    fn statement(self, run: &Run, task: TaskId, crashes: i32) -> Result<String, Failure> {
        launch::admit(self.lane.role, self.lane.target)?;
        if crashes >= settings::MAX_STEP_CRASHES.get() {
            return Err(Failure::new(
                sqlstate::CRASH_SHUTDOWN,
                format!("the step was running at {crashes} crashes, and is not tried again"),
            )
            .with_hint(
                "See the server log. Once the cause is mended, df.retry_failed goes on from this step.",
            ));
        }
        run.with_machine(|machine, state| machine.statement(state, task, self.standard_conforming_strings))
            .map_err(|error| match error {
                outlast_engine::StatementError::User(failure) => failure,
                outlast_engine::StatementError::Engine(failure) => crate::pg::raise(failure),
            })
    }

    fn put_off(self, now: Micros) {
        process::wake(shmem::roster(|roster| roster.put_off(self.ticket, now + PUT_OFF)));
    }
}
