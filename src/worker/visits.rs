//! The dispatcher's visits to instances: messages, timers, and steps that no executor can run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outlast_engine::Failure;
use outlast_roster::{
    EARLIEST, FairReader, Job, LinePart, MILLISECOND, NEVER, QueuePosition, Reason, StepQueueKey, Time,
    VisitLine, Work,
};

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
/// A turn lasts about this long, so that requests, admissions and new arrivals get theirs.
const TURN: Duration = Duration::from_millis(10);
/// Beyond this many, instances that were put off are forgotten, and found again by a survey.
const MAX_PUT_OFF: usize = 10_000;

#[derive(Default)]
pub struct InstanceVisits {
    inbox: FairReader,
    timers: FairReader,
    /// Read from the queues, in turns that ran out of time before they got to these.
    unvisited: VisitLine,
    put_off: BTreeMap<i64, Rest>,
}

impl InstanceVisits {
    pub fn lower(&mut self, inbox: Time, timers: Time) {
        self.inbox.lower(inbox);
        self.timers.lower(timers);
    }

    pub fn next_due(&self) -> Time {
        let inbox = if self.inbox.watermark() == NEVER { NEVER } else { EARLIEST };
        inbox.min(self.timers.watermark()).min(self.next_retry())
    }

    fn next_retry(&self) -> Time {
        let put_off = self.put_off.values().map(|rest| rest.until).min().unwrap_or(NEVER);
        if self.unvisited.is_empty() { put_off } else { EARLIEST }
    }

    /// What a successor needs to know.
    pub fn leftovers(&self) -> [Work; 3] {
        [
            Work::Inbox(self.inbox.watermark()),
            Work::Timers(self.timers.watermark()),
            Work::Survey(self.next_retry()),
        ]
    }

    /// The instances that have come due: those of the present, and those that were set aside.
    fn read(&mut self, store: &Store, now: Time) -> [Vec<i64>; 2] {
        let arrivals = |from, limit| inbox::arrivals(store, from, limit);
        let timers = |from, limit| cursor::timers(store, from, limit);
        // Changed only once every read has succeeded.
        let (mut inbox_reader, mut timer_reader) = (self.inbox.clone(), self.timers.clone());
        let (mut present, mut behind) = (Vec::new(), Vec::new());
        if self.unvisited.wants_present() {
            present.extend(timer_reader.read_present(now, now, BATCH, &timers));
            present.extend(inbox_reader.read_present(NEVER, now, BATCH, &arrivals));
        }
        if self.unvisited.wants_behind() {
            behind.extend(timer_reader.read_behind(BATCH, &timers));
            behind.extend(inbox_reader.read_behind(BATCH, &arrivals));
        }
        (self.inbox, self.timers) = (inbox_reader, timer_reader);
        [present, behind].map(|found| found.into_iter().map(|position| position.id).collect())
    }

    /// Makes one batch of visits. `was_asked` says that what held an instance up may be over.
    pub fn run(&mut self, worker: &Worker, was_asked: bool, now: Time) -> Result<(), Failure> {
        let is_ready = |rest: &Rest| rest.is_over(now) || (was_asked && rest.until - now < 100 * MILLISECOND);
        let retries: Vec<i64> = self
            .put_off
            .iter()
            .filter(|(_, rest)| is_ready(rest))
            .map(|(id, _)| *id)
            .take(BATCH / 3)
            .collect();
        let (mut batch, mut behind) = (Vec::new(), Vec::new());
        let outcome = worker.transact(Durability::Local, |store| {
            let [mut present, set_aside] = self.read(store, now);
            present.extend(retries);
            self.unvisited.add(present, set_aside);
            let began = Instant::now();
            for (part, end) in
                [(LinePart::Latest, TURN / 2), (LinePart::Oldest, TURN), (LinePart::Behind, TURN)]
            {
                let end = end.max(began.elapsed() + TURN / 4);
                while batch.len() < 4 * BATCH
                    && let Some(number) = self.unvisited.pop(part)
                {
                    if !batch.contains(&number) {
                        batch.push(number);
                        if advance(store, number)? == InboxProgress::Behind {
                            behind.push(number);
                        }
                    }
                    if began.elapsed() >= end {
                        break;
                    }
                }
            }
            if !batch.is_empty() {
                fault::point("dispatcher.commit");
            }
            Ok(())
        });
        let mut troubled = Vec::new();
        if let Err(failure) = outcome {
            if batch.is_empty() {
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
