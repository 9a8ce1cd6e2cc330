//! Which of a schedule's ticks to start, given the next that is owed and the time.

use crate::{Failure, Micros, Zone, cron, sqlstate};

const SECOND: Micros = 1_000_000;
/// A tick that is found this late still counts as on time, so that a restart doesn't cost a nightly job.
const GRACE: Micros = 60 * SECOND;
/// A clock that goes back by more than this was wrong before. Waiting for it to catch up could take years.
pub const CLOCK_CORRECTION: Micros = 3 * 3600 * SECOND;
/// The variable that holds the time of a run's tick.
pub const TICK_VARIABLE: &str = "sys_scheduled_at";
const PERIODS: std::ops::RangeInclusive<Micros> = SECOND / 10..=366 * 86_400 * SECOND;

#[derive(Clone, Debug)]
pub enum Timing {
    Cron(Box<cron::Recurrence>),
    Every(Micros),
}

/// What becomes of ticks that passed while nothing could start them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    None,
    Last,
    All,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Due {
    pub ticks: Vec<Micros>,
    /// The tick that is owed after these.
    pub next: Option<Micros>,
}

impl CatchUp {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        match text {
            "none" => Ok(Self::None),
            "last" => Ok(Self::Last),
            "all" => Ok(Self::All),
            _ => Err(Failure::new(sqlstate::INVALID_PARAMETER_VALUE, format!("invalid catch_up \"{text}\""))
                .with_hint("Use 'none', 'last' or 'all'.")),
        }
    }
}

/// Tells cron from an interval, whose first or second word always has a letter unless it is a time of day.
pub fn is_cron(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().take(3).collect();
    let has_letter = |word: &&str| word.chars().any(char::is_alphabetic);
    match words[..] {
        [word] => !word.contains(':') && (word.starts_with('@') || !has_letter(&word)),
        _ => !words.iter().take(2).any(|word| has_letter(word) || *word == "@"),
    }
}

impl Timing {
    pub fn cron(expression: &str, zone: Zone) -> Result<Self, Failure> {
        Ok(Self::Cron(Box::new(cron::Recurrence::parse(expression, zone)?)))
    }

    pub fn every(period: Micros) -> Result<Self, Failure> {
        if !PERIODS.contains(&period) {
            return Err(Failure::new(
                sqlstate::INVALID_PARAMETER_VALUE,
                "a schedule's interval must be between 100 ms and 366 days",
            ));
        }
        Ok(Self::Every(period))
    }

    /// The tick after `instant`. An interval counts from there.
    pub fn after(&self, instant: Micros) -> Option<Micros> {
        match self {
            Self::Cron(cron) => cron.next_after(instant),
            Self::Every(period) => instant.checked_add(*period),
        }
    }

    /// At most `limit` ticks. Each follows from the one before and never from `now`, so lateness is no drift.
    pub fn due(&self, owed: Micros, now: Micros, catch_up: CatchUp, limit: usize) -> Due {
        if owed > now {
            return Due { ticks: Vec::new(), next: Some(owed) };
        }
        if catch_up == CatchUp::All {
            let all = std::iter::successors(Some(owed), |tick| self.after(*tick));
            let ticks: Vec<Micros> = all.take_while(|tick| *tick <= now).take(limit).collect();
            let next = ticks.last().map_or(Some(owed), |last| self.after(*last));
            return Due { ticks, next };
        }
        let latest = self.latest(owed, now);
        let is_wanted = catch_up == CatchUp::Last || now - latest <= GRACE;
        Due { ticks: is_wanted.then_some(latest).into_iter().collect(), next: self.after(latest) }
    }

    /// The last tick in `first..=now`, found by halving, since an outage may span millions.
    fn latest(&self, first: Micros, now: Micros) -> Micros {
        if let Self::Every(period) = self {
            return now - (now - first) % period;
        }
        let due_after = |instant| self.after(instant).filter(|tick| *tick <= now);
        let (mut found, mut none_after) = (first, now);
        while let Some(next) = due_after(found) {
            let middle = next + (none_after - next).max(0) / 2;
            match due_after(middle) {
                Some(later) => found = later,
                None => (found, none_after) = (next, middle),
            }
        }
        found
    }
}

/// An instant as an instance's key and `{sys_scheduled_at}` show it.
pub fn tick_name(tick: Micros) -> String {
    chrono::DateTime::from_timestamp_micros(tick)
        .map_or_else(|| tick.to_string(), |time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
}
