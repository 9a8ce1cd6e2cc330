//! The dispatcher's turns at instances: messages, timers, and steps that no executor can run.

use std::collections::BTreeMap;

use outlast_engine::Failure;
use outlast_roster::{DAWN, Duty, Job, LaneKey, MILLISECOND, NEVER, Position, Reason, Time};

use super::Worker;
use super::agenda::Backoff;
use crate::fault;
use crate::pg::lock::Wait;
use crate::pg::xact::Durability;
use crate::pg::{catalog, process, shmem};
use crate::store::run::{self, Handoff, Locked, Progress, Run};
use crate::store::{Store, cursor, inbox, launch};

/// Each instance in a batch is locked until it commits, and the lock table is shared.
const BATCH: usize = 48;
/// Beyond this many, instances that were put off are forgotten, and found again by a survey.
const MAX_PUT_OFF: usize = 10_000;

pub struct Turns {
    /// How far the inbox and the timers have been read.
    inbox: Position,
    timers: Position,
    put_off: BTreeMap<i64, Backoff>,
}

impl Turns {
    pub fn new() -> Self {
        Self { inbox: Position::END, timers: Position::END, put_off: BTreeMap::new() }
    }

    pub fn lower(&mut self, inbox: Time, timers: Time) {
        self.inbox = self.inbox.min(Position::at(inbox));
        self.timers = self.timers.min(Position::at(timers));
    }

    pub fn next_due(&self) -> Time {
        let inbox = if self.inbox == Position::END { NEVER } else { DAWN };
        inbox.min(self.timers.at).min(self.next_retry())
    }

    fn next_retry(&self) -> Time {
        self.put_off.values().map(|backoff| backoff.until).min().unwrap_or(NEVER)
    }

    /// What a successor needs to know.
    pub fn leftovers(&self) -> [(Duty, Time); 3] {
        [(Duty::Inbox, self.inbox.at), (Duty::Timers, self.timers.at), (Duty::Survey, self.next_retry())]
    }

    /// Takes one batch of turns. `prodded` says that what held an instance up may be over.
    pub fn run(&mut self, worker: &Worker, prodded: bool, now: Time) -> Result<(), Failure> {
        let is_ready =
            |backoff: &Backoff| backoff.is_over(now) || (prodded && backoff.until - now < 100 * MILLISECOND);
        let mut batch: Vec<i64> = self
            .put_off
            .iter()
            .filter(|(_, backoff)| is_ready(backoff))
            .map(|(id, _)| *id)
            .take(BATCH / 3)
            .collect();
        let (mut inbox, mut timers, mut behind) = (self.inbox, self.timers, Vec::new());
        let mut has_read = false;
        let outcome = worker.transact(Durability::Local, |store| {
            if inbox != Position::END {
                let arrivals = inbox::arrivals(store, inbox, BATCH);
                inbox = arrivals
                    .last()
                    .filter(|_| arrivals.len() == BATCH)
                    .map_or(Position::END, |last| last.next());
                batch.extend(arrivals.iter().map(|position| position.id));
            }
            if timers.at <= now {
                let found = cursor::timers(store, timers, BATCH);
                let due = found.partition_point(|position| position.at <= now);
                let beyond =
                    found.last().filter(|_| found.len() == BATCH).map_or(Position::END, |last| last.next());
                timers = found.get(due).copied().unwrap_or(beyond);
                batch.extend(found[..due].iter().map(|position| position.id));
            }
            batch.sort_unstable();
            batch.dedup();
            has_read = true;
            for number in &batch {
                if advance(store, *number)? == Progress::Behind {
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
                    Ok(Progress::Current) => {}
                    Ok(Progress::Behind) => behind.push(*number),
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
                    roster.announce(worker.job.home(), Duty::Survey, now + 30_000 * MILLISECOND)
                });
            }
        }
        Ok(())
    }
}

fn advance(store: &Store, number: i64) -> Result<Progress, Failure> {
    match Run::lock(store, number, Wait::No)? {
        Locked::Busy => Ok(Progress::Behind),
        Locked::Absent => {
            run::discard_messages(store, number);
            Ok(Progress::Current)
        }
        Locked::Running(mut run) => {
            let mut progress = run.catch_up()?;
            // A long inbox is read in turns, and these come straight after one another.
            if progress == Progress::Behind && run.has_read_messages() {
                inbox::post(store, number, &outlast_engine::Event::Tick);
                progress = Progress::Current;
            }
            run.save(Handoff::Offer);
            Ok(progress)
        }
    }
}

/// Fails a batch of the steps whose role can't connect. Returns whether there may be more.
pub fn refuse(worker: &Worker) -> Result<bool, Failure> {
    let refused = |lane: &&outlast_roster::Lane| {
        lane.key.home == worker.job.home() && lane.block.reason == Some(Reason::Refused)
    };
    let lanes: Vec<LaneKey> =
        shmem::roster(|roster| roster.lanes.iter().filter(refused).map(|lane| lane.key).collect());
    let mut more = false;
    for lane in lanes {
        let found = worker.transact(Durability::Local, |store| {
            catalog::refresh();
            let Err(failure) = launch::admit(lane.role, lane.target) else { return Ok(None) };
            let ready = cursor::ready(store, lane, Position::FIRST, BATCH);
            for position in &ready {
                if let Locked::Running(mut run) = Run::lock(store, position.id, Wait::No)? {
                    if run.catch_up()? == Progress::Current {
                        run.state
                            .sql_tasks()
                            .into_iter()
                            .for_each(|task| run.fail_task(task, failure.clone()));
                    }
                    run.save(Handoff::Requeue);
                }
            }
            Ok(Some(ready.len()))
        })?;
        more |= found.is_some_and(|count| count > 0);
        if found.is_none_or(|count| count == 0) {
            let now = process::now();
            process::wake(shmem::roster(|roster| {
                roster.unblock(Job::Executor(lane));
                if found.is_some() {
                    roster.empty_lane(lane);
                    // Work that was committed since the look is found by this.
                    let _ = roster.announce(lane.home, Duty::Survey, now);
                }
                roster.launcher
            }));
        }
    }
    Ok(more)
}
