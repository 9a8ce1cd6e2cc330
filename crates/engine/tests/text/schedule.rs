use chrono::DateTime;
use outlast_engine::schedule::{CatchUp, Due, Timing, is_cron, tick_name};

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;

fn at(text: &str) -> i64 {
    DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros()
}

/// Looks at the schedule at each of these times, as a dispatcher would, and gives the ticks that start.
fn started(timing: &Timing, from: i64, looks: impl Iterator<Item = i64>, catch_up: CatchUp) -> Vec<i64> {
    let (mut owed, mut ticks) = (timing.after(from).unwrap(), Vec::new());
    for now in looks {
        while owed <= now {
            let due = timing.due(owed, now, catch_up, 7);
            ticks.extend(due.ticks);
            owed = due.next.unwrap();
        }
    }
    ticks
}

#[test]
fn a_thousand_late_ticks_do_not_drift() {
    let mut random = fastrand::Rng::with_seed(1);
    let looks = (1..=1000).map(|n| n * 5 * SECOND + random.i64(0..5 * SECOND));
    let ticks = started(&Timing::every(5 * SECOND).unwrap(), 0, looks, CatchUp::None);
    assert_eq!(ticks, (1..=1000).map(|n| n * 5 * SECOND).collect::<Vec<_>>());
}

#[test]
fn a_nightly_tick_starts_once_a_night_across_both_clock_changes() {
    let (timing, from) =
        (Timing::cron("30 2 * * *", crate::zone("Europe/Paris")).unwrap(), at("2026-01-01T00:00:00Z"));
    for catch_up in [CatchUp::None, CatchUp::Last, CatchUp::All] {
        let ticks = started(&timing, from, (1..365 * 48).map(|n| from + n * HOUR / 2 + SECOND), catch_up);
        let days: Vec<i64> = ticks.iter().map(|tick| (tick - from) / (24 * HOUR)).collect();
        assert_eq!(days, (0..365).collect::<Vec<_>>());
        assert!(ticks.contains(&at("2026-03-29T03:00:00+02:00")), "the end of the skipped hour");
        assert!(ticks.contains(&at("2026-10-25T02:30:00+02:00")), "the first pass of the repeated hour");
    }
}

#[test]
fn a_clock_that_is_stepped_back_repeats_no_tick() {
    let looks = [10, 20, 30, 5, 10, 20, 30, 40].into_iter().map(|seconds| seconds * SECOND);
    let ticks = started(&Timing::cron("*/10 * * * * *", crate::zone("UTC")).unwrap(), 0, looks, CatchUp::All);
    assert_eq!(ticks, [10, 20, 30, 40].map(|seconds| seconds * SECOND));
}

#[test]
fn catch_up_says_which_missed_ticks_start() {
    let hourly = Timing::cron("@hourly", crate::zone("UTC")).unwrap();
    let due = |now, catch_up| hourly.due(HOUR, now, catch_up, 2);
    let (late, next) = (3 * HOUR + 61 * SECOND, Some(4 * HOUR));
    assert_eq!(due(late, CatchUp::None), Due { ticks: vec![], next });
    assert_eq!(due(late - SECOND, CatchUp::None), Due { ticks: vec![3 * HOUR], next });
    assert_eq!(due(late, CatchUp::Last), Due { ticks: vec![3 * HOUR], next });
    assert_eq!(due(late, CatchUp::All), Due { ticks: vec![HOUR, 2 * HOUR], next: Some(3 * HOUR) });
}

#[test]
fn the_last_of_millions_of_missed_ticks_is_found() {
    let january = Timing::cron("* * * * JAN *", crate::zone("UTC")).unwrap();
    let due = january.due(at("2020-01-01T00:00:00Z"), at("2026-03-15T00:00:00Z"), CatchUp::Last, 1);
    assert_eq!(tick_name(due.ticks[0]), "2026-01-31T23:59:59Z");
    assert_eq!(due.next, Some(at("2027-01-01T00:00:00Z")));
}

#[test]
fn cron_is_told_from_an_interval() {
    for cron in ["* * * * *", "0 9 * JAN MON", "@daily", " */5 * * * * * ", "* *", "5", ""] {
        assert!(is_cron(cron), "{cron}");
    }
    for interval in ["5 seconds", "5s", "1 day 2 hours 3 minutes", "00:00:05", "@ 5 seconds", "PT5S"] {
        assert!(!is_cron(interval), "{interval}");
    }
}
