//! Work that takes its process down every time.

use outlast_testkit::http::{Reply, Server};
use outlast_testkit::{Cluster, literal, wait_until};
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

fn poison_is_failed_and_its_neighbours_are_not(poison: &str, sign: &str, step_commit: &str) {
    let cluster = cluster().set("outlast.step_commit", step_commit).start();
    let db = furnish(cluster.connect());
    // Each is running at the first crashes, and lasts long enough to be running at the next.
    let innocent = "'INSERT INTO effects SELECT ''innocent'' FROM pg_sleep(0.3)'";
    // The crash may come before the answer does.
    let _ = db.try_execute(format!(
        "SELECT df.start({innocent}, 'innocent') FROM generate_series(1, 3); SELECT df.start({}, 'poison')",
        literal(poison)
    ));
    let outcomes =
        "SELECT string_agg(DISTINCT concat_ws(' ', label, status, error->>'sqlstate'), ', ') FROM df.runs";
    let expected = [[Some("innocent completed, poison failed 57P02".to_owned())]];
    wait_until("the poison to fail", || {
        cluster.reconnect().try_rows(outcomes).is_ok_and(|rows| rows == expected)
    });
    assert_eq!(effects(&cluster.connect()), ["innocent"; 3]);
    // The first crash may take with it the record that the step had begun.
    assert!((5..=6).contains(&cluster.log_lines(&[sign]).len()), "{}", cluster.log());
}

#[test]
fn a_step_that_crashes_the_server_is_failed_after_a_few_attempts() {
    let poison =
        "DO $$ BEGIN EXECUTE format('COPY (SELECT) TO PROGRAM %L', 'kill -9 ' || pg_backend_pid()); END $$";
    for step_commit in ["synchronous", "pipelined"] {
        poison_is_failed_and_its_neighbours_are_not(poison, "was terminated by signal 9", step_commit);
    }
}

#[test]
fn a_step_that_ends_its_own_session_is_failed_after_a_few_attempts() {
    let poison = "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)";
    poison_is_failed_and_its_neighbours_are_not(poison, "FATAL:  terminating", "synchronous");
}

/// Waits through any number of crashes for `sql` to give `expected`.
#[track_caller]
fn await_through_crashes(cluster: &Cluster, sql: &str, expected: &str) {
    let expected = [[Some(expected.to_owned())]];
    wait_until(sql, || cluster.reconnect().try_rows(sql).is_ok_and(|rows| rows == expected));
}

fn crashes(cluster: &Cluster) -> usize {
    cluster.log_lines(&["was terminated by signal 9"]).len()
}

#[test]
fn a_crash_while_a_step_is_prepared_is_charged_to_that_step() {
    let cluster = cluster().start();
    let db = furnish(cluster.connect());
    // The first step is prepared once, and the second for ever after, at first in the transaction of the first.
    let second =
        Armed::script(&cluster, "executor.prepare", &format!("pass kill pass {}", "kill ".repeat(50)));
    let _ = db.try_execute(format!("SELECT df.start({} ~> {})", effect("first"), effect("second")));
    await_through_crashes(
        &cluster,
        "SELECT concat_ws(' ', status, error->>'sqlstate') FROM df.runs",
        "failed 57P02",
    );
    assert_eq!((effects(&cluster.connect()), crashes(&cluster)), (vec!["first".to_owned()], 6));

    drop(second);
    let db = cluster.connect();
    let id = db.value("SELECT id FROM df.runs");
    db.execute(format!("SELECT df.retry_failed('{id}')"));
    db.result(&id);
    assert_eq!(effects(&db), ["first", "second"]);
}

#[test]
fn an_instance_that_crashes_the_dispatcher_is_held_and_can_be_cancelled() {
    let cluster = cluster().start();
    let db = cluster.connect();
    let id = db.start("df.wait_for_signal('go') ~> df.fail('the message was applied')");
    db.wait_for(format!("SELECT df.status('{id}')"), "running");
    let (poison, signal) = (
        Armed::repeated(&cluster, "instance.lock", Fault::Kill, 50),
        format!("SELECT df.send('{id}', 'go')"),
    );
    let _ = db.try_execute(&signal);
    let held = "SELECT detail LIKE '%was being advanced at 5 crashes, and is held%' FROM outlast.health()
                WHERE name = 'engine_errors'";
    await_through_crashes(&cluster, held, "t");
    // The first crash comes before anything is being counted.
    assert_eq!(crashes(&cluster), 6);
    cluster.restart();
    await_through_crashes(&cluster, held, "t");
    assert_eq!(crashes(&cluster), 6);

    drop(poison);
    let db = cluster.connect();
    db.run("df.sleep_for('1 ms') ~> 'SELECT 1'");
    // The cancel comes first, though it is behind more messages than one read takes.
    (0..300).for_each(|_| db.execute(&signal));
    db.execute(format!("SELECT df.cancel('{id}')"));
    db.wait_for("SELECT (SELECT count(*) FROM outlast.cursor) + (SELECT count(*) FROM outlast.inbox)", 0);
    assert_eq!(db.value(format!("SELECT df.status('{id}')")), "cancelled");
}

#[test]
fn a_request_whose_response_crashes_the_dispatcher_is_failed_and_its_neighbours_are_not() {
    let cluster = cluster().start();
    // Each of its requests is in flight at the first crashes.
    let slow = Server::start(|_| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        Reply::status(200)
    });
    let quick = Server::ok();
    let db = cluster.connect();
    db.execute(
        "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             EXECUTE format('COPY (SELECT) TO PROGRAM %L', 'kill -9 ' || pg_backend_pid()); RETURN NULL;
         END $$;
         CREATE TRIGGER die AFTER INSERT ON net._http_response FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION die()",
    );
    let _ = db.try_execute(format!(
        "SELECT net.http_post(url, timeout_milliseconds => 600000) FROM unnest(ARRAY['{}', '{}', '{1}']) AS url",
        quick.url("/poison"),
        slow.url("/innocent")
    ));
    let failed = "SELECT error_msg FROM net._http_response WHERE id = 1";
    await_through_crashes(&cluster, failed, "the request was in flight at 5 crashes, and is not sent again");
    assert_eq!((crashes(&cluster), quick.request_count()), (6, 6));
    [2, 3].into_iter().for_each(|id| await_response(&cluster.connect(), id));
}

#[test]
fn a_crash_while_a_request_is_read_or_a_tick_is_started_is_charged_to_that() {
    let server = Server::ok();
    for (point, work, error) in [
        ("http.load", format!("net.http_get('{}')", server.url("/")), "error_msg FROM net._http_response"),
        (
            "schedule.start",
            "df.define('w', 'SELECT'), df.schedule('s', '1 second', 'w')".to_owned(),
            "last_error FROM df.schedules",
        ),
    ] {
        let cluster = cluster().start();
        let _poison = Armed::repeated(&cluster, point, Fault::Kill, 50);
        let _ = cluster.connect().try_execute(format!("SELECT {work}"));
        await_through_crashes(
            &cluster,
            &format!("SELECT error LIKE '% at 5 crashes, %' FROM (SELECT {error}) AS e (error)"),
            "t",
        );
        assert_eq!((crashes(&cluster), server.request_count()), (6, 0));
    }
}
