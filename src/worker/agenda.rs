//! What a dispatcher has yet to do, and when.

use outlast_roster::{Duty, MILLISECOND, NEVER, Oid, Roster, SECOND, Time};

const DUTIES: usize = Duty::ALL.len();

pub struct Agenda {
    due: [Time; DUTIES],
    /// A duty that failed rests until then.
    rests: [Backoff; DUTIES],
}

#[derive(Clone, Copy, Default)]
pub struct Backoff {
    pub until: Time,
    pause: Time,
}

impl Backoff {
    /// Doubles the pause, from `least` up to five seconds.
    pub fn extend(&mut self, least: Time, now: Time) {
        self.pause = (self.pause * 2).clamp(least, 5 * SECOND);
        self.until = now + self.pause;
    }

    pub fn is_over(&self, now: Time) -> bool {
        // The second half is for a clock that was set back.
        now >= self.until || self.until - now > self.pause
    }
}

impl Agenda {
    pub fn new() -> Self {
        Self { due: [NEVER; DUTIES], rests: [Backoff::default(); DUTIES] }
    }

    pub fn merge(&mut self, announced: [Time; DUTIES]) {
        self.due.iter_mut().zip(announced).for_each(|(due, at)| *due = at.min(*due));
    }

    pub fn add(&mut self, duty: Duty, at: Time) {
        self.due[duty as usize] = at.min(self.due[duty as usize]);
    }

    /// Removes the duty's entry, whether or not its time has come.
    pub fn take(&mut self, duty: Duty) -> Time {
        std::mem::replace(&mut self.due[duty as usize], NEVER)
    }

    pub fn is_due(&self, duty: Duty, now: Time) -> bool {
        self.due[duty as usize] <= now && self.is_rested(duty, now)
    }

    pub fn is_rested(&self, duty: Duty, now: Time) -> bool {
        self.rests[duty as usize].is_over(now)
    }

    pub fn rest_end(&self, duty: Duty) -> Time {
        self.rests[duty as usize].until
    }

    pub fn succeeded(&mut self, duty: Duty) {
        self.rests[duty as usize] = Backoff::default();
    }

    pub fn failed(&mut self, duty: Duty, now: Time) {
        self.rests[duty as usize].extend(50 * MILLISECOND, now);
    }

    pub fn next(&self) -> Time {
        // Deleted requests are looked for in a turn at sending, and so not while that rests.
        let rest_end = |duty| self.rest_end(if duty == Duty::HttpCheck { Duty::Http } else { duty });
        Duty::ALL.into_iter().map(|duty| self.due[duty as usize].max(rest_end(duty))).fold(NEVER, Time::min)
    }

    /// Leaves it all to the next dispatcher.
    pub fn hand_over(&self, roster: &mut Roster, database: Oid) {
        for duty in Duty::ALL {
            let (due, rest) = (self.due[duty as usize], self.rests[duty as usize].until);
            // Some entries are places in an index, so a rest can't be passed on by moving them.
            let _ = match due {
                NEVER => None,
                _ if rest > due.max(0) => roster.announce(database, Duty::Survey, rest),
                _ => roster.announce(database, duty, due),
            };
        }
    }
}
