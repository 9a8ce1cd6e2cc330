//! The dispatcher's visits to instances: messages, timers, and steps that no executor can run.

use std::collections::BTreeMap;

use outlast_engine::Failure;
use outlast_roster::{EARLIEST, Job, MILLISECOND, NEVER, QueuePosition, Reason, StepQueueKey, Time, Work};

use super::Worker;
use super::agenda::Rest;
use crate::fault;
use crate::pg::lock::LockWait;
use crate::pg::xact::Durability;
use crate::pg::{catalog, process, shmem};
use crate::runtime::locked_instance::{self, Handoff, InboxProgress, LockOutcome, LockedInstance};
use crate::store::{Store, cursor, inbox, launch};

/// Each instance in a batch is locked until it commits, and the lock table is shared.
const BATCH: usize = 48;
/// Beyond this many, instances that were put off are forgotten, and found again by a survey.
const MAX_PUT_OFF: usize = 10_000;

pub struct InstanceVisits {
    /// How far the inbox and the timers have been read.
    inbox: QueuePosition,
    timers: QueuePosition,
    put_off: BTreeMap<i64, Rest>,
}

impl InstanceVisits {
    pub fn new() -> Self {
        Self { inbox: QueuePosition::END, timers: QueuePosition::END, put_off: BTreeMap::new() }
    }

    pub fn lower(&mut self, inbox: Time, timers: Time) {
        self.inbox = self.inbox.min(QueuePosition::at(inbox));
        self.timers = self.timers.min(QueuePosition::at(timers));
    }

    pub fn next_due(&self) -> Time {
        let inbox = if self.inbox == QueuePosition::END { NEVER } else { EARLIEST };
        inbox.min(self.timers.at).min(self.next_retry())
    }

    fn next_retry(&self) -> Time {
        self.put_off.values().map(|rest| rest.until).min().unwrap_or(NEVER)
    }

    /// What a successor needs to know.
    pub fn leftovers(&self) -> [Work; 3] {
        [Work::Inbox(self.inbox.at), Work::Timers(self.timers.at), Work::Survey(self.next_retry())]
    }

    /// Makes one batch of visits. `was_asked` says that what held an instance up may be over.
    pub fn run(&mut self, worker: &Worker, was_asked: bool, now: Time) -> Result<(), Failure> {
        let is_ready = |rest: &Rest| rest.is_over(now) || (was_asked && rest.until - now < 100 * MILLISECOND);
        let mut batch: Vec<i64> = self
            .put_off
            .iter()
            .filter(|(_, rest)| is_ready(rest))
            .map(|(id, _)| *id)
            .take(BATCH / 3)
            .collect();
        let (mut inbox, mut timers, mut behind) = (self.inbox, self.timers, Vec::new());
        let mut has_read = false;
        let outcome = worker.transact(Durability::Local, |store| {
            if inbox != QueuePosition::END {
                let arrivals = inbox::arrivals(store, inbox, BATCH);
                inbox = arrivals
                    .last()
                    .filter(|_| arrivals.len() == BATCH)
                    .map_or(QueuePosition::END, |last| last.next());
                batch.extend(arrivals.iter().map(|position| position.id));
            }
            if timers.at <= now {
                let found = cursor::timers(store, timers, BATCH);
                let due = found.partition_point(|position| position.at <= now);
                let beyond = found
                    .last()
                    .filter(|_| found.len() == BATCH)
                    .map_or(QueuePosition::END, |last| last.next());
                timers = found.get(due).copied().unwrap_or(beyond);
                batch.extend(found[..due].iter().map(|position| position.id));
            }
            batch.sort_unstable();
            batch.dedup();
            has_read = true;
            for number in &batch {
                if advance(store, *number)? == InboxProgress::Behind {
                    behind.push(*number);
                }
            }
            if !batch.is_empty() {
                fault::point("dispatcher.commit");
            }
            Ok(())
        });
        let mut troubled = Vec::new();
        if let Err(failure) = outcome {
            if !has_read {
                return Err(failure);
            }
            // One instance spoiled the batch. Find out which, and let the others through.
            behind.clear();
            for number in &batch {
                match worker.transact(Durability::Local, |store| advance(store, *number)) {
                    Ok(InboxProgress::Current) => {}
                    Ok(InboxProgress::Behind) => behind.push(*number),
                    Err(failure) => {
                        worker.tolerate("advance an instance", failure)?;
                        troubled.push(*number);
                    }
                }
            }
        }
        (self.inbox, self.timers) = (inbox, timers);
        for number in batch {
            let least = if troubled.contains(&number) { 200 * MILLISECOND } else { MILLISECOND };
            if !troubled.contains(&number) && !behind.contains(&number) {
                self.put_off.remove(&number);
            } else if self.put_off.len() < MAX_PUT_OFF || self.put_off.contains_key(&number) {
                self.put_off.entry(number).or_default().extend(least, now);
            } else {
                let _ = shmem::roster(|roster| {
                    roster.announce(worker.job.home(), Work::Survey(now + 30_000 * MILLISECOND))
                });
            }
        }
        Ok(())
    }
}

fn advance(store: &Store, number: i64) -> Result<InboxProgress, Failure> {
    match LockedInstance::lock(store, number, LockWait::No)? {
        LockOutcome::Busy => Ok(InboxProgress::Behind),
        LockOutcome::Absent => {
            locked_instance::discard_messages(store, number);
            Ok(InboxProgress::Current)
        }
        LockOutcome::Running(mut locked) => {
            let mut progress = locked.catch_up()?;
            // A long inbox is read in turns, and these come straight after one another.
            if progress == InboxProgress::Behind && locked.has_read_messages() {
                inbox::post(store, number, &outlast_engine::Event::Tick);
                progress = InboxProgress::Current;
            }
            locked.save(Handoff::Offer);
            Ok(progress)
        }
    }
}

/// Fails a batch of the steps whose role can't connect. Returns whether there may be more.
pub fn refuse(worker: &Worker) -> Result<bool, Failure> {
    let refused = |queue: &&outlast_roster::StepQueue| {
        queue.key.home == worker.job.home() && queue.block.reason == Some(Reason::Refused)
    };
    let queues: Vec<StepQueueKey> =
        shmem::roster(|roster| roster.step_queues.iter().filter(refused).map(|queue| queue.key).collect());
    let mut more = false;
    for queue in queues {
        let found = worker.transact(Durability::Local, |store| {
            catalog::refresh();
            let Err(failure) = launch::admit(queue.role, queue.target) else { return Ok(None) };
            let ready = cursor::ready(store, queue, QueuePosition::FIRST, BATCH);
            for position in &ready {
                if let LockOutcome::Running(mut locked) =
                    LockedInstance::lock(store, position.id, LockWait::No)?
                {
                    if locked.catch_up()? == InboxProgress::Current {
                        locked
                            .state
                            .sql_tasks()
                            .into_iter()
                            .for_each(|task| locked.fail_task(task, failure.clone()));
                    }
                    locked.save(Handoff::Requeue);
                }
            }
            Ok(Some(ready.len()))
        })?;
        more |= found.is_some_and(|count| count > 0);
        if found.is_none_or(|count| count == 0) {
            let now = process::now();
            process::wake(shmem::roster(|roster| {
                roster.unblock(Job::Executor(queue));
                if found.is_some() {
                    roster.empty_queue(queue);
                    // Work that was committed since the look is found by this.
                    let _ = roster.announce(queue.home, Work::Survey(now));
                }
                roster.launcher
            }));
        }
    }
    Ok(more)
}
