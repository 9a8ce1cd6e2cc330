//! Sharing the slots between servers.
//!
//! A lane is the requests for one host and port, or for one endpoint. The requests themselves stay in
//! their queues: a lane only remembers where in each queue its unread ones begin.

use std::collections::HashMap;
use std::rc::Rc;

use crate::Micros;

/// While this many lanes have work, no more are looked for.
const MAX_LANES: usize = 4096;
/// A lane may hold this many slots for each that stays free, so there is room for a newcomer.
const GREED: usize = 4;
/// How much unused time a rate-limited lane may make up for, since timers fire late.
const CATCH_UP: Micros = 5_000;
pub const QUEUES: usize = 2;
/// What the requests in flight may weigh together.
const BYTE_BUDGET: usize = 16 << 20;
/// A request this small is not weighed: the number of slots bounds what such requests hold.
const SMALL: usize = 16 << 10;

/// A place in a queue, which is read in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub due: Micros,
    pub id: i64,
}

impl Position {
    pub fn first_at(due: Micros) -> Self {
        Self { due, id: i64::MIN }
    }

    pub fn next(self) -> Self {
        self.id.checked_add(1).map_or(Self::first_at(self.due.saturating_add(1)), |id| Self { id, ..self })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub concurrency: Option<usize>,
    /// The time from one attempt's start to the next's.
    pub spacing: Option<Micros>,
}

#[derive(Default)]
struct Lane {
    unread: [Option<Position>; QUEUES],
    in_flight: usize,
    bytes: usize,
    /// Its next request is too large to load until another finishes.
    stalled: bool,
    limits: Limits,
    not_before: Micros,
    last_served: u64,
}

impl Lane {
    fn has_work(&self) -> bool {
        self.unread.iter().any(Option::is_some)
    }

    /// How many it may start as far as slots go, whatever the time.
    fn room(&self, free: usize) -> usize {
        let fair = (GREED * (free + 1)).saturating_sub(self.in_flight) / (GREED + 1);
        let own = self.limits.concurrency.map_or(free, |limit| limit.saturating_sub(self.in_flight));
        if self.stalled { 0 } else { fair.min(own).min(free) }
    }

    fn allowance(&self, free: usize, now: Micros) -> usize {
        if now < self.not_before {
            return 0;
        }
        let paced = self.limits.spacing.map(|spacing| 1 + (now - self.paced_from(now)) / spacing);
        self.room(free).min(paced.map_or(usize::MAX, |count| count as usize))
    }

    fn paced_from(&self, now: Micros) -> Micros {
        if now - self.not_before <= CATCH_UP { self.not_before } else { now }
    }
}

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<Rc<str>, Lane>,
    in_flight: usize,
    bytes: usize,
    turns: u64,
}

impl Lanes {
    pub fn is_full(&self) -> bool {
        self.lanes.len() >= MAX_LANES
            && self.lanes.values().filter(|lane| lane.has_work()).count() >= MAX_LANES
    }

    fn lane(&mut self, name: &str) -> &mut Lane {
        if !self.lanes.contains_key(name) {
            self.lanes.insert(name.into(), Lane::default());
        }
        self.lanes.get_mut(name).expect("just inserted")
    }

    /// Notes a request that is due.
    pub fn found(&mut self, name: &str, queue: usize, at: Position) {
        let unread = &mut self.lane(name).unread[queue];
        *unread = Some(unread.map_or(at, |from| from.min(at)));
    }

    /// The queues that hold unread requests of this lane, and from where: the longest waiting first.
    pub fn unread(&self, name: &str) -> Vec<(usize, Position)> {
        let places = self.lanes.get(name).into_iter().flat_map(|lane| lane.unread.into_iter().enumerate());
        let mut places: Vec<_> = places.filter_map(|(queue, from)| Some((queue, from?))).collect();
        places.sort_by_key(|&(_, from)| from);
        places
    }

    /// Notes how far a queue was read; `None` if to the end of what is due.
    pub fn read_to(&mut self, name: &str, queue: usize, rest: Option<Position>) {
        self.lane(name).unread[queue] = rest;
    }

