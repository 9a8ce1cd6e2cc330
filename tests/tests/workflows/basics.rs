use outlast_testkit::Cluster;
use serde_json::json;

#[test]
fn every_kind_of_node_runs() {
    let cluster = Cluster::start();
    cluster.create_role("app");
    cluster.connect().execute("SELECT df.grant_usage('app')");
    let app = cluster.connect_as("app", "postgres");
    let first = |graph: &str| app.run(graph)["rows"][0].clone();

    assert_eq!(app.run("'SELECT 1 AS a'"), json!({"rows": [{"a": 1}], "row_count": 1}));
    assert_eq!(first("'SELECT 20 AS n' |=> 'x' ~> 'SELECT $x + 1 AS n'"), json!({"n": 21}));
    assert_eq!(first("df.seq(df.as(df.sql('SELECT ''a'''), 'x'), 'SELECT $x AS v')"), json!({"v": "a"}));
    assert_eq!(app.run("'SELECT 1 AS a' & 'SELECT 2 AS b'")[1]["rows"], json!([{"b": 2}]));
    assert_eq!(first("df.sleep(3600) | 'SELECT 3 AS won'"), json!({"won": 3}));
    assert_eq!(first("'SELECT false' ?> 'SELECT 1 AS arm' !> 'SELECT 2 AS arm'"), json!({"arm": 2}));
    assert_eq!(app.run("df.sleep(0)"), json!({"slept": true, "seconds": 0}));
    assert_eq!(app.run("@> df.break('7')"), json!(7));
    assert_eq!(
        first("'SELECT current_user AS who, session_user AS login'"),
        json!({"who": "app", "login": "app"})
    );

    cluster.connect().execute("CREATE TABLE passes (n serial); GRANT ALL ON passes, passes_n_seq TO app");
    let counted = "df.loop('INSERT INTO passes DEFAULT VALUES RETURNING n' |=> 'p', 'SELECT $p < 50')";
    assert_eq!(first(counted), json!({"n": 50}));
    cluster.assert_clean_log();
}

#[test]
fn signal_resumes_a_wait_and_cancel_interrupts_a_step() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let waiting = db.start("df.wait_for_signal('go') |=> 's' ~> 'SELECT $s.data.n AS n'");
    db.wait_for(format!("SELECT waiting_for FROM df.waiting WHERE instance_id = '{waiting}'"), "signal");
    assert_eq!(db.value(format!("SELECT df.status('{waiting}')")), "running");
    db.execute(format!(r#"SELECT df.signal('{waiting}', 'go', '{{"n": 5}}')"#));
    assert_eq!(db.finish(&waiting), "completed");
    assert_eq!(db.result(&waiting)["rows"], json!([{"n": 5}]));

    db.execute("CREATE TABLE effects (n int)");
    let slow = db.start("'INSERT INTO effects VALUES (1); SELECT pg_sleep(600)'");
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    db.wait_for(sleeping, 1);
    db.execute(format!("SELECT df.cancel('{slow}')"));
    assert_eq!(db.finish(&slow), "cancelled");
    db.wait_for(sleeping, 0);
    assert_eq!(db.int("SELECT count(*) FROM effects"), 0);
    cluster.assert_clean_log();
}

#[test]
fn a_failing_step_fails_only_its_instance() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.run("'SELECT 1'");
    let executors = "SELECT pid FROM outlast.workers WHERE kind = 'executor' ORDER BY started_at LIMIT 1";
    let pid = db.value(executors);
    for (sql, sqlstate, phrase) in [
        ("SELEC 1", "42601", "syntax error"),
        ("SELECT 1/0", "22012", "division by zero"),
        ("DO $x$ BEGIN RAISE 'custom' USING ERRCODE = 'ZZ123'; END $x$", "ZZ123", "custom"),
    ] {
        let id = db.start(outlast_testkit::literal(sql));
        assert_eq!(db.finish(&id), "failed");
        let error = db.json(format!("SELECT error FROM df.runs WHERE id = '{id}'"));
        assert_eq!(error["sqlstate"], sqlstate);
        let message = error["message"].as_str().unwrap();
        assert!(message.starts_with("SQL execution failed: ") && message.contains(phrase), "{message}");
        assert_eq!(db.json(format!("SELECT df.result('{id}')")), json!({ "error": error }));
    }
    assert_eq!(db.run("'SELECT 2 AS n'")["rows"], json!([{"n": 2}]));
    assert_eq!(db.value(executors), pid);
    cluster.assert_clean_log();
}

#[test]
fn engine_tables_can_be_reindexed_rewritten_and_given_indexes_under_load() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.execute("CREATE EXTENSION amcheck; CREATE TABLE effects (n int)");
    let graph = "df.loop('INSERT INTO effects VALUES (1)', 'SELECT to_regclass(''stop'') IS NULL')";
    let ids = [db.start(graph), db.start(graph)];
    for maintenance in [
        "VACUUM FULL outlast.cursor",
        "REINDEX TABLE CONCURRENTLY outlast.cursor",
        "CREATE INDEX CONCURRENTLY ON outlast.journal ((sequence % 7)) WHERE node > 0",
        "CREATE INDEX ON outlast.ending (lower(status))",
        "CREATE TABLE stop ()",
    ] {
        let before = db.int("SELECT count(*) FROM effects");
        db.wait_until(format!("SELECT count(*) > {before} + 20 FROM effects"));
        db.execute(maintenance);
    }
    assert_eq!(ids.map(|id| db.finish(&id)), ["completed", "completed"]);
    let indexes = "FROM pg_class WHERE relkind = 'i' AND relnamespace = 'outlast'::regnamespace";
    db.execute(format!("SELECT bt_index_check(oid, heapallindexed => true) {indexes}"));
    cluster.assert_clean_log();
}
