//! A simulated cluster. Its processes call the roster as the real ones do, one locked section at a time,
//! in a seeded order. A sleeping process runs only once its latch is set, so a lost wake-up is a hang.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use outlast_roster::*;

const LAUNCHER: Process = Process { pid: 1, number: 1 };
const LOOKAHEAD: usize = 3;
/// The time that one action takes.
const TICK: Time = MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Steps(u64),
    /// Short steps without end.
    Endless,
    /// One step that never returns.
    Hanging,
    /// Always fails through no fault of its own, and is put off.
    Troubled,
}

enum State {
    Starting,
    Looking,
    Scanning(Position),
    Scanned(Vec<Position>),
    Visiting(Position),
    Running(Position),
    /// A dispatcher, with the earliest timer that it has heard of.
    Dispatching(Time),
}

struct Worker {
    ticket: Ticket,
    job: Job,
    state: State,
    sleeps_until: Time,
}

/// What a commit has yet to tell the roster.
enum Notice {
    Offer(LaneKey, Position),
    Timer(Oid, Time),
}

pub struct World {
    pub rng: fastrand::Rng,
    pub now: Time,
    pub instances: HashMap<LaneKey, BTreeMap<Position, Work>>,
    pub timers: BTreeSet<(Oid, Time)>,
    /// Databases in which a timer is always due.
    pub restless: BTreeSet<Oid>,
    roster: Box<Roster>,
    limits: Limits,
    workers: Vec<Worker>,
    exited: Vec<Ticket>,
    notices: Vec<Notice>,
    launcher_sleeps_until: Time,
    last_id: i64,
}

fn process(ticket: Ticket) -> Process {
    Process { pid: ticket.generation as u32 + 100, number: ticket.index.into() }
}

