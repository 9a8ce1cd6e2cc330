//! An executor stays warm, and yet each step finds a fresh session.

use crate::{administer, assert_fails, role, v};

#[test]
fn nothing_that_a_step_leaves_reaches_the_next() {
    let db = role("leftovers");
    administer("CREATE ROLE hat; GRANT hat TO leftovers");
    let mess = "$$SET work_mem = '77MB'; CREATE TEMP TABLE mess (n int); PREPARE p AS SELECT 1; SET search_path = nowhere;
        DECLARE c CURSOR WITH HOLD FOR SELECT 1; SELECT pg_advisory_lock(77); SET ROLE hat$$";
    let committed = "$$DO 'BEGIN SET work_mem = ''77MB''; CREATE TEMP TABLE mess (); SET ROLE hat; COMMIT; PERFORM 1/0; END'$$";
    let look = "$$SELECT concat_ws(' ', current_user, current_setting('work_mem'), current_schema, to_regclass('mess'),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 77)) AS v$$";
    for graph in [
        format!("{mess} ~> {look}"),
        format!("df.catch({mess} || '; SELECT 1/0', {look})"),
        format!("df.catch({committed}, {look})"),
    ] {
        assert_eq!(v(&db, graph), "leftovers 4MB leftovers 0 0 0");
    }
    db.execute("CREATE SEQUENCE s");
    assert_fails(&db, "$$SELECT nextval('s')$$ ~> 'SELECT lastval()'", "55000", "not yet defined");
}

#[test]
fn a_seed_does_not_make_later_steps_predictable() {
    let db = role("seeds");
    let draw = || v(&db, "'SELECT setseed(0.5)' ~> 'SELECT random() AS v'");
    assert_ne!(draw(), draw());
}

#[test]
fn a_repeated_statement_sees_new_definitions() {
    let db = role("plans");
    db.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE FUNCTION f(numeric) RETURNS int RETURN 1");
    let read = "'SELECT *, f(1) AS v FROM t'";
    let change = "'ALTER TABLE t ADD m int DEFAULT 5; CREATE FUNCTION f(int) RETURNS int RETURN 2'";
    let result = db.run(format!("{read} ~> {read} ~> {read} ~> {change} ~> {read}"));
    assert_eq!(result["rows"][0], serde_json::json!({"n": 1, "m": 5, "v": 2}));
}

#[test]
fn a_repeated_statement_sees_the_current_time() {
    let db = role("clocks");
    let read = "$$SELECT 'now'::timestamptz = now() AND statement_timestamp() >= now() AS v$$";
    assert_eq!(v(&db, format!("{read} ~> {read} ~> {read} ~> {read}")), true);
}
