//! The views and functions that show what instances are doing.

use outlast_testkit::Cluster;

use crate::{role, role_in, wait_for_wait};

#[test]
fn lists_are_paged_newest_first_and_filtered() {
    let db = role("lists");
    let ids = ["'SELECT 1', 'a'", "'SELECT 1/0', 'a'", "df.sleep(600), 'b'", "'SELECT 1/0'", "df.sleep(600)"]
        .map(|g| db.start(g));
    db.execute(format!("SELECT df.cancel('{}')", ids[4]));
    assert_eq!([0, 1, 3].map(|at| db.finish(&ids[at])), ["completed", "failed", "failed"]);
    wait_for_wait(&db, &ids[2], "sleep");
    for (status, label, expected) in [
        ("NULL", "NULL", &[4, 3, 2, 1, 0][..]),
        ("NULL", "'a'", &[1, 0]),
        ("'failed'", "NULL", &[3, 1]),
        ("'failed'", "'a'", &[1]),
        ("'running'", "NULL", &[2]),
        ("'cancelled'", "NULL", &[4]),
        ("'completed'", "NULL", &[0]),
    ] {
        let mut cursor = "NULL".to_owned();
        for (place, at) in expected.iter().enumerate() {
            let page = db.rows(format!(
                "SELECT instance_id, next_cursor FROM df.list_instances({status}, 1, {label}, {cursor})"
            ));
            assert_eq!(
                (&page[0][0], page[0][1] == "NULL"),
                (&ids[*at], place + 1 == expected.len()),
                "{status} {label}"
            );
            cursor = format!("'{}'", page[0][1]);
        }
    }
}

#[test]
fn a_root_loop_has_an_execution_for_each_pass() {
    let db = role("monitor");
    db.execute("CREATE TABLE t (n serial)");
    let id =
        db.start("df.loop('INSERT INTO t DEFAULT VALUES RETURNING n' |=> 'n', 'SELECT $n < 3'), 'three'");
    db.result(&id);
    assert_eq!(
        db.lines(format!("SELECT label, function_name, function_version, current_execution_id, status, output::jsonb->'rows' FROM df.instance_info('{id}')")),
        [r#"three|pg_durable::orchestration::execute-function-graph|1.0.0|3|completed|[{"n": 3}]"#]
    );
    assert_eq!(db.int("SELECT execution_count FROM df.list_instances()"), 3);
    assert_eq!(
        db.lines(format!("SELECT execution_id, status FROM df.instance_executions('{id}', 2)")),
        ["3|Completed", "2|ContinuedAsNew"]
    );
    assert_eq!(
        db.lines("SELECT DISTINCT status_details->>'execution_id' FROM df.nodes"),
        [format!("{id}::3")]
    );
}

#[test]
fn nodes_show_their_links_their_unsubstituted_text_and_what_was_skipped() {
    let db = role("nodes");
    let id = db.start(
        "'SELECT 1' |=> 'n' ~> ('SELECT $n' ?> (df.wait_for_signal('go') & 'SELECT 2') !> 'SELECT 3')",
    );
    let nodes = format!(
        "SELECT node_type, status, inferred_status, inferred_status_from_ancestor_id FROM df.instance_nodes('{id}')
         WHERE query = 'SELECT 3' OR node_type IN ('IF', 'SIGNAL') ORDER BY 1"
    );
    db.wait_for(&nodes, "IF|running|running|NULL\nSIGNAL|running|running|NULL\nSQL|pending|pending|NULL");
    assert_eq!(
        db.lines(format!("SELECT status, duration_ms, output FROM df.instance_executions('{id}')")),
        ["Running|0|NULL"]
    );
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    db.result(&id);
    let fork = db.value("SELECT id FROM df.nodes WHERE node_type = 'IF'");
    assert_eq!(db.lines(&nodes)[2], format!("SQL|pending|skipped|{fork}"));
    let linked = "WITH n AS MATERIALIZED (TABLE df.nodes)
        SELECT l.result_name, l.result->'rows', c.query, e.status_details FROM df.instances i
        JOIN n root ON root.id = i.root_node JOIN n l ON l.id = root.left_node JOIN n f ON f.id = root.right_node
        JOIN n c ON f.query = format('{\"condition_node\":\"%s\"}', c.id) JOIN n e ON e.id = f.right_node";
    assert_eq!(db.lines(linked), [r#"n|[{"?column?": 1}]|SELECT $n|NULL"#]);
    let branch = db.value("SELECT id FROM df.nodes WHERE query = 'SELECT 2'");
    assert_eq!(
        db.value(format!("SELECT status_details->>'execution_id' FROM df.nodes WHERE id = '{branch}'")),
        format!("{id}::1::{branch}::1")
    );
    assert_eq!(
        db.lines(format!("SELECT count(*), max(execution_id) FROM df.instance_nodes('{id}', 9)")),
        ["8|1"]
    );
}

#[test]
fn metrics_count_every_roles_instances_and_ids_count_up_past_eight_digits() {
    let cluster = Cluster::start();
    let (db, app) = (cluster.connect(), role_in(&cluster, "app"));
    db.execute("SELECT setval('outlast.instance_number', 4294967294)");
    let ids = ["'SELECT 1'", "'SELECT 1/0'", "df.sleep(600)", "df.sleep(600)"].map(|graph| app.start(graph));
    assert_eq!(ids[..2], ["ffffffff", "100000000"]);
    app.execute(format!("SELECT df.cancel('{}')", ids[2]));
    let counts = "SELECT total_instances, running_instances, completed_instances, failed_instances, total_executions FROM df.metrics()";
    db.wait_for(counts, "4|1|1|2|4");
    assert_eq!(
        db.lines("SELECT instance_id FROM df.nodes WHERE error IS NOT NULL AND node_type = 'SQL'"),
        ["100000000"]
    );
    assert!(app.value("SELECT df.explain('100000000')").contains("✗ Failed"));
}
