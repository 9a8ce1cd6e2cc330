//! Shutdowns, crashes and servers that can't write.

use outlast_testkit::http::Server;
use outlast_testkit::{Signal, process, wait_until};
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

#[test]
fn work_in_flight_and_its_backlog_resume_unprodded_however_the_workers_end() {
    let cluster = cluster().set("outlast.max_executors", 2).start();
    let (db, (server, gate)) = (furnish(cluster.connect()), gated_server());
    db.execute(format!("SELECT df.start({LONG_STEP}) FROM generate_series(1, 5)"));
    let request = post(&db, &server.url("/"));
    let await_flight = |attempts| {
        server.wait_for(attempts);
        await_long_steps(&cluster.reconnect(), 2);
    };
    await_flight(1);

    // More often than a step may crash: a shutdown is not held against it.
    for attempts in 2..=7 {
        cluster.restart();
        await_flight(attempts);
    }
    assert_quiet(&cluster);
    cluster.connect().execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type LIKE 'pg\\_outlast %'",
    );
    await_flight(8);
    cluster.assert_no_crash();

    let children = process::children(cluster.postmaster_pid());
    cluster.signal(cluster.postmaster_pid(), Signal::KILL);
    wait_until("the workers to follow the postmaster", || !children.iter().copied().any(process::is_alive));
    cluster.kill_and_restart();

    let db = cluster.connect();
    gate.open();
    let_go(&db);
    await_response(&db, request);
    db.wait_for("SELECT status, count(*) FROM df.instances GROUP BY 1", "completed|5");
    assert_eq!(effects(&db), ["long"; 5]);
}

#[test]
fn a_request_committed_asynchronously_is_flushed_before_it_is_sent() {
    let cluster = cluster().set("synchronous_commit", "off").start();
    let (db, (server, gate)) = (cluster.connect(), gated_server());
    db.execute("CHECKPOINT");
    // Now nobody else would write the commit.
    let writer = db.int("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
    assert!(cluster.signal(writer as u32, Signal::STOP));
    let id = post(&db, &server.url("/"));
    server.wait_for(1);
    cluster.kill_and_restart();

    gate.open();
    await_response(&cluster.connect(), id);
    let requests = server.wait_for(2);
    assert_eq!(
        requests[0].header("idempotency-key").unwrap(),
        requests[1].header("idempotency-key").unwrap()
    );
}

#[test]
fn a_remote_step_killed_between_hand_over_and_commit_runs_again() {
    let cluster = cluster().start();
    cluster.connect().execute("CREATE DATABASE other");
    furnish(cluster.connect_to("other"));
    let point = Armed::point(&cluster, "remote.commit", Fault::Freeze);
    // It writes no WAL, so only the dispatcher's later commit keeps its transaction id from being issued again.
    let graph = format!(
        "('SELECT pg_current_xact_id()::text AS id' |=> 'x') ~> {}",
        "'INSERT INTO effects VALUES ($x.id)'"
    );
    let id = cluster.connect().value(format!("SELECT df.start({graph}, database => 'other')"));
    let running = format!("SELECT backend_xid FROM pg_stat_activity WHERE pid = {}", point.victim());
    let lost = cluster.connect().value(running);
    cluster.configure("outlast.enabled", "off");
    cluster.kill_and_restart();

    let db = cluster.connect();
    (0..20).for_each(|_| db.execute("SELECT pg_current_xact_id()"));
    cluster.reload_with("outlast.enabled", "on");
    assert_eq!(db.finish(&id), "completed");
    let effects = effects(&cluster.connect_to("other"));
    assert!(effects.len() == 1 && effects[0] != lost, "{effects:?}");
}

#[test]
fn a_read_only_server_holds_work_quietly_and_then_recovers() {
    let (cluster, server) = (cluster().start(), Server::ok());
    let db = furnish(cluster.connect());
    db.execute("SET default_transaction_read_only = off");
    cluster.reload_with("default_transaction_read_only", "on");
    let (id, request) = (db.start(effect("once")), post(&db, &server.url("/")));
    await_health(&db, "execution", "default_transaction_read_only is on");
    for size in ["5MB", "6MB", "7MB"] {
        cluster.reload_with("work_mem", size);
        await_health(&db, "execution", "default_transaction_read_only is on");
        await_no_workers(&db);
    }
    assert_eq!((effects(&db).len(), server.request_count()), (0, 0));
    // At most a line for each database's dispatcher, and one for the executor.
    assert!((1..=3).contains(&cluster.log_lines(&["holding its work"]).len()), "{}", cluster.log());

    cluster.reload_with("default_transaction_read_only", "off");
    assert_eq!(db.finish(&id), "completed");
    await_response(&db, request);
    assert_quiet(&cluster);
}

/// A trigger raises the error that PostgreSQL would if only this table's disk were full.
#[test]
fn a_full_disk_under_one_table_fails_no_step_and_holds_up_no_other() {
    let cluster = cluster().set("outlast.max_executors", 1).set("outlast.idle_timeout", "1h").start();
    let db = furnish(cluster.connect());
    db.execute(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN PERFORM nextval('tries'); RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
         CREATE TRIGGER no_space BEFORE INSERT ON effects EXECUTE FUNCTION no_space()",
    );
    db.execute(format!("SELECT df.start({}) FROM generate_series(1, 3)", effect("once")));
    db.wait_until("SELECT last_value > 3 FROM tries");
    db.run("'SELECT 1'");
    db.execute("DROP TRIGGER no_space ON effects");
    db.wait_for("SELECT status, count(*) FROM df.instances GROUP BY 1", "completed|4");
    assert_eq!(effects(&db), ["once"; 3]);
    assert_eq!(cluster.log_lines(&["No space left"]).len(), 1);
}

#[test]
fn a_request_outlives_the_dispatcher_that_heard_of_it() {
    let cluster = cluster().set("outlast.idle_timeout", 0).start();
    let db = cluster.connect();
    db.run("df.sleep_for('1 ms')");
    await_no_workers(&db);
    let point = Armed::point(&cluster, "dispatcher.loop", Fault::Fatal);
    let id = db.value("SELECT df.start('SELECT 1', transaction_mode => 'new')");
    assert!(point.is_hit());
    assert_eq!(db.finish(&id), "completed");
}
