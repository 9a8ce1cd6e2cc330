//! The dispatcher's part: reading notices, and admitting as many instances as the limits allow.

use std::collections::HashMap;

use outlast_engine::Micros;
use outlast_roster::{EARLIEST, MILLISECOND, NEVER, QueuePosition, Time};

use super::line::{self, LineEntry, LinePlace, Standing};
use super::rate::Window;
use crate::pg::lock::{self, LockWait};
use crate::pg::table::Scan;
use crate::pg::{Timestamp, ToDatum, process};
use crate::store::{Store, cursor, inbox, instance};

const NOTICES: usize = 256;
/// Each admitted instance is locked until the commit, and the lock table is shared.
const ADMISSIONS: usize = 48;
/// Parking takes no lock, so a turn can do more of it.
const MOVES: usize = 512;
/// How long a flood of notices may hold admissions up.
const SORTING: Time = 1000 * MILLISECOND;
const BUSY_PAUSE: Time = 20 * MILLISECOND;

/// What a dispatcher remembers between turns, so that it needn't pass the dead rows that an old snapshot keeps.
/// It is true only while every turn commits: after a failure, start with a new one.
pub struct Admitter {
    /// How far the notices have been read.
    read: QueuePosition,
    behind_since: Option<Time>,
    queues: HashMap<String, Memo>,
}

struct Memo {
    /// No ready instance stands before this.
    floor: LinePlace,
    /// How many instances are admitted, if they have been counted.
    admitted: Option<usize>,
    /// When it may be able to admit one.
    due: Time,
}

impl Admitter {
    pub fn start(store: &Store) -> Self {
        let mut admitter = Self { read: QueuePosition::FIRST, behind_since: None, queues: HashMap::new() };
        line::reopen_changed(store);
        for queue in line::queues(store) {
            admitter.memo(&queue);
        }
        admitter
    }

    /// Also marks the queue as one to look at.
    fn memo(&mut self, queue: &str) -> &mut Memo {
        let fresh = || Memo { floor: LinePlace::new(), admitted: None, due: EARLIEST };
        let memo = self.queues.entry(queue.to_owned()).or_insert_with(fresh);
        memo.due = EARLIEST;
        memo
    }

    /// `announced` is the earliest notice committed since the last turn. Returns when the next is due.
    pub fn turn(&mut self, store: &Store, announced: Time, now: Time) -> Time {
        self.read = self.read.min(QueuePosition::at(announced));
        let next_notice = self.read_notices(store, now);
        // All that has arrived takes its place first, or a burst's priorities would count for nothing.
        self.behind_since = (next_notice <= now).then(|| self.behind_since.unwrap_or(now));
        if self.behind_since.is_some_and(|since| (0..SORTING).contains(&(now - since))) {
            return now;
        }
        let mut due: Vec<(Time, String)> = (self.queues.iter().filter(|(_, memo)| memo.due <= now))
            .map(|(name, memo)| (memo.due, name.clone()))
            .collect();
        due.sort_unstable();
        let mut budget = ADMISSIONS;
        for (_, queue) in due {
            if budget > 0 {
                let due = self.admit(store, &queue, &mut budget);
                self.memo(&queue).due = due;
            }
        }
        self.queues.values().map(|memo| memo.due.max(now)).fold(next_notice, Time::min)
    }

    fn read_notices(&mut self, store: &Store, now: Time) -> Time {
        let table = store.table(c"queue_notice");
        let found = super::notices(store).read(self.read, NOTICES);
        for position in &found {
            if position.at > now {
                self.read = *position;
                return position.at;
            }
            let key: [&dyn ToDatum; 3] = [&store.stamp(), &Timestamp(position.at), &position.id];
            table.delete_all(Scan::on(c"queue_notice_due", &key));
            self.review(store, position.id);
            self.read = position.next();
        }
        if found.len() == NOTICES { now } else { NEVER }
    }

