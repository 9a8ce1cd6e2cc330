//! Time zones, whose rules the host supplies.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use chrono::{DateTime, NaiveDateTime};
use croner::errors::CronError;
use croner::{CivilDateTime, CronDateTime, Resolution, Weekday};

const DAY: i64 = 86_400;

/// Gives a zone's seconds east of UTC, at an instant in seconds since the Unix epoch.
#[derive(Clone)]
pub struct Zone(Rc<dyn Fn(i64) -> i64>);

impl Zone {
    pub fn new(offset_at: impl Fn(i64) -> i64 + 'static) -> Self {
        Self(Rc::new(offset_at))
    }

    pub fn utc() -> Self {
        Self::new(|_| 0)
    }

    pub(crate) fn at(&self, seconds: i64) -> Option<ZonedTime> {
        let wall_clock = DateTime::from_timestamp(seconds.checked_add(self.0(seconds))?, 0)?.naive_utc();
        Some(ZonedTime { seconds, wall_clock, zone: self.clone() })
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Zone")
    }
}

#[derive(Clone)]
pub(crate) struct ZonedTime {
    pub seconds: i64,
    wall_clock: NaiveDateTime,
    zone: Zone,
}

impl CronDateTime for ZonedTime {
    fn to_civil(&self) -> CivilDateTime {
        self.wall_clock.to_civil()
    }

    fn civil_weekday(&self) -> Weekday {
        self.wall_clock.civil_weekday()
    }

    /// No zone is a day from UTC, or changes twice within two days. So the offsets of a day before and a day after
    /// are the only ones that the wall clock could have.
    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let Resolution::Single(wall_clock) = self.wall_clock.resolve_civil(civil)? else {
            return Err(CronError::InvalidTime);
        };
        let as_utc = wall_clock.and_utc().timestamp();
        let candidates = [as_utc - DAY, as_utc + DAY].map(|nearby| {
            self.zone.at(as_utc - self.zone.0(nearby)).filter(|time| time.wall_clock == wall_clock)
        });
        Ok(match candidates {
            [Some(earlier), Some(later)] if earlier.seconds != later.seconds => {
                Resolution::Ambiguous(earlier, later)
            }
            [Some(time), _] | [_, Some(time)] => Resolution::Single(time),
            [None, None] => Resolution::Gap,
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.zone.at(self.seconds.checked_add(seconds)?)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.seconds.cmp(&other.seconds)
    }
}
