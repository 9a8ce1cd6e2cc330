//! Sharing the slots between servers.
//!
//! A host queue is the requests for one host and port, or for one endpoint. The requests themselves stay in
//! their tables: a host queue only remembers where in each table its unread ones begin.

use std::collections::HashMap;
use std::rc::Rc;

use crate::Micros;

/// While this many hosts have work, no more are looked for.
const MAX_HOSTS: usize = 4096;
/// A host may hold this many slots for each that stays free, so there is room for a newcomer.
const SLOTS_PER_FREE_SLOT: usize = 4;
/// The most requests that a host starts at once. libcurl walks its connections for each request, so they should be few.
/// A quick host has answered these by the next turn, and never needs more. A slow one gains as many with each turn.
const BURST: usize = 128;
/// How much unused time a rate-limited host may make up for, since timers fire late.
const CATCH_UP: Micros = 5_000;
/// `net`'s requests are in one table, and workflows' in another.
pub const TABLES: usize = 2;
/// What the requests in flight may weigh together.
const BYTE_BUDGET: usize = 16 << 20;
/// A request this small is not weighed: the number of slots bounds what such requests hold.
const SMALL: usize = 16 << 10;

/// A place in a table, which is read in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestPosition {
    pub due: Micros,
    pub id: i64,
}

impl RequestPosition {
    pub fn first_at(due: Micros) -> Self {
        Self { due, id: i64::MIN }
    }