    /// Brings an instance's entry into line with its cursor, whatever the notice was about.
    fn review(&mut self, store: &Store, number: i64) {
        let cursor = cursor::find(store, number, false).map(|found| found.cursor);
        if cursor.as_ref().is_some_and(|cursor| !cursor.is_queued()) {
            return;
        }
        let old = line::find(store, number);
        if let Some(old) = &old {
            old.remove(store);
            let memo = self.memo(&old.queue);
            if matches!(old.standing, Standing::Admitted(_)) {
                memo.admitted = memo.admitted.map(|count| count.saturating_sub(1));
            }
            self.unpark(store, old);
        }
        let (Some(cursor), Some((placement, since))) = (cursor, instance::placement(store, number)) else {
            return;
        };
        if since > process::now() {
            return super::notify(store, number, Some(since));
        }
        let place = line::place(placement.priority, since, number);
        let mut entry = LineEntry::new(number, placement);
        match cursor.paused {
            true => entry.save(store, Standing::Paused),
            false => self.enter(store, &mut entry, place),
        }
    }

    fn enter(&mut self, store: &Store, entry: &mut LineEntry, place: LinePlace) {
        let memo = self.memo(&entry.queue);
        if place < memo.floor {
            memo.floor.clone_from(&place);
        }
        entry.save(store, Standing::Ready(place));
    }

    /// Puts the next of this entry's partition back in line, where it is parked again if there is no room.
    fn unpark(&mut self, store: &Store, beside: &LineEntry) {
        let next = beside.partition.as_ref().and_then(|key| line::first_parked(store, &beside.queue, key));
        if let Some(mut next) = next
            && let Standing::Parked(place) = next.standing.clone()
        {
            self.enter(store, &mut next, place);
        }
    }

    /// Returns when to try again, if nothing else happens to the queue.
    fn admit(&mut self, store: &Store, queue: &str, budget: &mut usize) -> Time {
        let limits = super::limits(store, queue);
        if limits.is_paused {
            return NEVER;
        }
        let mut window = limits.rate.map(|rate| Window::open(store, queue, rate));
        for _ in 0..MOVES {
            let (memo, now) = (self.memo(queue), process::now());
            if let Some(limit) = limits.concurrency
                && *memo.admitted.get_or_insert_with(|| line::admitted(store, queue, None, usize::MAX))
                    >= limit
            {
                return NEVER;
            }
            let Some(mut head) = line::head(store, queue, &memo.floor) else { return NEVER };
            let Standing::Ready(place) = head.standing.clone() else { return NEVER };
            memo.floor.clone_from(&place);
            let room = limits.partition_concurrency.zip(head.partition.as_deref());
            let room = room.map(|(limit, key)| limit - line::admitted(store, queue, Some(key), limit));
            if room == Some(0) {
                head.save(store, Standing::Parked(place));
                continue;
            }
            if let Some(until) = window.as_ref().and_then(|window| window.closed_until(now)) {
                return until;
            }
            if *budget == 0 {
                break;
            }
            *budget -= 1;
            let is_admitted = start(store, head.instance, now);
            if is_admitted {
                head.save(store, Standing::Admitted(now));
                memo.admitted = memo.admitted.map(|count| count + 1);
                window.iter_mut().for_each(|window| window.record(now));
            } else {
                // It steps aside, and its notice says whether it comes back.
                head.save(store, Standing::Paused);
                super::notify(store, head.instance, Some(now + BUSY_PAUSE));
            }
            if !is_admitted || room != Some(1) {
                self.unpark(store, &head);
            }
        }
        // Behind the queues that this turn had no budget for.
        process::now()
    }
}

/// False if the instance is locked, paused or no longer waiting, or if its inbox says that it soon will be.
fn start(store: &Store, number: i64, now: Micros) -> bool {
    let found =
        lock::own_number(store.anchor(), number, LockWait::No).then(|| cursor::find(store, number, true));
    let Some(mut found) = found.flatten().filter(|found| found.cursor.is_queued() && !found.cursor.paused)
    else {
        return false;
    };
    let pending = inbox::pending(store, number);
    if pending.pause || pending.cancel {
        return false;
    }
    found.cursor.start_at = Some(now);
    found.cursor.schedule_start(false, now);
    found.cursor.write(store, Some(found.row), now);
    found.cursor.announce(true);
    true
}
