//! Statements about whole databases and roles, which connected workers would otherwise block or miss.

use outlast_testkit::http::Server;
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

#[test]
fn a_database_can_be_renamed_copied_and_dropped_under_its_workers() {
    let cluster = cluster().start();
    let (admin, db) = (cluster.connect(), furnish(cluster.create_database("first")));
    let (server, gate) = gated_server();
    let drop_another =
        || ["CREATE DATABASE unrelated", "DROP DATABASE unrelated"].map(|sql| admin.execute(sql));
    db.run("'SELECT 1'");
    drop_another();
    let (id, request) = (start_long_step(&db), post(&db, &server.url("/")));
    drop(db);
    server.wait_for(1);
    drop_another();

    // Each interrupts the step and the request, which then start again.
    for (sql, attempts) in
        [("ALTER DATABASE first RENAME TO second", 2), ("CREATE DATABASE copy TEMPLATE second", 3)]
    {
        admin.execute(sql);
        server.wait_for(attempts);
        await_long_steps(&admin, 1);
    }
    let copy = cluster.connect_to("copy");
    await_health(&copy, "adoption", "being held");
    let_go(&copy);
    copy.run(format!("df.sleep_for('1 ms') ~> {}", effect("own")));
    assert_eq!((effects(&copy), server.request_count()), (vec!["own".to_owned()], 3));

    admin.execute("DROP DATABASE second");
    gate.open();
    copy.execute("SELECT outlast.adopt()");
    assert_eq!(copy.finish(&id), "completed");
    await_response(&copy, request);
    assert_eq!(effects(&copy), ["long", "own"]);

    copy.execute("DROP EXTENSION pg_outlast");
    admin.wait_for(format!("SELECT count(*) FROM {WORKERS} AND datname = 'copy'"), 0);
    drop(copy);
    admin.execute("ALTER DATABASE copy RENAME TO last");
    admin.execute("DROP DATABASE last");
    assert_quiet(&cluster);
}

#[test]
fn a_database_that_allows_no_connections_is_logged_once_and_resumes() {
    // Autovacuum updates pg_database, which would refresh the launcher's cache for it.
    let cluster = cluster().set("autovacuum", "off").start();
    let (admin, db) = (cluster.connect(), furnish(cluster.create_database("closed")));
    db.run("'SELECT 1'");
    admin.execute("ALTER DATABASE closed ALLOW_CONNECTIONS false");
    admin.wait_for(format!("SELECT count(*) FROM {WORKERS} AND datname = 'closed'"), 0);
    let id = db.start("df.sleep_for('1 ms') ~> 'SELECT 1'");
    await_health(&db, "workers", "does not allow connections");
    // Each reload has the launcher try again.
    for size in ["5MB", "6MB"] {
        cluster.reload_with("work_mem", size);
        admin.run("df.sleep_for('1 ms')");
    }
    assert_eq!(cluster.log_lines(&["to allow connections"]).len(), 1);
    // The launcher hears of the change before its catalog cache does.
    std::thread::scope(|scope| {
        let _stall = Armed::switch(&cluster, "stall_invalidations");
        scope.spawn(move || admin.execute("ALTER DATABASE closed ALLOW_CONNECTIONS true"));
        assert_eq!(db.finish(&id), "completed");
    });
    cluster.assert_no_crash();
}

#[test]
fn somebody_elses_schema_net_is_left_alone() {
    let (cluster, server) = (cluster().without_extension().start(), Server::ok());
    cluster.connect().execute(format!(
        "CREATE SCHEMA net; CREATE TABLE net.http_request_queue AS SELECT 1 AS id, 'GET' AS method, '{}' AS url",
        server.url("/")
    ));
    cluster.stop();
    let looked = Armed::point(&cluster, "worker.exit", Fault::Pause);
    cluster.start_again();
    looked.victim();
    drop(looked);
    let db = cluster.connect();
    await_no_workers(&db);
    assert_quiet(&cluster);
    assert_eq!((server.request_count(), db.int("SELECT count(*) FROM net.http_request_queue")), (0, 1));
    assert_eq!(db.error("CREATE EXTENSION pg_outlast").message, "schema \"net\" already exists");
    cluster.wait_for_log("HINT:  Rename or drop that schema.");
}

#[test]
fn a_dropped_role_fails_only_its_own_workflow_after_a_restart() {
    let cluster = cluster().start();
    let db = furnish(cluster.connect());
    let graph = |tag| format!("df.wait_for_signal('go') ~> {}", effect(tag));
    let ids = ["gone", "kept"].map(|role| add_user(&cluster, role).start(graph(role)));
    db.execute("DROP OWNED BY gone; DROP ROLE gone");
    cluster.restart();
    let db = cluster.connect();
    db.execute("SELECT df.signal(id, 'go') FROM df.instances");
    assert_eq!(ids.map(|id| db.finish(&id)), ["failed", "completed"]);
    assert_eq!(effects(&db), ["kept"]);
    assert_quiet(&cluster);
}

#[test]
fn a_warm_executor_is_replaced_only_when_its_own_role_is_altered() {
    let cluster = cluster().set("outlast.max_executors", 1).set("outlast.idle_timeout", "1h").start();
    let (alice, bob) = (add_user(&cluster, "alice"), add_user(&cluster, "bob"));
    let session = || {
        alice.run("$$SELECT pg_backend_pid() AS pid, current_setting('work_mem') AS memory$$")["rows"][0]
            .clone()
    };
    let first = session();
    bob.execute("ALTER ROLE bob SET work_mem = '5MB'");
    assert_eq!(session(), first);
    alice.execute("ALTER ROLE alice SET work_mem = '6MB'");
    assert_eq!(session()["memory"], "6MB");
}

#[test]
fn a_transaction_that_outlasts_every_worker_still_has_its_work_run() {
    let cluster = cluster().set("outlast.idle_timeout", 0).start();
    let (db, slow, undecided) = (furnish(cluster.connect()), cluster.connect(), cluster.connect());
    for (session, tag) in [(&slow, "committed"), (&undecided, "rolled back")] {
        session.execute(format!("BEGIN; SELECT df.start({})", effect(tag)));
    }
    db.run("'SELECT 1'");
    await_no_workers(&db);
    undecided.execute("ROLLBACK");
    slow.execute("COMMIT");
    db.wait_for("TABLE effects", "committed");
    assert_eq!(db.int("SELECT count(*) FROM df.instances"), 2);
}