    pub fn next(self) -> Self {
        self.id.checked_add(1).map_or(Self::first_at(self.due.saturating_add(1)), |id| Self { id, ..self })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostLimits {
    pub concurrency: Option<usize>,
    /// The time from one attempt's start to the next's.
    pub spacing: Option<Micros>,
}

#[derive(Default)]
struct HostQueue {
    unread: [Option<RequestPosition>; TABLES],
    in_flight: usize,
    bytes: usize,
    /// Its next request is too large to load until another finishes.
    stalled: bool,
    limits: HostLimits,
    not_before: Micros,
    last_served: u64,
}

impl HostQueue {
    fn has_work(&self) -> bool {
        self.unread.iter().any(Option::is_some)
    }

    /// How many it may start as far as slots go, whatever the time.
    fn room(&self, free: usize) -> usize {
        let fair =
            (SLOTS_PER_FREE_SLOT * (free + 1)).saturating_sub(self.in_flight) / (SLOTS_PER_FREE_SLOT + 1);
        let own = self.limits.concurrency.map_or(free, |limit| limit.saturating_sub(self.in_flight));
        if self.stalled { 0 } else { fair.min(own).min(free) }
    }

    fn allowance(&self, free: usize, now: Micros) -> usize {
        if now < self.not_before {
            return 0;
        }
        let paced = self.limits.spacing.map(|spacing| 1 + (now - self.paced_from(now)) / spacing);
        self.room(free).min(BURST).min(paced.map_or(usize::MAX, |count| count as usize))
    }

    fn paced_from(&self, now: Micros) -> Micros {
        if now - self.not_before <= CATCH_UP { self.not_before } else { now }
    }
}

#[derive(Default)]
pub struct HostQueues {
    hosts: HashMap<Rc<str>, HostQueue>,
    in_flight: usize,
    bytes: usize,
    turns: u64,
}

impl HostQueues {
    pub fn is_full(&self) -> bool {
        self.hosts.len() >= MAX_HOSTS
            && self.hosts.values().filter(|host| host.has_work()).count() >= MAX_HOSTS
    }

    pub fn has_work(&self) -> bool {
        self.hosts.values().any(HostQueue::has_work)
    }

    fn host(&mut self, key: &str) -> &mut HostQueue {
        if !self.hosts.contains_key(key) {
            self.hosts.insert(key.into(), HostQueue::default());
        }
        self.hosts.get_mut(key).expect("just inserted")
    }

    /// Notes a request that is due.
    pub fn found(&mut self, key: &str, table: usize, at: RequestPosition) {
        let unread = &mut self.host(key).unread[table];
        *unread = Some(unread.map_or(at, |from| from.min(at)));
    }

    /// The tables that hold unread requests of this host, and from where: the longest waiting first.
    pub fn unread(&self, key: &str) -> Vec<(usize, RequestPosition)> {
        let places = self.hosts.get(key).into_iter().flat_map(|host| host.unread.into_iter().enumerate());
        let mut places: Vec<_> = places.filter_map(|(table, from)| Some((table, from?))).collect();
        places.sort_by_key(|&(_, from)| from);
        places
    }

    /// Notes how far a table was read; `None` if to the end of what is due.
    pub fn read_to(&mut self, key: &str, table: usize, rest: Option<RequestPosition>) {
        self.host(key).unread[table] = rest;
    }

    pub fn set_limits(&mut self, key: &str, limits: HostLimits) {
        self.host(key).limits = limits;
    }

    pub fn pause(&mut self, key: &str, until: Micros) {
        let host = self.host(key);
        host.not_before = host.not_before.max(until);
    }

    /// Forgets every limit, and every pause that lasts beyond `horizon`, so that they are read afresh.
    pub fn forget_limits(&mut self, horizon: Micros) {
        for host in self.hosts.values_mut() {
            host.limits = HostLimits::default();
            if host.not_before > horizon {
                host.not_before = 0;
            }
        }
    }

    /// The hosts that may start something now, neediest first. Idle hosts are forgotten.
    pub fn ready(&mut self, slots: usize, now: Micros) -> Vec<Rc<str>> {
        self.hosts.retain(|_, host| host.has_work() || host.in_flight > 0 || host.not_before > now);
        let free = slots.saturating_sub(self.in_flight);
        let mut ready: Vec<_> =
            self.hosts.iter().filter(|(_, host)| host.has_work() && host.allowance(free, now) > 0).collect();
        ready.sort_by_key(|(_, host)| (host.in_flight, host.last_served, host.unread.iter().flatten().min()));
        ready.into_iter().take(free).map(|(key, _)| Rc::clone(key)).collect()
    }

    /// How many requests a host may start now, if it and the hosts still to be served number `rivals`.
    pub fn allowance(&self, key: &str, slots: usize, rivals: usize, now: Micros) -> usize {
        let free = slots.saturating_sub(self.in_flight);
        self.hosts.get(key).map_or(0, |host| host.allowance(free, now).min(free.div_ceil(rivals.max(1))))
    }

    /// Takes a slot for a request of this size, unless it must wait for memory. A host gets no more bytes
    /// than it leaves, except for its first request, which may be of any size.
    #[must_use]
    pub fn start(&mut self, key: &str, bytes: usize, now: Micros) -> bool {
        let (weight, left, turn) = (weight(bytes), BYTE_BUDGET.saturating_sub(self.bytes), self.turns + 1);
        let host = self.host(key);
        host.stalled = weight > 0 && host.bytes + weight > left && (host.bytes > 0 || left == 0);
        if host.stalled {
            return false;
        }
        (host.in_flight, host.bytes, host.last_served) = (host.in_flight + 1, host.bytes + weight, turn);
        if let Some(spacing) = host.limits.spacing {
            host.not_before = host.paced_from(now) + spacing;
        }
        (self.in_flight, self.bytes, self.turns) = (self.in_flight + 1, self.bytes + weight, turn);
        true
    }

    /// The request just started will not be sent, so it doesn't count towards the host's rate.
    pub fn uncount(&mut self, key: &str) {
        let host = self.host(key);
        host.not_before -= host.limits.spacing.unwrap_or(0);
    }

    /// Gives back what `start` took.
    pub fn finish(&mut self, key: &str, bytes: usize) {
        let weight = weight(bytes);
        let host = self.host(key);
        (host.in_flight, host.bytes) = (host.in_flight - 1, host.bytes - weight);
        (self.in_flight, self.bytes) = (self.in_flight - 1, self.bytes - weight);
        if weight > 0 {
            self.hosts.values_mut().for_each(|host| host.stalled = false);
        }
    }

    /// The first instant at which a host could start something without another request finishing.
    pub fn next_ready(&self, slots: usize) -> Option<Micros> {
        let free = slots.saturating_sub(self.in_flight);
        self.hosts
            .values()
            .filter(|host| host.has_work() && host.room(free) > 0)
            .map(|host| host.not_before)
            .min()
    }
}

/// No request counts for more than half the budget, or one to a silent host would hold up every other host's.
fn weight(bytes: usize) -> usize {
    if bytes > SMALL { bytes.min(BYTE_BUDGET / 2) } else { 0 }
}
