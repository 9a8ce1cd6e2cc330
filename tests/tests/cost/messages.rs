//! An instance's inbox and signals.

use crate::*;

fn start(builder: Builder) -> (Cluster, Session) {
    let cluster = builder.start();
    let db = cluster.connect();
    db.execute(
        "CREATE TABLE log (n serial, data int);
         SELECT df.define('listener', ('SELECT generate_series(1, 1000)' |=> 'items') ~> df.for_each('items', 'item',
             (df.wait_for_signal('go') |=> 's') ~> 'INSERT INTO log (data) VALUES ($s.data)', concurrency => 1))",
    );
    (cluster, db)
}

fn send(db: &Session, id: &str, data: i64) {
    db.execute(format!("SELECT df.send('{id}', 'go', '{data}')"));
}

#[test]
fn an_instance_does_not_pass_the_messages_that_it_has_read_under_an_old_snapshot() {
    let (cluster, db) = start(builder());
    let (id, _old) = (db.value("SELECT df.submit('listener')"), old_snapshot(&cluster));
    for data in 1..=800 {
        send(&db, &id, data);
    }
    db.wait_for("SELECT count(*), count(*) FILTER (WHERE n = data) FROM log", "800|800");
    // Each signal is several reads, by several processes, and each of those keeps a floor of its own.
    assert_linear(&cluster, &["inbox", "signal"], 800 * 5);
}

#[test]
fn a_message_that_commits_after_many_later_ones_is_read() {
    let (cluster, db) = start(builder().set("max_prepared_transactions", 1));
    let id = db.value("SELECT df.submit('listener')");
    let (signaller, canceller) = (cluster.connect(), cluster.connect());
    signaller.execute(format!("BEGIN; SELECT df.send('{id}', 'go', '0'); PREPARE TRANSACTION 'p'"));
    canceller.execute(format!("BEGIN; SELECT df.cancel('{id}')"));
    for data in 1..=100 {
        send(&db, &id, data);
        db.wait_until(format!("SELECT count(*) = {data} FROM log"));
    }
    signaller.execute("COMMIT PREPARED 'p'");
    db.wait_for("SELECT n FROM log WHERE data = 0", 101);
    canceller.execute("COMMIT");
    db.wait_for("SELECT status FROM outlast.ending", "cancelled");
}

#[test]
fn signals_sent_by_turns_to_two_instances_are_not_counted_for_each() {
    let (cluster, db) = start(builder().set("outlast.enabled", "off"));
    let ids = [(); 2].map(|()| db.value("SELECT df.submit('listener')")).join(",");
    db.execute(format!(
        "SELECT count(df.send(('{{{ids}}}'::text[])[1 + g % 2], 'go')) FROM generate_series(1, 1000) g"
    ));
    assert_linear(&cluster, &["inbox", "signal"], 1000);
}
