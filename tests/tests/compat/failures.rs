//! A failure is prompt and easy to find, and a passing one need not end a job.

use std::sync::atomic::{AtomicBool, Ordering};

use outlast_testkit::http::{Reply, Server};

use crate::{administer, assert_fails, failure, role};

#[test]
fn a_failure_records_its_sqlstate_detail_hint_and_step() {
    let db = role("failures");
    let error = failure(
        &db,
        "'SELECT 1' ~> $$DO 'BEGIN RAISE ''m'' USING DETAIL = ''d'', HINT = ''h''; END'$$ ~> 'SELECT 2'",
    );
    let step = db.value("SELECT id FROM df.nodes WHERE query LIKE 'DO%'");
    assert_eq!(
        ["sqlstate", "message", "detail", "hint", "node"].map(|key| &error[key]),
        ["P0001", "SQL execution failed: m", "d", "h", &step]
    );
    let failed = "SELECT node_type, error, result FROM df.nodes WHERE status = 'failed' ORDER BY id";
    let told = r#"SQL execution failed: m|"SQL execution failed: m""#;
    assert_eq!(db.lines(failed), ["THEN", "THEN", "SQL"].map(|kind| format!("{kind}|{told}")));
    assert_eq!(db.value("SELECT output FROM df.list_instances()"), "SQL execution failed: m");
    assert_eq!(db.optional("SELECT completed_at FROM df.instances"), None);
    assert_eq!(db.json("SELECT df.result(id) FROM df.instances")["error"], error);
}

#[test]
fn a_failure_says_what_it_passed_through() {
    let db = role("prefixes");
    assert_fails(&db, "'SELECT 1' & 'SELECT 1/0'", "22012", "JOIN branch 2 failed: SQL execution failed");
    assert_fails(&db, "'SELECT 1/0' | df.sleep(600)", "22012", "RACE left branch failed: ");
    assert_fails(&db, "df.sleep(600) | 'SELECT 1/0'", "22012", "RACE right branch failed: ");
    assert_fails(&db, "'SELECT 1' ~> df.loop('SELECT 1/0')", "22012", "Loop sub-orchestration failed: ");
    assert!(failure(&db, "df.break()")["message"].to_string().contains("outside of a loop"));
}

#[test]
fn a_failed_branch_ends_its_siblings_waits_and_lets_their_steps_finish() {
    let db = role("siblings");
    db.execute("CREATE TABLE t (n int)");
    let graph =
        "df.join3('SELECT 1/0', df.wait_for_signal('x'), 'INSERT INTO t SELECT 1 FROM pg_sleep(0.2)')";
    assert_fails(&db, graph, "22012", "JOIN branch 1 failed");
    assert_eq!(db.int("SELECT count(*) FROM t"), 1);
}

#[test]
fn a_recurring_job_can_outlive_a_503() {
    let (db, is_down) = (role("recurring"), AtomicBool::new(true));
    let server =
        Server::start(move |_| Reply::status(if is_down.swap(false, Ordering::SeqCst) { 503 } else { 200 }));
    // The failed pass skips the condition, which would have ended the loop.
    let job = format!("df.loop(df.http('{}'), 'SELECT false', continue_on_failure => true)", server.url("/"));
    assert_eq!(db.run(job)["status"], 200);
    assert_eq!(server.request_count(), 2);
}

#[test]
fn the_victim_of_a_deadlock_runs_again() {
    let db = role("deadlocks");
    administer("ALTER ROLE deadlocks SET deadlock_timeout = '20ms'");
    // Each step takes its own lock, and the other's once both have begun.
    db.execute(
        "CREATE SEQUENCE begun; CREATE TABLE t (n int);
         CREATE PROCEDURE cross_over(own int, other int) LANGUAGE plpgsql AS $$ BEGIN
             PERFORM pg_advisory_xact_lock(own), nextval('begun');
             WHILE (SELECT last_value FROM begun) < 2 LOOP PERFORM pg_sleep(0.01); END LOOP;
             INSERT INTO t SELECT own FROM pg_advisory_xact_lock(other);
         END $$",
    );
    db.run("'CALL cross_over(41, 42)' & 'CALL cross_over(42, 41)'");
    assert_eq!(db.lines("SELECT n, last_value > 2 FROM t, begun ORDER BY n"), ["41|t", "42|t"]);
}

#[test]
fn conflicts_are_retried_a_bounded_number_of_times() {
    let db = role("conflicts");
    let conflict = |code, below| {
        format!("$$DO 'BEGIN IF nextval(''s'') < {below} THEN RAISE SQLSTATE ''{code}''; END IF; END'$$")
    };
    db.execute("CREATE SEQUENCE s");
    db.run(conflict("40P01", 3));
    assert_fails(&db, conflict("40001", 1000), "40001", "");
    assert_eq!(db.int("SELECT last_value FROM s"), 13);
}
