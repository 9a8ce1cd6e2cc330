//! `df.for_each`.

use outlast_testkit::http::{Gate, Reply, Server};
use serde_json::{Value, json};

use crate::*;

fn firsts(results: &Value) -> Vec<Value> {
    results.as_array().unwrap().iter().map(|result| result["rows"][0]["v"].clone()).collect()
}

#[test]
fn results_come_in_input_order_from_rows_or_an_array() {
    let (_cluster, db) = start();
    let rows = "('SELECT g FROM generate_series(3, 1, -1) g' |=> 'xs')
                ~> df.for_each('xs', 'x', 'SELECT $x.g AS v, pg_sleep($x.g * 0.05)')";
    assert_eq!(firsts(&db.run(rows)), [3, 2, 1]);
    let array = r#"($$SELECT '["a", "b"]'::jsonb AS list$$ |=> 'r') ~> df.for_each('r.list', 'x', 'SELECT upper($x) AS v')"#;
    assert_eq!(firsts(&db.run(array)), ["A", "B"]);
    assert_eq!(
        db.run("('SELECT 1 WHERE false' |=> 'xs') ~> df.for_each('xs', 'x', df.fail('no'))"),
        json!([])
    );

    db.execute("SELECT df.define('each', df.for_each('input.list', 'x', 'SELECT $x.n AS v'))");
    let id = db.value(r#"SELECT df.submit('each', '{"list": [{"n": 5}, {"n": 6}]}')"#);
    assert_eq!(firsts(&db.result(&id)), [5, 6]);
}

#[test]
fn no_more_items_run_at_once_than_asked() {
    let (_cluster, db) = start();
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |_| Reply::text("ok").after(&held));
    let id = db.start(format!(
        "('SELECT generate_series(1, 20)' |=> 'xs') ~> df.for_each('xs', 'x', df.http('{}'), concurrency => 3)",
        server.url("/")
    ));
    server.wait_for(3);
    assert_eq!(db.lines(format!("SELECT total, done FROM df.progress('{id}')")), ["20|0"]);
    gate.open();
    db.result(&id);
    assert_eq!((server.request_count(), server.peak_concurrency()), (20, 3));
}

#[test]
fn a_failed_item_stops_the_rest_unless_failures_are_collected() {
    let (_cluster, db) = start();
    let each = |options| {
        format!(
            "('SELECT g FROM generate_series(-1, 1) g' |=> 'xs')
             ~> df.for_each('xs', 'x', note('$x.g') ~> 'SELECT 6 / $x.g AS v', 1{options})"
        )
    };
    assert!(failure(&db, &db.start(each(""))).starts_with("22012|FOR_EACH item"));
    assert_eq!(take_log(&db), "-1 0");
    let results = db.run(each(", collect_failures => true"));
    assert_eq!(firsts(&results), [json!(-6), Value::Null, json!(6)]);
    assert_eq!(results[1]["error"]["sqlstate"], "22012");
    assert_eq!(
        db.run(each(", true, keep_results => false")),
        json!({"total": 3, "succeeded": 2, "failed": 1})
    );
}

#[test]
fn the_state_stays_small_and_each_item_runs_once_across_a_crash() {
    let (cluster, db) = start();
    let id = db.start(
        "('SELECT g FROM generate_series(1, 4000) g' |=> 'xs')
         ~> df.for_each('xs', 'x', note('$x.g') || $$ RETURNING repeat('x', 2000)$$, keep_results => false)",
    );
    db.wait_until("SELECT count(*) > 1000 FROM log");
    assert!(db.int("SELECT coalesce(max(pg_column_size(c.*)), 0) FROM outlast.cursor c") < 8192);
    cluster.kill_and_restart();
    let db = cluster.connect();
    assert_eq!(db.result(&id)["succeeded"], 4000);
    assert_eq!(db.lines("SELECT count(*), count(DISTINCT tag) FROM log"), ["4000|4000"]);
    // The payloads came to 8 MB.
    assert!(db.int(format!("SELECT sum(length(result::text)) FROM df.history('{id}')")) < 1 << 20);
}
