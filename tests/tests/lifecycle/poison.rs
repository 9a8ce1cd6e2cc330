//! A step that takes its process down every time.

use outlast_testkit::{literal, wait_until};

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