impl World {
    pub fn new(seed: u64, limits: Limits) -> Self {
        let mut roster = Box::<Roster>::default();
        roster.launcher = Some(LAUNCHER);
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: 1000 * SECOND,
            instances: HashMap::new(),
            timers: BTreeSet::new(),
            restless: BTreeSet::new(),
            roster,
            limits,
            workers: Vec::new(),
            exited: Vec::new(),
            notices: Vec::new(),
            launcher_sleeps_until: DAWN,
            last_id: 0,
        }
    }

    /// Commits an instance whose transaction began `age` ago.
    pub fn submit(&mut self, key: LaneKey, work: Work, age: Time) {
        self.last_id += 1;
        let position = Position { at: self.now - age, id: self.last_id };
        self.instances.entry(key).or_default().insert(position, work);
        self.notices.push(Notice::Offer(key, position));
    }

    pub fn set_timer(&mut self, database: Oid, after: Time) {
        self.timers.insert((database, self.now + after));
        self.notices.push(Notice::Timer(database, self.now + after));
    }

    pub fn count(&self, wanted: impl Fn(Work) -> bool) -> usize {
        self.instances.values().flat_map(BTreeMap::values).filter(|work| wanted(**work)).count()
    }

    pub fn describe(&self) -> String {
        let Roster { slots, lanes, databases, limits, .. } = &*self.roster;
        format!(
            "{limits:?}\n{:?}\n{:?}\n{:?}\n{:?}\n{:?}",
            &slots[..],
            &lanes[..],
            &databases[..],
            self.instances,
            self.timers
        )
    }

    /// Ends a worker wherever it is, with no exit hook.
    pub fn kill(&mut self) {
        if !self.workers.is_empty() {
            let index = self.rng.usize(..self.workers.len());
            self.exit(index);
        }
    }

    pub fn hold(&mut self, database: Oid) {
        let evicted = self.roster.hold(database, 2, self.now).unwrap();
        self.wake(evicted.iter().filter_map(|slot| slot.process).chain([LAUNCHER]));
    }

    pub fn release(&mut self) {
        self.roster.release(2);
        self.wake([LAUNCHER]);
    }

    pub fn reconfigure(&mut self, role: Option<Oid>, database: Option<Oid>) {
        let woken = self.roster.reconfigure(role, database, self.now);
        self.wake(woken);
    }

    /// Lets one process do one thing. Returns false if all are asleep for good.
    pub fn act(&mut self) -> bool {
        let alarms =
            || self.workers.iter().map(|worker| worker.sleeps_until).chain([self.launcher_sleeps_until]);
        let earliest = if self.notices.is_empty() { alarms().min().unwrap() } else { DAWN };
        if earliest == NEVER {
            return false;
        }
        let now = earliest.max(self.now + TICK);
        let awake: Vec<usize> =
            alarms().enumerate().filter(|(_, at)| *at <= now).map(|(index, _)| index).collect();
        self.now = now;
        match awake.get(self.rng.usize(..awake.len() + self.notices.len().min(1))) {
            None => self.post(),
            Some(&index) if index == self.workers.len() => self.launch(),
            Some(&index) => self.work(index),
        }
        true
    }

    fn wake(&mut self, processes: impl IntoIterator<Item = Process>) {
        for woken in processes {
            match self.workers.iter_mut().find(|worker| process(worker.ticket) == woken) {
                Some(worker) => worker.sleeps_until = DAWN,
                None if woken == LAUNCHER => self.launcher_sleeps_until = DAWN,
                None => {}
            }
        }
    }

    fn post(&mut self) {
        let woken = match self.notices.swap_remove(self.rng.usize(..self.notices.len())) {
            Notice::Offer(key, position) => self.roster.offer(key, position, self.now),
            Notice::Timer(database, at) => self.roster.announce(database, Duty::Timers, at),
        };
        self.wake(woken);
    }

    fn launch(&mut self) {
        for ticket in std::mem::take(&mut self.exited) {
            self.roster.reap(ticket, self.now);
        }
        let plan = self.roster.plan(self.limits, self.now);
        assert!(plan.next > self.now, "the launcher would spin");
        self.launcher_sleeps_until = plan.next;
        self.wake(plan.wake);
        for ticket in plan.terminate {
            if let Some(index) = self.workers.iter().position(|worker| worker.ticket == ticket) {
                self.exit(index);
            }
        }
        for (ticket, job) in plan.start {
            assert!(!self.roster.is_held(job.home()), "a worker was started in a held database");
            self.workers.push(Worker { ticket, job, state: State::Starting, sleeps_until: DAWN });
        }
        assert!(self.workers.len() <= self.limits.slots as usize);
        let executors = self.roster.active().filter(|slot| matches!(slot.job, Job::Executor(_))).count();
        assert!(executors <= self.limits.executors as usize);
    }

    fn exit(&mut self, index: usize) {
        self.exited.push(self.workers.swap_remove(index).ticket);
        self.wake([LAUNCHER]);
    }

    fn work(&mut self, index: usize) {
        let Worker { ticket, job, .. } = self.workers[index];
        let state = std::mem::replace(&mut self.workers[index].state, State::Looking);
        let next = match (state, job) {
            (State::Starting, _) => self.roster.attach(ticket, process(ticket)).map(|_| {
                self.roster.publish(ticket, Some(1));
                (
                    if job == Job::Dispatcher(job.home()) {
                        State::Dispatching(NEVER)
                    } else {
                        State::Looking
                    },
                    DAWN,
                )
            }),
            _ if self.roster.is_evicted(ticket) => None,
            (State::Dispatching(known), _) => self.dispatch(ticket, job.home(), known),
            (state, Job::Executor(key)) => self.execute(ticket, key, state),
            (_, Job::Dispatcher(_)) => unreachable!(),
        };
        match next {
            Some(next) => (self.workers[index].state, self.workers[index].sleeps_until) = next,
            None => self.exit(index),
        }
    }

    /// Like `execute`, returns the next state and how long to sleep first, or `None` to exit.
    fn dispatch(&mut self, ticket: Ticket, database: Oid, known: Time) -> Option<(State, Time)> {
        let (duties, now) = (self.roster.take_duties(database), self.now);
        let mut next = known.min(duties[Duty::Timers as usize]);
        if duties[Duty::Survey as usize] != NEVER {
            next = DAWN;
            let lanes = self.instances.iter().filter(|(key, _)| key.home == database);
            let mut heads: Vec<_> =
                lanes.filter_map(|(key, lane)| Some((*key, *lane.keys().next()?))).collect();
            heads.sort_by_key(|(_, position)| *position);
            self.notices.extend(heads.into_iter().map(|(key, position)| Notice::Offer(key, position)));
        }
        if next <= now {
            self.timers.retain(|(oid, at)| *oid != database || *at > now);
            next = self.timers.iter().find(|(oid, _)| *oid == database).map_or(NEVER, |(_, at)| *at);
        }
        if self.restless.contains(&database) {
            next = now;
        }
        if self.roster.must_leave(ticket, now) {
            let _ = self.roster.announce(database, Duty::Timers, next);
            self.roster.retire(ticket, now);
            return None;
        }
        self.roster.unblock(Job::Dispatcher(database));
        let woken = self.roster.set_idle(ticket, next > now);
        self.wake(woken);
        Some((State::Dispatching(next), next))
    }

    fn execute(&mut self, ticket: Ticket, key: LaneKey, state: State) -> Option<(State, Time)> {
        let lane = self.instances.entry(key).or_default();
        let (next, woken) = match state {
            State::Scanning(from) => (
                State::Scanned(lane.range(from..).map(|(position, _)| *position).take(LOOKAHEAD).collect()),
                None,
            ),
            State::Scanned(found) => {
                let (taken, woken) = self.roster.end_scan(ticket, &found, found.len() < LOOKAHEAD);
                (taken.map_or(State::Looking, State::Visiting), woken)
            }
            State::Visiting(position) => {
                let step = Step { database: key.home, epoch: 1, instance: position.id, task: 0 };
                match self.roster.claim(ticket, lane.get(&position).map(|_| step).into_iter()).0 {
                    Some(_) => (State::Running(position), None),
                    None => (State::Looking, self.roster.end_visit(ticket, false, self.now)),
                }
            }
            State::Running(position) => return Some(self.finish_step(ticket, key, position)),
            _ => return self.look(ticket, key),
        };
        self.wake(woken);
        Some((next, DAWN))
    }

    fn look(&mut self, ticket: Ticket, key: LaneKey) -> Option<(State, Time)> {
        if self.roster.must_leave(ticket, self.now) {
            self.roster.retire(ticket, self.now);
            return None;
        }
        if let Some(from) = self.roster.begin_scan(ticket) {
            return Some((State::Scanning(from), DAWN));
        }
        self.wake(self.roster.launcher.filter(|_| self.roster.others_wait(key)));
        Some((State::Looking, NEVER))
    }

    fn finish_step(&mut self, ticket: Ticket, key: LaneKey, position: Position) -> (State, Time) {
        let lane = self.instances.get_mut(&key).unwrap();
        let rest = match *lane.get(&position).expect("two executors ran one step") {
            Work::Hanging => return (State::Running(position), NEVER),
            Work::Troubled => {
                let woken = self.roster.put_off(ticket, self.now + 100 * MILLISECOND);
                self.wake(woken);
                None
            }
            work => {
                lane.remove(&position);
                match work {
                    Work::Steps(1) => None,
                    Work::Steps(left) => Some(Work::Steps(left - 1)),
                    endless => Some(endless),
                }
            }
        };
        if let Some(work) = rest {
            self.submit(key, work, 0);
        }
        self.roster.unblock(Job::Executor(key));
        let woken = self.roster.end_visit(ticket, false, self.now);
        self.wake(woken);
        (State::Looking, DAWN)
    }
}
