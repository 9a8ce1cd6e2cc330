//! Sleeps and schedules.

use serde_json::json;

use crate::{failure, role, wait_for_wait};

#[test]
fn a_schedule_is_standard_cron_counted_from_when_it_is_reached() {
    let db = role("cron");
    db.execute("SET TimeZone = 'UTC'");
    for (cron, matches) in [
        ("0 9 * * 0", "to_char(t, 'DY HH24:MI') = 'SUN 09:00'"),
        ("0 9 * * 7", "to_char(t, 'DY HH24:MI') = 'SUN 09:00'"),
        ("0 9 * * 1-5", "extract(isodow FROM t) <= 5 AND to_char(t, 'HH24:MI') = '09:00'"),
        ("0 0 1 * MON", "(extract(day FROM t) = 1 OR extract(isodow FROM t) = 1) AND t::time = '00:00'"),
        ("@daily", "t::time = '00:00'"),
        ("9,19,29 * * * *", "extract(minute FROM t) IN (9, 19, 29)"),
    ] {
        // The loop keeps it waiting should a tick fall within the test.
        let id = db.start(format!("df.wait_for_signal('go') ~> df.loop(df.wait_for_schedule('{cron}'))"));
        wait_for_wait(&db, &id, "signal");
        let before = db.value(format!("SELECT clock_timestamp() FROM df.signal('{id}', 'go')"));
        db.wait_until(format!(
            "SELECT since > '{before}' AND until = (
                 SELECT t FROM generate_series(date_trunc('minute', since), since + '8 days', '1 min') AS t
                 WHERE t > since AND {matches} LIMIT 1)
             FROM df.waiting WHERE instance_id = '{id}' AND waiting_for = 'schedule'"
        ));
    }
}

#[test]
fn a_sixth_field_is_seconds_unless_the_last_is_a_year() {
    let db = role("six_fields");
    assert_eq!(db.run("df.wait_for_schedule('* * * * * *')"), json!({"scheduled": true}));
    let id = db.start("df.wait_for_schedule('30 9 L 2 * 2096')");
    db.wait_for(
        format!("SELECT until AT TIME ZONE 'UTC' FROM df.waiting WHERE instance_id = '{id}'"),
        "2096-02-29 09:30:00",
    );
    let error = failure(&db, "df.wait_for_schedule('0 0 30 2 *')");
    assert!(error["message"].to_string().contains("No upcoming schedule found"), "{error}");
}

#[test]
fn a_sleep_lasts_its_time_and_the_longest_does_not_overflow() {
    let db = role("sleeps");
    let (short, long) = (db.start("df.sleep(1)"), db.start("df.sleep(9223372036854775807)"));
    assert_eq!(db.result(&short), json!({"slept": true, "seconds": 1}));
    assert_eq!(
        db.value(format!("SELECT completed_at - created_at >= '1 s' FROM df.instances WHERE id = '{short}'")),
        "t"
    );
    db.wait_until(format!(
        "SELECT until::text::timestamptz > '9999-01-01' FROM df.waiting WHERE instance_id = '{long}'"
    ));
}
