//! Instances are purged some time after they end.

use outlast_testkit::Cluster;

#[test]
fn retention_runs_by_default_and_counts_from_the_end() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let recent = db.start("'SELECT 1/0', 'recent'");
    db.start("df.sleep(600), 'running'");
    // More than one batch, with large values and unread signals.
    db.execute("SELECT df.signal(df.start($$SELECT repeat('x', 50000)$$ |=> 'x' ~> 'SELECT length($x)', 'old'), 's') FROM generate_series(1, 100)");
    let last = db.start("df.sleep(600), 'old'");
    db.execute(format!("SELECT df.cancel('{last}')"));
    db.wait_for("SELECT count(*) FROM df.runs WHERE ended_at IS NOT NULL", 102);
    db.execute(format!(
        "UPDATE outlast.instance SET created_at = created_at - interval '40 days';
         UPDATE outlast.ending SET created_at = created_at - interval '40 days',
             ended_at = ended_at - interval '1 day' * CASE WHEN outlast._id(instance) = '{recent}' THEN 29 ELSE 31 END"
    ));
    cluster.restart();
    let db = cluster.connect();
    let labels = "SELECT string_agg(label, ' ' ORDER BY label) FROM df.instances";
    db.wait_for(labels, "recent running");
    cluster.reload_with("pg_durable.retention_days", 7);
    db.wait_for(labels, "running");
    for table in ["ending", "journal", "blob", "signal", "inbox"] {
        assert_eq!(db.int(format!("SELECT count(*) FROM outlast.{table}")), 0, "{table}");
    }
    assert!(db.start("'SELECT 1'") > last, "a purged instance's id is not used again");
}

#[test]
fn a_shorter_retention_reaches_a_database_whose_workers_have_left() {
    let cluster = Cluster::builder().set("outlast.idle_timeout", "50ms").start();
    let db = cluster.connect();
    db.run("'SELECT 1'");
    db.wait_for("SELECT count(*) FROM outlast.workers WHERE kind <> 'launcher'", 0);
    cluster.reload_with("outlast.retention", "1s");
    db.wait_for("SELECT count(*) FROM df.instances", 0);
    db.start("'SELECT 2'");
    db.wait_for("SELECT count(*) FROM df.instances", 0);
}