    pub fn set_limits(&mut self, name: &str, limits: Limits) {
        self.lane(name).limits = limits;
    }

    pub fn pause(&mut self, name: &str, until: Micros) {
        let lane = self.lane(name);
        lane.not_before = lane.not_before.max(until);
    }

    /// Forgets every limit, and every pause that lasts beyond `horizon`, so that they are read afresh.
    pub fn forget_limits(&mut self, horizon: Micros) {
        for lane in self.lanes.values_mut() {
            lane.limits = Limits::default();
            if lane.not_before > horizon {
                lane.not_before = 0;
            }
        }
    }

    /// The lanes that may start something now, neediest first. Idle lanes are forgotten.
    pub fn ready(&mut self, slots: usize, now: Micros) -> Vec<Rc<str>> {
        self.lanes.retain(|_, lane| lane.has_work() || lane.in_flight > 0 || lane.not_before > now);
        let free = slots.saturating_sub(self.in_flight);
        let mut ready: Vec<_> =
            self.lanes.iter().filter(|(_, lane)| lane.has_work() && lane.allowance(free, now) > 0).collect();
        ready.sort_by_key(|(_, lane)| (lane.in_flight, lane.last_served, lane.unread.iter().flatten().min()));
        ready.into_iter().take(free).map(|(name, _)| Rc::clone(name)).collect()
    }

    /// How many requests a lane may start now, if it and the lanes still to be served number `rivals`.
    pub fn allowance(&self, name: &str, slots: usize, rivals: usize, now: Micros) -> usize {
        let free = slots.saturating_sub(self.in_flight);
        self.lanes.get(name).map_or(0, |lane| lane.allowance(free, now).min(free.div_ceil(rivals.max(1))))
    }

    /// Takes a slot for a request of this size, unless it must wait for memory. A lane gets no more bytes
    /// than it leaves, except for its first request, which may be of any size.
    #[must_use]
    pub fn start(&mut self, name: &str, bytes: usize, now: Micros) -> bool {
        let (weight, left, turn) = (weight(bytes), BYTE_BUDGET.saturating_sub(self.bytes), self.turns + 1);
        let lane = self.lane(name);
        lane.stalled = weight > 0 && lane.bytes + weight > left && (lane.bytes > 0 || left == 0);
        if lane.stalled {
            return false;
        }
        (lane.in_flight, lane.bytes, lane.last_served) = (lane.in_flight + 1, lane.bytes + weight, turn);
        if let Some(spacing) = lane.limits.spacing {
            lane.not_before = lane.paced_from(now) + spacing;
        }
        (self.in_flight, self.bytes, self.turns) = (self.in_flight + 1, self.bytes + weight, turn);
        true
    }

    /// The request just started will not be sent, so it doesn't count towards the lane's rate.
    pub fn uncount(&mut self, name: &str) {
        let lane = self.lane(name);
        lane.not_before -= lane.limits.spacing.unwrap_or(0);
    }

    /// Gives back what `start` took.
    pub fn finish(&mut self, name: &str, bytes: usize) {
        let weight = weight(bytes);
        let lane = self.lane(name);
        (lane.in_flight, lane.bytes) = (lane.in_flight - 1, lane.bytes - weight);
        (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - weight);
        if weight > 0 {
            self.lanes.values_mut().for_each(|lane| lane.stalled = false);
        }
    }

    /// The first instant at which a lane could start something without another request finishing.
    pub fn next_ready(&self, slots: usize) -> Option<Micros> {
        let free = slots.saturating_sub(self.in_flight);
        self.lanes
            .values()
            .filter(|lane| lane.has_work() && lane.room(free) > 0)
            .map(|lane| lane.not_before)
            .min()
    }
}

/// No request counts for more than half the budget, or one to a silent host would hold up every other host's.
fn weight(bytes: usize) -> usize {
    if bytes > SMALL { bytes.min(BYTE_BUDGET / 2) } else { 0 }
}
