//! Sequences, conditions, joins, races and loops.

use serde_json::json;

use crate::{assert_fails, role, v};

#[test]
fn conditions_are_true_as_in_pg_durable() {
    let db = role("truth");
    let is_true =
        |value: &str| v(&db, format!("$$SELECT {value}$$ ?> 'SELECT true AS v' !> 'SELECT false AS v'"));
    for value in
        ["1 WHERE false", "NULL", "false, true", "0.0", "'[]'::json", "'{}'::jsonb", "' No '", "'f'", "''"]
    {
        assert_eq!(is_true(value), false, "{value}");
    }
    for value in ["true", "-1", "'off'", "'n'", "'[0]'::json"] {
        assert_eq!(is_true(value), true, "{value}");
    }
}

#[test]
fn if_rows_tests_a_named_sql_result() {
    let db = role("if_rows");
    let test = "df.if_rows('r', 'SELECT 1 AS v', 'SELECT 2 AS v')";
    assert_eq!(v(&db, format!("'SELECT false' |=> 'r' ~> {test}")), 1);
    assert_eq!(v(&db, format!("'SELECT 1 WHERE false' |=> 'r' ~> {test}")), 2);
    assert_fails(&db, test, "42704", "not found");
    assert_fails(&db, format!("df.sleep(0) |=> 'r' ~> {test}"), "42704", "not found");
    assert_fails(&db, format!("'SELECT 1' & 'SELECT 2' |=> 'r' ~> {test}"), "42804", "is not a SQL result");
}

#[test]
fn a_join_gives_results_in_argument_order_and_nests() {
    let (db, slept) = (role("joins"), json!({"slept": true, "seconds": 0}));
    let none = json!({"rows": [], "row_count": 0});
    assert_eq!(
        db.run("df.join3('SELECT WHERE false', df.sleep(0), @> df.break('3'))"),
        json!([none, slept, 3])
    );
    assert_eq!(db.run("df.sleep(0) & df.sleep(0) & 'SELECT WHERE false'"), json!([[slept, slept], none]));
}

#[test]
fn a_join_keeps_a_name_that_one_branch_rebinds_and_branches_see_only_their_own() {
    let db = role("join_names");
    assert_eq!(v(&db, "'SELECT 1' |=> 'x' ~> (('SELECT 2' |=> 'x') & 'SELECT 3') ~> 'SELECT $x AS v'"), 2);
    let apart =
        db.run("'SELECT 1' |=> 'x' ~> (('SELECT 2' |=> 'x') & (df.sleep_for('50 ms') ~> 'SELECT $x AS v'))");
    assert_eq!(apart[1]["rows"][0]["v"], 1);
    assert_eq!(v(&db, "(df.sleep(600) | ('SELECT 4' |=> 'x')) ~> 'SELECT $x AS v'"), 4);
}

#[test]
fn a_loop_keeps_names_between_passes_wherever_it_stands() {
    let db = role("loop_names");
    let count = "df.loop('SELECT coalesce($n?, 0) + 1 AS v' |=> 'n', 'SELECT $n < 2')";
    let ids = [db.start(count), db.start(format!("'SELECT 1' ~> {count} ~> 'SELECT $n AS v'"))];
    for id in ids {
        assert_eq!(db.result(&id)["rows"][0]["v"], 2);
        // Neither pass changed a row, so they began a second apart.
        assert_eq!(
            db.value(format!("SELECT ended_at - created_at >= '1 s' FROM df.runs WHERE id = '{id}'")),
            "t"
        );
    }
}

#[test]
fn a_loop_that_changes_rows_drains_without_pause_and_in_bounded_storage() {
    let db = role("drains");
    db.execute("CREATE TABLE items AS SELECT generate_series(1, 1500) AS n");
    // At a second a pass, this would outlast the test's patience.
    let id = db.start(
        "df.loop('DELETE FROM items WHERE n = (SELECT min(n) FROM items)', 'SELECT min(n) FROM items')",
    );
    db.result(&id);
    assert_eq!(
        db.lines(format!(
            "SELECT current_execution_id, (SELECT count(*) FROM items) FROM df.instance_info('{id}')"
        )),
        ["1500|0"]
    );
    assert!(db.int(format!("SELECT count(*) FROM df.history('{id}')")) < 3000);
}

#[test]
fn what_comes_before_a_loop_runs_once_and_loops_compose_with_joins_races_and_breaks() {
    let db = role("loops");
    db.execute("CREATE TABLE once (n int); CREATE TABLE t (n serial)");
    let body = "('INSERT INTO t DEFAULT VALUES RETURNING n' |=> 'n') & 'SELECT 1'";
    db.run(format!("'INSERT INTO once VALUES (1)' ~> (df.loop({body}, 'SELECT $n < 5') | df.sleep(600))"));
    assert_eq!(db.lines("SELECT (SELECT count(*) FROM once), count(*) FROM t"), ["1|5"]);
    let leave = "'SELECT $n = 9' ?> df.break('$n') !> 'SELECT 1'";
    assert_eq!(
        db.run(format!("df.loop({body} ~> df.join3({leave}, 'SELECT 1', 'SELECT 2'), 'SELECT true')")),
        9
    );
    assert_eq!(db.run("df.loop('SELECT 1', df.sleep(600) | df.break('4'))"), 4);
    assert_eq!(db.run("@> ((@> df.break('1')) ~> df.break('2'))"), 2);
}

#[test]
fn long_steps_stall_nobody_and_roll_back_when_they_lose_a_race() {
    let db = role("races");
    db.execute("CREATE TABLE t (n int); CREATE PROCEDURE slow() LANGUAGE sql AS 'INSERT INTO t VALUES (1); SELECT pg_sleep(600)'");
    let id = db.start("df.join3('CALL slow()', 'CALL slow()', 'CALL slow()') | df.wait_for_signal('stop')");
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'races' AND wait_event = 'PgSleep'";
    db.wait_for(sleeping, 3);
    assert_eq!(v(&db, "'SELECT 3 AS v'"), 3);
    db.execute(format!("SELECT df.signal('{id}', 'stop')"));
    db.wait_for(sleeping, 0);
    assert_eq!((db.finish(&id).as_str(), db.int("SELECT count(*) FROM t")), ("completed", 0));
}
