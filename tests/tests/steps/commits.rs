//! What a step holds until its commit, and how it commits.

use std::process::Stdio;

use outlast_testkit::{Cluster, literal};
use outlast_tests::faults::{Armed, Fault};

use crate::twins::Twins;

#[test]
fn a_step_holds_the_locks_that_psql_does_until_it_commits() {
    let twins = Twins::start(Cluster::builder(), &[]);
    for sql in [
        "SELECT pg_advisory_xact_lock(1), pg_advisory_xact_lock_shared(2, 3)",
        "SELECT pg_advisory_lock(4), pg_try_advisory_lock_shared(5)",
        "SELECT pg_advisory_lock(6), pg_advisory_xact_lock(6), pg_advisory_unlock_all()",
        "INSERT INTO late VALUES ('SELECT pg_advisory_xact_lock(7)')",
        "LOCK item IN SHARE MODE; SELECT FROM counter FOR UPDATE",
        "INSERT INTO part VALUES (1)",
        "ALTER TABLE note ADD extra int",
        "SELECT nextval('ticket')",
    ] {
        let look = "SET CONSTRAINTS ALL IMMEDIATE; SELECT observer.locks(pg_backend_pid()) AS held";
        let in_psql = twins.in_psql(&format!("{sql}; {look}")).only_cell();
        assert!(in_psql.contains("Lock"), "{sql}");

        let pause = Armed::point(&twins.cluster, "executor.commit", Fault::Pause);
        let id = twins.submitter.start(literal(sql));
        let held = format!("SELECT 'held=' || coalesce(observer.locks({}), '')", pause.victim());
        assert_eq!(twins.by_step.value(&held), in_psql, "{sql}");
        pause.release();
        twins.submitter.result(&id);
        twins.by_step.wait_for(held, "held=");
    }
}

#[test]
fn no_update_is_lost_among_concurrent_steps_and_clients() {
    let twins = Twins::start(Cluster::builder().set("outlast.max_executors", 4), &[]);
    for guard in [
        "SELECT pg_advisory_xact_lock(1)",
        "SELECT pg_advisory_lock(1)",
        "SELECT FROM counter FOR UPDATE",
        "LOCK counter IN EXCLUSIVE MODE",
    ] {
        let call = format!("SELECT increment('{guard}')");
        twins.by_step.execute("UPDATE counter SET n = 0");
        twins.submitter.execute(format!("SELECT df.start({}) FROM generate_series(1, 200)", literal(&call)));
        let client =
            |_| twins.psql_command("by_step").args(["-c", &call]).stdout(Stdio::null()).spawn().unwrap();
        for mut client in (0..10).map(client).collect::<Vec<_>>() {
            assert!(client.wait().unwrap().success());
        }
        twins.submitter.wait_for("SELECT count(*) FROM df.runs WHERE status <> 'completed'", 0);
        assert_eq!(twins.by_step.int("SELECT n FROM counter"), 210, "{guard}");
    }
}

#[test]
fn a_step_commits_at_the_level_that_it_sets() {
    for mode in ["synchronous", "pipelined"] {
        let builder = Cluster::builder().set("outlast.step_commit", mode).set("outlast.max_executors", 1);
        let cluster =
            builder.set("synchronous_standby_names", "absent").set("synchronous_commit", "local").start();
        let db = cluster.connect();
        db.execute("CREATE TABLE t (n int)");
        let id = db.start(
            "'SET LOCAL synchronous_commit = on; INSERT INTO t VALUES (1)'
             ~> $$INSERT INTO t VALUES (2) RETURNING current_setting('synchronous_commit') AS level$$",
        );
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'SET LOCAL%'";
        db.wait_for(format!("SELECT count(*) {waiting}"), 1);
        db.execute(format!("SELECT pg_cancel_backend(pid) {waiting}"));
        assert_eq!(db.result(&id)["rows"][0]["level"], "local");

        // The other way round: this would wait for ever, were the role's level used.
        db.execute("ALTER ROLE postgres SET synchronous_commit = on");
        db.run("'SET LOCAL synchronous_commit = local; INSERT INTO t VALUES (4)'");
        assert_eq!(db.int("SELECT sum(n) FROM t"), 7);
    }
}
