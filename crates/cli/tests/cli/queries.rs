use outlast_testkit::Cluster;

use crate::program::{exits, outlast};

#[test]
fn search_activity_and_metrics_agree_with_the_views_and_show_only_ones_own() {
    let cluster = Cluster::start();
    let admin = cluster.connect();
    cluster.create_role("app");
    // Ids grow a digit midway.
    admin.execute("SELECT df.grant_usage('app'), setval('outlast.instance_number', 4294967290)");
    let app = cluster.connect_as("app", "postgres");
    let secret = admin.value("SELECT df.start('SELECT 1', 'secret 100%')");
    let ids = app.lines(
        "SELECT df.start((ARRAY['SELECT 1', 'SELECT 1 / 0', df.wait_for_signal('go')])[1 + n % 3], 'Order ' || n)
         FROM generate_series(0, 11) AS n",
    );
    app.execute(format!("SELECT df.cancel('{}')", ids[2]));
    admin.wait_until(
        "SELECT count(ended_at) = 10 AND count(*) FILTER (WHERE status = 'running') = 3 FROM df.runs",
    );

    for status in ["NULL", "'pending'", "'running'", "'completed'", "'failed'", "'cancelled'"] {
        let mut paged: Vec<String> = Vec::new();
        loop {
            let before = paged.last().map_or("NULL".into(), |id| format!("'{id}'"));
            let page = app.lines(format!("SELECT id FROM df.search(NULL, {status}, {before}, 3)"));
            if page.is_empty() {
                break;
            }
            paged.extend(page);
        }
        let all = format!(
            "SELECT id FROM df.runs WHERE status = coalesce({status}, status) ORDER BY length(id) DESC, id DESC"
        );
        assert_eq!(paged, app.lines(all), "{status}");
    }
    assert_eq!(app.lines("SELECT label FROM df.search('oRDER 1')"), ["Order 11", "Order 10", "Order 1"]);
    assert_eq!(admin.lines("SELECT id FROM df.search('%')"), [secret.as_str()]);
    assert_eq!(admin.lines(format!("SELECT label FROM df.search('{secret}')")), ["secret 100%"]);
    assert_eq!(app.int(format!("SELECT count(*) FROM df.search('{secret}')")), 0);
    exits(4, &mut outlast(&cluster, &["show", &secret, "-U", "app"]));

    let totals = "SELECT sum(submitted), sum(completed), sum(failed), sum(cancelled),
                         (array_agg(backlog))[1], (array_agg(backlog))[60] FROM df.activity()";
    assert_eq!(app.rows(totals), [["12", "4", "4", "1", "0", "3"]]);
    assert_eq!(app.rows(totals.replace("activity()", "activity('1 day')")), app.rows(totals));
    assert_eq!(admin.rows(totals), [["13", "5", "4", "1", "0", "3"]]);

    let completed = "SELECT value FROM outlast.metrics WHERE name = 'outlast_instances' AND labels ->> 'status' = 'completed'";
    assert_eq!(app.int(completed), 4);
    admin.execute("GRANT pg_monitor TO app");
    assert_eq!(app.int(completed), 5);

    for call in [
        "search(status => 'x')",
        "search(before_id => 'x')",
        "search(parent_id => 'x')",
        "search(page_size => NULL)",
        "activity('0')",
        "activity(NULL)",
        "activity(buckets => 0)",
    ] {
        assert_eq!(app.error(format!("SELECT * FROM df.{call}")).code, "22023", "{call}");
    }
}

#[test]
fn every_kind_of_ending_reaches_the_indexes_that_lists_use() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let cancelled = db.start("df.wait_for_signal('go')");
    db.execute(format!("CREATE EXTENSION amcheck; SELECT df.cancel('{cancelled}')"));
    for graph in
        ["'SELECT 1'", "'SELECT 1 / 0'", "df.with_undo('SELECT 1', 'SELECT 1 / 0') ~> 'SELECT 1 / 0'"]
    {
        db.start(graph);
    }
    db.wait_for("SELECT count(ended_at) FROM df.runs", 4);
    db.execute(
        "SELECT bt_index_check(indexrelid, heapallindexed => true) FROM pg_index WHERE indrelid = 'outlast.ending'::regclass;
         SET enable_seqscan = off",
    );
    assert_eq!(db.int("SELECT count(*) FROM outlast.ending WHERE status <> 'completed'"), 3);
    assert_eq!(db.int("SELECT count(*) FROM outlast.ending WHERE failed_undo"), 1);
}
