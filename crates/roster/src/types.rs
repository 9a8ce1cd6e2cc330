//! The roster's entries.

use crate::{plain_enum, plain_struct};

pub type Oid = u32;
/// Microseconds since the Unix epoch.
pub type Time = i64;

/// The role that dispatchers connect as.
pub const BOOTSTRAP_SUPERUSER: Oid = 10;

pub const NEVER: Time = i64::MAX;
/// Earlier than any row.
pub const DAWN: Time = i64::MIN;
pub const MILLISECOND: Time = 1000;
pub const SECOND: Time = 1000 * MILLISECOND;

plain_struct! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Process {
        pub pid: u32,
        /// Its place in PostgreSQL's process array, where its latch is.
        pub number: u32,
    }

    /// Names one use of one slot. A worker that starts late finds its ticket gone, and leaves.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Ticket {
        pub index: u8,
        pub generation: u64,
    }

    /// A place in a queue's index.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Position {
        pub at: Time,
        pub id: i64,
    }

    /// The SQL steps of one role, stored in database `home`, that run in database `target`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct LaneKey {
        pub home: Oid,
        pub target: Oid,
        pub role: Oid,
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Lane {
        pub key: LaneKey,
        /// No unserved instance lies before this. Scans start here, so they never wade through dead rows,
        /// and a late commit lowers it, so they miss nothing.
        pub from: Position,
        /// When to start again from the beginning, for the sake of an instance that was put off.
        pub rewind_at: Time,
        pub block: Block,
        /// Its place in the line for slots: a serial from when it last got work or a worker.
        pub turn: u64,
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Database {
        pub oid: Oid,
        /// For each [`Duty`], the earliest time that the dispatcher has yet to look at.
        pub due: [Time; Duty::ALL.len()],
        pub block: Block,
        /// As for a lane. Both stand in one line.
        pub turn: u64,
        /// When an executor of this database last died in a step.
        pub unclean_at: Time,
        /// When its dispatcher was last refused leave to wait for responses.
        pub wanted_to_linger_at: Time,
        pub lingered_at: Time,
    }

    /// Why no worker is started for now.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Block {
        pub reason: Option<Reason>,
        pub until: Time,
        /// How often in a row, for back-off and for logging only the first.
        pub count: u32,
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Slot {
        pub ticket: Ticket,
        pub job: Job,
        pub phase: Phase,
        pub process: Option<Process>,
        pub started_at: Time,
        pub leave: Leave,
        /// The installation that the worker is ready to serve. There is no readiness without it.
        pub epoch: Option<Oid>,
        /// Set while a dispatcher has requests in flight and so can't leave at short notice.
        pub lingering_since: Option<Time>,
        /// The lowest position announced in the lane since this executor began its scan.
        pub floor: Position,
        /// The instance that this executor took from its lane, and must give back unless it sees it through.
        pub visit: Option<Position>,
        /// The running step and, during its commit, the next.
        pub claims: [Option<Claim>; 2],
    }

    /// One step, of one instance, of one installation.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Step {
        pub database: Oid,
        pub epoch: Oid,
        pub instance: i64,
        pub task: u64,
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Claim {
        pub step: Step,
        /// The step was running at several crashes. Only one such runs at a time.
        pub suspect: bool,
    }

    /// Keeps workers out of a database until a backend's transaction ends.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Hold {
        pub database: Oid,
        pub pid: u32,
    }
}

