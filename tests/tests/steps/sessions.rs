//! What a client's session gets as it starts and loses as it ends, and where a step differs.

use outlast_testkit::{Cluster, upgrade_pair};

use crate::twins::Twins;

fn one_executor(role_settings: &[&str]) -> Twins {
    Twins::start(
        Cluster::builder().set("outlast.max_executors", 1).set("wal_level", "logical"),
        role_settings,
    )
}

#[test]
fn a_roles_libraries_are_loaded_and_a_missing_one_fails_the_step() {
    let twins =
        one_executor(&["session_preload_libraries = auto_explain", "auto_explain.log_min_duration = 0"]);
    assert!(twins.both("SELECT sum(n) FROM counter").log.concat().contains("Seq Scan on counter"));

    twins.by_step.execute("ALTER ROLE app SET session_preload_libraries = absent");
    for _ in 0..2 {
        let [error, ..] = twins.as_step("SELECT jot('unaudited')").error.unwrap();
        assert!(error.starts_with("58P01: could not access file \"absent\""), "{error}");
    }
    assert_eq!(twins.by_step.int("SELECT count(*) FROM note"), 0);
}

#[test]
fn a_repeated_statement_is_logged_each_time() {
    let twins = one_executor(&["log_statement = 'mod'", "log_min_duration_statement = 0"]);
    for _ in 0..4 {
        assert_eq!(
            twins.both("DELETE FROM note").log,
            ["LOG:  statement: DELETE FROM note", "LOG:  duration:"]
        );
        assert_eq!(twins.both("TABLE note").log, ["LOG:  duration:  statement: TABLE note"]);
    }
}

#[test]
fn a_transaction_timeout_fails_its_step_once() {
    let mut builder = Cluster::builder();
    if outlast_testkit::Installation::chosen().unwrap().major < 17 {
        let Some((_, newer)) = upgrade_pair() else { return };
        builder = builder.major(newer);
    }
    let twins = Twins::start(builder, &[]);
    let swallow = "BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END";
    for (role_has_it, sql) in [
        (
            false,
            "SET LOCAL transaction_timeout = '1s'; SELECT nextval('item_id_seq'), pg_sleep(60)".to_owned(),
        ),
        (true, "SELECT nextval('item_id_seq'), jot('lost'), pg_sleep(60)".to_owned()),
        (true, "SELECT nextval('item_id_seq'); INSERT INTO late VALUES ('SELECT pg_sleep(60)')".to_owned()),
        (
            true,
            format!(
                "DO 'BEGIN PERFORM jot(''kept''); COMMIT; {swallow}; PERFORM jot(''lost''); COMMIT; END'"
            ),
        ),
    ] {
        if role_has_it {
            twins.by_step.execute("ALTER ROLE app SET transaction_timeout = '1s'");
        }
        let (psql, step) = (twins.in_psql(&sql), twins.as_step(&sql));
        for seen in [&psql, &step] {
            assert!(seen.error.as_ref().is_some_and(|[error, ..]| error.starts_with("25P04")), "{seen:?}");
        }
        // The sequence counts the runs.
        assert_eq!(step.state, psql.state, "{sql}");
    }
    assert_eq!(twins.both("SET transaction_timeout = 0; SELECT pg_sleep(1.2)").error, None);
    assert_eq!(twins.cluster.log_lines(&["pg_outlast executor|FATAL"]), [""; 0]);
}

#[test]
fn replication_slots_and_origins_end_with_their_step() {
    let twins = one_executor(&[]);
    let db = &twins.by_step;
    db.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    db.execute("SELECT pg_replication_origin_create('elsewhere')");
    let id =
        db.start("$$SELECT pg_logical_slot_get_binary_changes('feed', NULL, NULL, 'no', 'such option')$$");
    assert_eq!(db.finish(&id), "failed");
    let result = db.run(
        "$$SELECT pg_create_physical_replication_slot('brief', true, true)$$
         ~> $$SELECT pg_replication_origin_session_setup('elsewhere')$$
         ~> $$SELECT string_agg(concat_ws(' ', slot_name, active, pg_replication_origin_session_is_setup()), ',') AS v
              FROM pg_replication_slots$$",
    );
    assert_eq!(result["rows"][0]["v"], "feed f f");
}

#[test]
fn exit_on_error_fails_a_step_and_not_its_executor() {
    let twins = one_executor(&["exit_on_error = on"]);
    let sql = "SELECT 1 / (nextval('item_id_seq') * 0)";
    let (psql, step) = (twins.in_psql(sql), twins.as_step(sql));
    assert_eq!((step.error, step.state), (psql.error, psql.state));
}

/// The manual lists these. `tests/compat/steps.rs` has the statements that are refused.
#[test]
fn the_known_differences_are_as_the_manual_says() {
    let twins = one_executor(&[]);
    twins.both("SET app.tenant = 'a'; CREATE TEMP TABLE t AS SELECT 1");
    for (sql, in_psql, as_step) in [
        ("SELECT current_setting('app.tenant', true) IS NULL AS v", "v=t", "v=f"),
        ("SELECT inet_client_addr() IS NULL AS v", "v=f", "v=t"),
        ("SET temp_buffers = '16MB'; SELECT 1 AS v", "v=1", "22023"),
        ("SET DateStyle = German; SELECT date '2031-04-05' AS v", "v=05.04.2031", "v=2031-04-05"),
    ] {
        let outcomes = [twins.in_psql(sql), twins.as_step(sql)].map(|seen| {
            seen.error.as_ref().map_or_else(|| seen.only_cell(), |[error, ..]| error[..5].to_owned())
        });
        assert_eq!(outcomes, [in_psql, as_step], "{sql}");
    }
    assert_eq!(twins.as_step("SELECT 1 / 0").log, [""; 0]);
}
