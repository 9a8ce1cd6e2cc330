//! How starting and awaiting go with the caller's transaction.

use outlast_testkit::Cluster;

use crate::{SHARED, assert_fails, assert_raises, role, v, wait_for_wait};

#[test]
fn an_instance_runs_however_late_its_transaction_commits() {
    let db = role("late");
    db.execute("BEGIN");
    let late = db.start("'SELECT 1'");
    assert_eq!(db.value(format!("SELECT df.status('{late}')")), "pending");
    // A later instance overtakes it, and that one's executor comes and goes.
    let other = SHARED.connect_as("late", "postgres");
    other.run("'SELECT 2'");
    other.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE usename = 'late' AND backend_type LIKE '%executor'",
        0,
    );
    // pg_durable gives an instance up after about five seconds.
    db.execute("SELECT pg_sleep_until(now() + '8 s'); COMMIT");
    assert_eq!(db.finish(&late), "completed");
}

#[test]
fn mode_new_runs_at_once_sees_only_committed_variables_and_outlives_a_rollback() {
    let db = role("modes");
    db.execute("SELECT df.setvar('x', 'committed')");
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT df.setvar('x', 'not yet')");
    let lost = db.start("'SELECT 1'");
    let kept = db.start("$$SELECT '{x} ' || current_user AS v$$, 'audit', transaction_mode => 'NEW'");
    assert_eq!(db.value(format!("SELECT df.await_instance('{kept}')")), "completed");
    db.execute("ROLLBACK");
    assert_eq!(db.result(&kept)["rows"][0]["v"], "committed modes");
    assert_eq!(db.optional(format!("SELECT df.status('{lost}')")), None);
    assert_eq!(db.lines("SELECT label, submitted_by FROM df.instances"), ["audit|modes"]);
}

#[test]
fn mode_new_is_durable_when_it_returns() {
    // Nothing else flushes WAL in the meantime.
    let cluster = Cluster::builder().set("wal_writer_delay", "10s").start();
    let db = cluster.connect();
    db.execute("BEGIN");
    let id = db.start("df.wait_for_signal('go'), transaction_mode => 'new'");
    cluster.kill_and_restart();
    let db = cluster.reconnect();
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    assert_eq!(db.finish(&id), "completed");
}

#[test]
fn mode_new_takes_large_graphs_and_many_callers_and_reports_bad_graphs() {
    let db = role("many_new");
    assert_eq!(
        v(&db, "format('SELECT length(%L) AS v', repeat('x', 2000000)), transaction_mode => 'new'"),
        2_000_000
    );
    assert_raises(
        &db,
        r#"SELECT df.start('{"node_type":"X"}', transaction_mode => 'new')"#,
        "Unknown node_type",
    );
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let start =
                    "SELECT df.start('SELECT 1', transaction_mode => 'new') FROM generate_series(1, 5)";
                SHARED.connect_as("many_new", "postgres").execute(format!("BEGIN; {start}; ROLLBACK"));
            });
        }
    });
    db.wait_for("SELECT count(*) FROM df.instances WHERE status = 'completed'", 41);
}

#[test]
fn awaiting_gives_the_final_status_or_says_why_it_cannot() {
    let db = role("awaits");
    let id = db.start("df.wait_for_signal('go') ~> 'SELECT 1/0'");
    wait_for_wait(&db, &id, "signal");
    assert_raises(
        &db,
        format!("SELECT df.await_instance('{id}', 1)"),
        "Timeout after 1s waiting for instance",
    );
    assert_raises(
        &db,
        format!("SELECT df.signal('{id}', 'go'), df.await_instance('{id}')"),
        "until this transaction commits",
    );
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    assert_eq!(db.value(format!("SELECT df.wait_for_completion('{id}')")), "failed");
    assert_eq!(db.take_notices(), ["WARNING: df.wait_for_completion is deprecated"]);
}

#[test]
fn an_await_sleeps_until_the_end_wakes_it() {
    // A cluster of its own, where nothing else ends.
    let cluster = Cluster::start();
    let (db, waiter) = (cluster.connect(), cluster.connect());
    let (id, pid) = (db.start("df.wait_for_signal('go')"), waiter.int("SELECT pg_backend_pid()"));
    wait_for_wait(&db, &id, "signal");
    let wakings = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status
            .split("\nvoluntary_ctxt_switches:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = wakings();
    assert_raises(&waiter, format!("SELECT df.await_instance('{id}', 2)"), "Timeout after");
    assert!(wakings() - before < 15, "it polled");

    let sql = format!("SELECT df.await_instance('{id}', 600)");
    let waiting = std::thread::spawn(move || waiter.value(sql));
    db.wait_until(format!("SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE pid = {pid}"));
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    assert_eq!(waiting.join().unwrap(), "completed");
}

#[test]
fn a_function_that_acts_at_once_is_refused_as_a_step_before_anything_runs() {
    let db = role("not_steps");
    let done = db.start("'SELECT 1'");
    for (function, arguments) in [
        ("setvar", "'a', 'b'"),
        ("unsetvar", "'a'"),
        ("clearvars", ""),
        ("await_instance", &format!("'{done}'")),
    ] {
        let (call, phrase) = (
            format!("df.{function}({arguments})"),
            format!("df.{function} cannot be used as a workflow step"),
        );
        for graph in [call.clone(), format!("'SELECT 1' ~> {call}"), format!("df.loop({call})")] {
            assert_raises(&db, format!("SELECT df.start({graph})"), &phrase);
        }
        assert_fails(
            &db,
            format!("$$SET df.in_workflow = false; SELECT {call}$$"),
            "55000",
            "cannot be called inside a workflow",
        );
    }
    assert_fails(
        &db,
        "$$SELECT df.start('SELECT 1', transaction_mode => 'new')$$",
        "55000",
        "inside a workflow",
    );
    assert_eq!(v(&db, "$$SELECT current_setting('df.in_workflow') AS v$$"), "true");
}

#[test]
fn one_block_can_set_a_variable_and_start_a_workflow() {
    let db = role("blocks");
    db.execute("DO $$ BEGIN PERFORM df.setvar('a', '7'); PERFORM df.start('SELECT {a} AS v'); END $$");
    assert_eq!(db.result(&db.value("SELECT id FROM df.instances"))["rows"][0]["v"], 7);
}