plain_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Job {
        Dispatcher(Oid),
        Executor(LaneKey),
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Phase {
        #[default]
        Starting,
        /// Looking for work, or woken to do so.
        Seeking,
        Busy,
        Idle,
        /// Done with its work, but its process still takes up a slot.
        Retired,
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Leave {
        #[default]
        No,
        /// After the current step.
        Soon,
        /// At once, as ordered at this time.
        Evicted(Time),
    }

    /// What a dispatcher does.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Duty {
        /// Forget every watermark and find the work in the tables.
        Survey,
        Inbox,
        Timers,
        Http,
        /// Requests were deleted, perhaps while in flight.
        HttpCheck,
        Queues,
        Schedules,
        Retention,
        Errands,
        /// Fail the steps of roles that can't connect.
        Refusals,
        /// A role was renamed, and rows carry its name for the sake of restores.
        Renames,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Reason {
        Disabled,
        ReadOnly,
        /// The database accepts no connections.
        Unreachable,
        /// The role may not connect.
        Refused,
        /// Workers keep dying or meeting errors.
        Failing,
    }
}

impl Duty {
    pub const ALL: [Duty; 11] = [
        Duty::Survey,
        Duty::Inbox,
        Duty::Timers,
        Duty::Http,
        Duty::HttpCheck,
        Duty::Queues,
        Duty::Schedules,
        Duty::Retention,
        Duty::Errands,
        Duty::Refusals,
        Duty::Renames,
    ];
}

impl Default for Job {
    fn default() -> Self {
        Job::Dispatcher(0)
    }
}

impl Job {
    /// The database whose tables hold the work.
    pub fn home(self) -> Oid {
        match self {
            Job::Dispatcher(database) => database,
            Job::Executor(lane) => lane.home,
        }
    }

    /// The role that the worker connects as.
    pub fn role(self) -> Oid {
        match self {
            Job::Dispatcher(_) => BOOTSTRAP_SUPERUSER,
            Job::Executor(lane) => lane.role,
        }
    }

    /// The database that the worker connects to.
    pub fn target(self) -> Oid {
        match self {
            Job::Dispatcher(database) => database,
            Job::Executor(lane) => lane.target,
        }
    }
}

impl Position {
    pub const FIRST: Position = Position::at(DAWN);
    pub const END: Position = Position::at(NEVER);

    /// Before every row of this time.
    pub const fn at(at: Time) -> Self {
        Self { at, id: 0 }
    }

    pub fn next(self) -> Self {
        Self { id: self.id + 1, ..self }
    }
}

impl Step {
    /// What an interrupt names, so that it can't hit the executor's next step. Never 0 or `u64::MAX`.
    pub fn token(self) -> u64 {
        ((((self.instance as u64) << 32) ^ self.task) << 2) | 1
    }
}

impl Block {
    pub fn holds(&self, now: Time) -> bool {
        // No block lasts longer than the longest back-off, even when the clock is set back.
        self.reason.is_some() && now < self.until && self.until - now <= Self::LONGEST
    }

    const LONGEST: Time = 30 * SECOND;

    /// Returns whether this is the first time in a row.
    pub(crate) fn set(&mut self, reason: Reason, now: Time) -> bool {
        let first = self.reason != Some(reason);
        self.count = if first { 1 } else { self.count.saturating_add(1) };
        self.reason = Some(reason);
        self.until = now
            + match reason {
                Reason::Failing => ((25 * MILLISECOND) << self.count.min(8)).min(5 * SECOND),
                // A change of settings or of the database lifts these. The time limit is a safety net.
                _ => Self::LONGEST,
            };
        first
    }
}

impl Database {
    /// When it next needs a dispatcher.
    pub fn next_due(&self) -> Time {
        // The inbox's entry is a place in an index. Its messages are due at once, whatever the clock says.
        let inbox = if self.due[Duty::Inbox as usize] == NEVER { NEVER } else { DAWN };
        self.due.iter().copied().fold(inbox, Time::min)
    }
}

impl Lane {
    pub fn has_work(&self) -> bool {
        self.from != Position::END
    }
}

plain_struct! {
    /// Every worker meets a full disk, at file after file, and a log line for each would fill it further.
    #[derive(Clone, Copy, Default)]
    pub struct FullDisk {
        met_at: Time,
        logged_at: Time,
    }
}

impl FullDisk {
    const LOG_PERIOD: Time = 60 * SECOND;
    /// Longer than any pause before a worker tries again.
    const MEMORY: Time = 10 * SECOND;

    /// Returns whether it is time to log it.
    pub fn meet(&mut self, now: Time) -> bool {
        self.met_at = now;
        let is_due = !(-Self::LOG_PERIOD..Self::LOG_PERIOD).contains(&(now - self.logged_at));
        if is_due {
            self.logged_at = now;
        }
        is_due
    }

    pub fn is_recent(&self, now: Time) -> bool {
        (-Self::MEMORY..Self::MEMORY).contains(&(now - self.met_at))
    }
}
