//! A step behaves as it would in psql.

use outlast_testkit::{literal, wait_for};
use postgres::fallible_iterator::FallibleIterator;
use serde_json::json;

use crate::{SHARED, administer, assert_fails, role, v};

#[test]
fn any_single_statement_works() {
    let db = role("statements");
    for sql in [
        "-- größe\r\nCREATE TABLE t (n int); /* done */",
        "MERGE INTO t USING (SELECT 1 AS n) s ON t.n = s.n WHEN NOT MATCHED THEN INSERT VALUES (s.n);",
        "CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (4); ROLLBACK; END'",
        "CALL p()",
        "DO 'BEGIN INSERT INTO t VALUES (8); COMMIT; END'",
        "VACUUM ANALYZE t;;",
        "VACUUM FULL t",
        "CREATE UNIQUE INDEX i ON t (n)",
        "CLUSTER t USING i",
        "CREATE MATERIALIZED VIEW m AS TABLE t",
        "CREATE UNIQUE INDEX ON m (n)",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY m",
        "SELECT * INTO u FROM m",
        "CREATE FUNCTION f() RETURNS bigint BEGIN ATOMIC SELECT 1; SELECT sum(n) FROM u; END",
        "CREATE TYPE e AS ENUM ()",
        "ALTER TYPE e ADD VALUE 'a'",
        "DISCARD ALL",
        "SET client_encoding = LATIN1",
        "-- nothing",
        "",
    ] {
        db.run(literal(sql));
    }
    assert_eq!(v(&db, "$$SELECT concat(f(), 'a'::e, 'é') AS v$$"), "11aé");
}

#[test]
fn indexes_can_be_built_concurrently() {
    // A database of its own, since such a build waits for every older snapshot in it.
    let db = SHARED.create_database("indexes");
    db.execute("CREATE TABLE t AS SELECT 1 AS n");
    let valid = "'SELECT string_agg(indexrelid::regclass::text, '' '') AS v FROM pg_index WHERE indrelid = ''t''::regclass AND indisvalid'";
    let build = "'CREATE INDEX CONCURRENTLY i ON t (n)' ~> 'CREATE INDEX CONCURRENTLY j ON t (n)'";
    assert_eq!(
        v(
            &db,
            format!("{build} ~> 'REINDEX TABLE CONCURRENTLY t' ~> 'DROP INDEX CONCURRENTLY i' ~> {valid}")
        ),
        "j"
    );
}

#[test]
fn utility_statements_give_their_rows() {
    let db = role("utilities");
    db.execute("CREATE PROCEDURE p(INOUT v int) LANGUAGE plpgsql AS 'BEGIN COMMIT; v := v + 1; END'");
    assert_eq!(v(&db, "'CALL p(1)'"), 2);
    assert_eq!(v(&db, "'PREPARE p AS SELECT $1::int AS v; EXECUTE p(3)'"), 3);
    assert_eq!(v(&db, "'DECLARE c CURSOR FOR SELECT generate_series(1, 9) AS v; MOVE 3 c; FETCH c'"), 4);
    assert_eq!(db.run("'SHOW work_mem'")["rows"], json!([{"work_mem": "4MB"}]));
    assert_eq!(db.run("'EXPLAIN (COSTS OFF) SELECT'")["rows"], json!([{"QUERY PLAN": "Result"}]));
}

#[test]
fn a_query_can_run_in_parallel() {
    let db = role("in_parallel");
    db.execute("CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 1000) AS n");
    let free = "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0";
    assert!(db.run(format!("'{free}; EXPLAIN SELECT n FROM t'")).to_string().contains("Gather"));
    assert_eq!(db.run(format!("'{free}; SELECT n, now() FROM t'"))["row_count"], 1000);
}

#[test]
fn a_notification_is_delivered() {
    let db = role("notifier");
    db.execute("LISTEN news");
    db.run("$$NOTIFY news, 'hello'$$");
    let heard = wait_for("the notification", || {
        db.execute("SELECT");
        db.client().notifications().iter().next().unwrap()
    });
    assert_eq!(heard.payload(), "hello");
}

#[test]
fn several_statements_are_one_transaction_and_give_the_last_result() {
    let db = role("several");
    db.execute("CREATE TABLE t (n int)");
    assert_fails(&db, "'INSERT INTO t VALUES (1); SELECT 1/0'", "22012", "division by zero");
    assert_fails(&db, "'INSERT INTO t VALUES (2); VACUUM t'", "25001", "transaction block");
    assert_fails(
        &db,
        "$$INSERT INTO t VALUES (4); DO 'BEGIN COMMIT; END'$$",
        "2D000",
        "invalid transaction termination",
    );
    assert_eq!(v(&db, "'LOCK t; INSERT INTO t VALUES (8); SELECT sum(n) AS v FROM t'"), 8);
    let level = "$$SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT current_setting('transaction_isolation') AS v$$";
    assert_eq!(v(&db, level), "serializable");
}

