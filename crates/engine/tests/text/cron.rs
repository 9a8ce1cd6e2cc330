use chrono::DateTime;
use outlast_engine::cron::Recurrence;

use crate::assert_fails;

const MINUTE: i64 = 60_000_000;

fn instant(text: &str) -> i64 {
    DateTime::parse_from_rfc3339(&format!("{text}:00Z")).unwrap().timestamp_micros()
}

fn ticks(cron: &str, zone: &str, after: i64) -> impl Iterator<Item = i64> {
    let schedule = Recurrence::parse(cron, crate::zone(zone)).unwrap();
    std::iter::successors(schedule.next_after(after), move |last| schedule.next_after(*last))
}

#[track_caller]
fn assert_ticks(cron: &str, zone: &str, after: &str, expected: &[&str]) {
    let got: Vec<i64> = ticks(cron, zone, instant(after)).take(expected.len()).collect();
    assert_eq!(got, expected.iter().map(|text| instant(text)).collect::<Vec<_>>(), "{cron}");
}

/// A calendar that only counts, so it shares nothing with the date libraries.
#[derive(Clone, Copy)]
struct Day {
    year: u32,
    month: u32,
    day: u32,
    weekday: u32,
}

impl Day {
    fn is_last(self) -> bool {
        let is_leap =
            self.year.is_multiple_of(4) && !self.year.is_multiple_of(100) || self.year.is_multiple_of(400);
        self.day
            == [31, 28 + u32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][self.month as usize - 1]
    }

    fn next(self) -> Self {
        let weekday = (self.weekday + 1) % 7;
        match (self.is_last(), self.month) {
            (false, _) => Self { day: self.day + 1, weekday, ..self },
            (true, 12) => Self { year: self.year + 1, month: 1, day: 1, weekday },
            (true, month) => Self { month: month + 1, day: 1, weekday, ..self },
        }
    }
}

#[test]
fn a_thousand_ticks_match_an_independent_calendar() {
    type Case = (&'static str, fn(Day) -> bool, Vec<i64>);
    let cases: [Case; 10] = [
        (
            "9,19,29 * * * *",
            |_| true,
            (0..1440).filter(|minute| [9, 19, 29].contains(&(minute % 60))).collect(),
        ),
        ("5/20 3 ? * *", |_| true, vec![185, 205, 225]),
        ("0 9 * * 1-5", |day| (1..=5).contains(&day.weekday), vec![540]),
        ("0 0 * * 0", |day| day.weekday == 0, vec![0]),
        ("0 0 * * 6-7", |day| day.weekday % 6 == 0, vec![0]),
        ("0 0 1 * MON", |day| day.day == 1 || day.weekday == 1, vec![0]),
        ("0 0 * january Thursday", |day| day.month == 1 && day.weekday == 4, vec![0]),
        ("@monthly", |day| day.day == 1, vec![0]),
        ("59 23 L * *", Day::is_last, vec![1439]),
        ("0 0 29 2 *", |day| (day.month, day.day) == (2, 29), vec![0]),
    ];
    // From 1970 to past 2100, which is no leap year.
    let epoch = Day { year: 1970, month: 1, day: 1, weekday: 4 };
    for (cron, is_due, minutes) in cases {
        let days = (0..50_000).zip(std::iter::successors(Some(epoch), |day| Some(day.next())));
        let due = days.filter(|(_, day)| is_due(*day)).map(|(number, _)| number * 1440);
        let expected: Vec<i64> =
            due.flat_map(|start| minutes.iter().map(move |at| (start + at) * MINUTE)).take(1000).collect();
        assert_eq!(ticks(cron, "UTC", -1).take(expected.len()).collect::<Vec<_>>(), expected, "{cron}");
    }
}

#[test]
fn a_fixed_time_runs_once_across_both_clock_changes() {
    let zone = "America/New_York";
    assert_ticks(
        "30 2 * * *",
        zone,
        "2031-03-08T00:00",
        &["2031-03-08T07:30", "2031-03-09T07:00", "2031-03-10T06:30"],
    );
    assert_ticks("30 1 * * *", zone, "2031-11-01T12:00", &["2031-11-02T05:30", "2031-11-03T06:30"]);
    assert_ticks("30 1,13 * * *", zone, "2031-11-02T06:10", &["2031-11-02T18:30"]);
}

#[test]
fn a_repeating_time_keeps_its_pace_across_both_clock_changes() {
    for start in [instant("2031-03-30T00:00"), instant("2031-10-25T23:00")] {
        assert!(
            ticks("*/30 * * * *", "Europe/Paris", start)
                .take(10)
                .eq((1..=10).map(|n| start + n * 30 * MINUTE))
        );
    }
}

#[test]
fn a_late_start_does_not_shift_the_tick() {
    let schedule = Recurrence::parse("* * * * *", crate::zone("UTC")).unwrap();
    for late in [0, 1, 999_999, MINUTE - 1] {
        assert_eq!(schedule.next_after(MINUTE + late), Some(2 * MINUTE));
    }
}

#[test]
fn six_fields_begin_with_seconds_unless_they_end_with_a_year() {
    assert!(ticks("*/15 * * * * *", "UTC", 0).take(2).eq([15_000_000, 30_000_000]));
    assert!(ticks("0 9 1 1 * 2040", "UTC", 0).eq([instant("2040-01-01T09:00")]));
}

#[test]
fn bad_schedules_are_refused_and_impossible_ones_never_tick() {
    for cron in ["", "* * * *", "60 * * * *", "* * * * 8", "*/0 * * * *", "@reboot", "é", &"1,".repeat(999)]
    {
        assert_fails(Recurrence::parse(cron, crate::zone("UTC")), "Invalid cron expression");
    }
    assert_eq!(ticks("0 0 30 2 *", "UTC", instant("2031-01-01T00:00")).next(), None);
    assert_eq!(ticks("@daily", "Asia/Tokyo", i64::MAX).next(), None);
}

#[test]
fn a_zone_that_is_known_only_by_its_offsets_ticks_as_the_cron_librarys_own_does() {
    use croner::parser::{CronParser, FixedTimeRule};
    // A half-hour change, a skipped day, a change at midnight, and two changes a month apart.
    for name in ["Australia/Lord_Howe", "Pacific/Apia", "America/Sao_Paulo", "Africa/Casablanca"] {
        for cron in ["15 2 * * *", "30 0,23 * * *", "*/50 0-3,23 * * *"] {
            let start = DateTime::from_timestamp_micros(instant("2011-09-01T00:00")).unwrap();
            let parsed =
                CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(cron).unwrap();
            let next = |last: &DateTime<chrono_tz::Tz>| parsed.find_next_occurrence(last, false).ok();
            let expected = std::iter::successors(next(&start.with_timezone(&name.parse().unwrap())), next)
                .map(|tick| tick.timestamp_micros())
                .take_while(|tick| *tick < instant("2012-09-01T00:00"));
            assert!(
                expected.zip(ticks(cron, name, start.timestamp_micros())).all(|(a, b)| a == b),
                "{cron} in {name}"
            );
        }
    }
}
