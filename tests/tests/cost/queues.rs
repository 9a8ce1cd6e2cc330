//! Queues and their partitions.

use outlast_tests::faults::Armed;

use crate::*;

const TABLES: &[&str] = &["admission", "queue_notice"];

fn start() -> (Cluster, Session) {
    let cluster = builder().start();
    let db = cluster.connect();
    db.execute(
        "CREATE TABLE log (n serial, input int);
         SELECT df.define('job', 'INSERT INTO log (input) VALUES ($input)'), df.define('held', df.wait_for_signal('go'))",
    );
    (cluster, db)
}

fn submit(db: &Session, count: i64, arguments: &str) {
    db.execute(format!(
        "SELECT count(df.submit('job', to_jsonb(g), {arguments})) FROM generate_series(1, {count}) g"
    ));
}

fn await_notices(db: &Session) {
    db.wait_for(
        "SET enable_indexscan = off; SET enable_bitmapscan = off; SELECT count(*) FROM outlast.queue_notice",
        0,
    );
}

#[test]
fn a_partitioned_queue_drains_in_linear_work_under_an_old_snapshot() {
    for partitions in [1, 2, 30] {
        let (cluster, db) = start();
        let _old = old_snapshot(&cluster);
        db.execute("SELECT df.create_queue('q', partition_concurrency => 1)");
        submit(&db, 400, &format!("queue => 'q', partition_key => (g % {partitions})::text"));
        db.wait_for("SELECT count(*) FROM log", 400);
        let steps =
            format!("SELECT input - lag(input) OVER (PARTITION BY input % {partitions} ORDER BY n) FROM log");
        assert_eq!(
            db.int(format!("SELECT count(*) FROM ({steps}) AS s (step) WHERE step <> {partitions}")),
            0
        );
        assert_linear(&cluster, TABLES, 400);
    }
}

#[test]
fn urgent_arrivals_do_not_pass_all_who_have_left_the_line() {
    let (cluster, db) = start();
    let _old = old_snapshot(&cluster);
    db.execute("SELECT df.create_queue('q')");
    submit(&db, 500, "queue => 'q'");
    db.wait_for("SELECT count(*) FROM log", 500);
    for _ in 0..100 {
        db.execute("SELECT df.submit('job', '0', queue => 'q', priority => 1)");
        await_notices(&db);
    }
    db.wait_for("SELECT count(*) FROM log", 600);
    assert_linear(&cluster, TABLES, 600);
}

#[test]
fn cancelling_a_full_partition_takes_linear_work_in_either_order() {
    for (order, has_old_snapshot) in [("ASC", false), ("ASC", true), ("DESC", true)] {
        let (cluster, db) = start();
        let _old = has_old_snapshot.then(|| old_snapshot(&cluster));
        db.execute("SELECT df.create_queue('q', partition_concurrency => 1)");
        db.execute("SELECT df.submit('held', queue => 'q', partition_key => 'p')");
        submit(&db, 1500, "queue => 'q', partition_key => 'p'");
        await_notices(&db);
        db.wait_for("SELECT count(parked) FROM outlast.admission", 1500);
        db.execute(format!(
            "SELECT count(df.cancel(id)) FROM (SELECT id FROM outlast.instance WHERE number > 1 ORDER BY number {order}) AS i"
        ));
        db.wait_for("SELECT count(*) FROM outlast.admission", 1);
        assert_linear(&cluster, TABLES, 1500);
    }
}

#[test]
fn another_queue_admits_in_the_first_turn_of_a_bulk() {
    let (cluster, db) = start();
    db.execute("SELECT df.create_queue('bulk', 1), df.create_queue('other')");
    cluster.reload_with("outlast.enabled", "off");
    db.wait_for(WORKERS, 0);
    submit(&db, 2500, "queue => 'bulk'");
    submit(&db, 1, "queue => 'other'");
    submit(&db, 100, "queue => 'bulk'");
    let _second_turn = Armed::script(&cluster, "dispatcher.admit", "pass pause");
    cluster.reload_with("outlast.enabled", "on");
    db.wait_for("SELECT queue FROM outlast.admission WHERE admitted_at IS NOT NULL", "other");
    assert!(db.int("SELECT count(*) FROM outlast.queue_notice WHERE queue = 'bulk'") > 2000);
}

#[test]
fn notices_that_name_no_queue_are_sorted_before_any_is_admitted() {
    let (cluster, db) = start();
    db.execute("SELECT df.create_queue('q', 1); BEGIN");
    submit(&db, 300, "queue => 'q', priority => g");
    db.execute("UPDATE outlast.queue_notice SET queue = DEFAULT; COMMIT");
    db.wait_for("SELECT input FROM log WHERE n = 1", 300);
    cluster.assert_no_crash();
}