#[test]
fn what_needs_a_client_gets_a_clear_error() {
    let db = role("clientless");
    for control in ["BEGIN", "SELECT 1; COMMIT", "ROLLBACK", "SAVEPOINT s", "PREPARE TRANSACTION 'x'"] {
        assert_fails(&db, literal(control), "0A000", "transaction control");
    }
    db.execute("CREATE TABLE t (n int)");
    assert_fails(&db, "'COPY t TO STDOUT'", "0A000", "COPY");
    assert_fails(&db, "'COPY t FROM STDIN'", "0A000", "COPY");
    assert_fails(&db, "$$DO 'BEGIN COPY t TO STDOUT; END'$$", "0A000", "COPY");
    assert_fails(&db, "'LISTEN news'", "0A000", "LISTEN");
}

#[test]
fn a_deferred_constraint_fails_its_own_step() {
    let db = role("deferred");
    db.execute("CREATE TABLE d (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    assert_fails(&db, "'INSERT INTO d VALUES (1), (1)' ~> 'SELECT 1/0'", "23505", "duplicate key");
    assert_eq!(
        db.lines("SELECT status FROM df.nodes WHERE node_type = 'SQL' ORDER BY id"),
        ["failed", "pending"]
    );
}

#[test]
fn only_a_statement_that_commits_by_itself_is_marked_so() {
    let db = role("committers");
    let id = db.start("$$DO 'BEGIN END'$$ ~> $$DO 'BEGIN COMMIT; END'$$");
    db.result(&id);
    assert_eq!(db.lines(format!("SELECT self_committed FROM df.history('{id}')")), ["f", "t"]);
}

#[test]
fn the_roles_settings_and_isolation_levels_apply() {
    let db = role("isolated");
    for level in ["repeatable read", "serializable"] {
        db.execute(format!("ALTER ROLE isolated SET default_transaction_isolation = '{level}'"));
        let show = "$$SELECT current_setting('transaction_isolation') AS v$$";
        assert_eq!(v(&db, format!("df.join3({show}, {show}, {show}) ~> {show}")), level);
    }
    assert_eq!(v(&db, "'SET TRANSACTION READ ONLY; SELECT 1' ~> 'CREATE TABLE t (); SELECT 2 AS v'"), 2);
    db.execute("ALTER ROLE isolated SET default_transaction_read_only = on; ALTER ROLE isolated SET TimeZone = 'Asia/Tokyo'");
    assert_eq!(v(&db, "$$SELECT current_setting('TimeZone') AS v$$"), "Asia/Tokyo");
    assert_fails(&db, "'DROP TABLE t'", "25006", "read-only");
}

#[test]
fn statement_timeout_applies_to_each_statement_and_a_step_can_set_it() {
    let db = role("impatient");
    db.execute("ALTER ROLE impatient SET statement_timeout = '500ms'");
    assert_fails(&db, "'SELECT pg_sleep(600)'", "57014", "statement timeout");
    db.run("'SET LOCAL statement_timeout = 0; SELECT pg_sleep(0.7)'");
    db.run("repeat('SELECT pg_sleep(0.02);', 30)");
    db.execute("ALTER ROLE impatient RESET statement_timeout");
    assert_fails(&db, "'SET statement_timeout = 50; SELECT pg_sleep(600)'", "57014", "statement timeout");
}

#[test]
fn a_step_has_utc_and_none_of_the_callers_settings_or_temporary_tables() {
    let db = role("callers");
    db.execute("SET TimeZone = 'Asia/Tokyo'; SET work_mem = '77MB'; CREATE TEMP TABLE mine ()");
    let look = "$$SELECT concat_ws(' ', current_setting('TimeZone'), current_setting('DateStyle'), current_setting('work_mem'), to_regclass('mine')) AS v$$";
    assert_eq!(v(&db, look), "UTC ISO, MDY 4MB");
}

#[test]
fn a_step_can_create_and_drop_a_database() {
    let db = role("creator");
    administer("ALTER ROLE creator CREATEDB");
    db.run("'CREATE DATABASE made TEMPLATE template0'");
    assert_eq!(SHARED.connect_to("made").value("SELECT current_database()"), "made");
    db.run("'DROP DATABASE made'");
    assert_eq!(db.int("SELECT count(*) FROM pg_database WHERE datname = 'made'"), 0);
}
