//! Sharing few background worker slots.

use crate::support::*;

#[test]
fn fifty_databases_and_twenty_roles_all_progress_on_stock_settings() {
    let cluster = cluster().set("outlast.enabled", "off").set("autovacuum", "off").start();
    let admin = cluster.connect();
    furnish(cluster.create_database("model")).execute("SELECT df.grant_usage('public')");
    (0..20).for_each(|role| admin.execute(format!("CREATE ROLE role{role} LOGIN")));
    let graph = "'INSERT INTO effects VALUES (current_user)' ~> df.sleep_for('10 ms') ~> 'SELECT 1'";
    let databases = (0..50).map(|number| {
        admin.execute(format!("CREATE DATABASE db{number} TEMPLATE model STRATEGY file_copy"));
        let (db, roles) = (cluster.connect_to(&format!("db{number}")), [number % 20, (number + 7) % 20]);
        roles.iter().for_each(|role| {
            db.execute(format!("SET ROLE role{role}; SELECT df.start({graph}); RESET ROLE"))
        });
        (db, roles)
    });
    let databases: Vec<_> = databases.collect();
    await_health(&admin, "execution", "off for the cluster");
    assert!(databases.iter().all(|(db, _)| effects(db).is_empty()));

    cluster.reload_with("outlast.enabled", "on");
    for (db, roles) in databases {
        db.wait_for("SELECT status, count(*) FROM df.instances GROUP BY 1", "completed|2");
        let mut expected = roles.map(|role| format!("role{role}"));
        expected.sort();
        assert_eq!(effects(&db), expected);
    }
    assert_quiet(&cluster);
}

#[test]
fn with_no_slot_free_work_waits_and_health_says_why_and_two_slots_serve_a_burst() {
    // The two launchers, ours and logical replication's, take both.
    let cluster = cluster().set("max_worker_processes", 2).start();
    let db = furnish(cluster.connect());
    for role in 0..6 {
        let graph = format!("df.sleep_until(now()) ~> {}", effect("job"));
        add_user(&cluster, &format!("role{role}"))
            .execute(format!("SELECT df.start({graph}) FROM generate_series(1, 6)"));
    }
    await_health(&db, "worker_slots", "waiting for a background worker slot");
    assert_eq!(db.lines("SELECT DISTINCT status FROM df.instances"), ["pending"]);

    cluster.configure("max_worker_processes", 4);
    cluster.restart();
    let db = cluster.connect();
    db.wait_for("SELECT status, count(*) FROM df.instances GROUP BY 1", "completed|36");
    assert_eq!(effects(&db), ["job"; 36]);
    await_health(&db, "worker_slots", "No work is waiting");
    assert_quiet(&cluster);
}

#[test]
fn a_slot_is_kept_for_dispatchers_even_beside_another_extensions_worker() {
    // pg_prewarm keeps one worker, which leaves us three slots: a step, a slow request, and the spare.
    let libraries = "pg_outlast, pg_prewarm";
    let builder = cluster().set("shared_preload_libraries", libraries).set("max_worker_processes", 6);
    let cluster = builder.set("outlast.idle_timeout", 0).start();
    let (db, (server, _gate)) = (furnish(cluster.connect()), gated_server());
    let other = cluster.create_database("other");
    db.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'logical replication launcher'",
        1,
    );
    await_no_workers(&db);
    post(&db, &server.url("/"));
    server.wait_for(1);
    db.execute(format!("SELECT df.start({LONG_STEP}) FROM generate_series(1, 4)"));
    await_long_steps(&db, 1);

    other.run("df.sleep_for('10 ms')");
    let id = other.value("SELECT df.start(df.wait_for_signal('never'), transaction_mode => 'new')");
    other.execute(format!("SELECT df.cancel('{id}')"));
    other.wait_until(format!("SELECT ended_at IS NOT NULL FROM df.runs WHERE id = '{id}'"));
    await_long_steps(&db, 1);
}

#[test]
fn one_roles_blocked_steps_leave_an_executor_for_the_others_and_health_names_them() {
    let cluster = cluster().start();
    let (db, alice, bob) =
        (furnish(cluster.connect()), add_user(&cluster, "alice"), add_user(&cluster, "bob"));
    let locker = cluster.connect();
    let pid = locker.int("SELECT pg_backend_pid()");
    locker.execute("BEGIN; LOCK effects");
    let first = alice.start(effect("alice"));
    await_health(
        &db,
        "long_steps",
        &format!("keep no others waiting: instance {first} (%behind process {pid})"),
    );
    alice.execute(format!("SELECT df.start({}) FROM generate_series(1, 9)", effect("alice")));
    let blocked = format!("SELECT count(*) FROM {WORKERS} AND wait_event_type = 'Lock'");
    db.wait_for(&blocked, 4);

    bob.run("'SELECT 1' ~> df.sleep_for('1 ms') ~> 'SELECT 2'");
    await_health(
        &db,
        "long_steps",
        &format!("instance {first} (process % of role alice%Lock relation behind process {pid})"),
    );
    assert_eq!(db.int(&blocked), 4);
    let seen = bob.value("SELECT detail FROM outlast.health() WHERE name = 'long_steps'");
    assert!(!seen.contains("alice") && !seen.contains("Lock"), "{seen}");
    locker.execute("COMMIT");
    db.wait_for("SELECT count(*) FROM effects", 10);
}

#[test]
fn a_role_runs_no_more_steps_at_once_than_its_limit() {
    let cluster = cluster().start();
    let (db, alice) = (furnish(cluster.connect()), add_user(&cluster, "alice"));
    db.execute(
        "ALTER ROLE alice SET outlast.max_role_executors = 2;
         CREATE TABLE spans (span tstzrange); GRANT ALL ON spans TO alice",
    );
    let step =
        "'INSERT INTO spans SELECT tstzrange(statement_timestamp(), clock_timestamp()) FROM pg_sleep(0.1)'";
    alice.execute(format!("SELECT df.start({step}) FROM generate_series(1, 20)"));
    db.wait_for("SELECT count(*) FROM spans", 20);
    assert_eq!(
        db.int("SELECT max((SELECT count(*) FROM spans AS b WHERE b.span @> lower(a.span))) FROM spans AS a"),
        2
    );
}

#[test]
fn a_timer_and_a_signal_overtake_a_bulk_of_starts_and_cancels() {
    let cluster = cluster().start();
    let db = cluster.connect();
    db.execute("SELECT df.define('nap', df.sleep(3600))");
    for (bulk, unserved) in [
        (
            "SELECT count(df.submit('nap')) FROM generate_series(1, 10000)",
            "outlast.cursor WHERE started_at IS NULL",
        ),
        ("SELECT count(df.cancel(id)) FROM df.runs WHERE workflow = 'nap'", "outlast.inbox"),
    ] {
        db.execute(bulk);
        db.wait_until(format!("SELECT count(*) < 10000 FROM {unserved}"));
        let left = format!("SELECT count(*) AS rest FROM {unserved}");
        let id = db.start(format!(
            "df.sleep_for('10 ms') ~> df.wait_for_signal('go') ~> {}",
            outlast_testkit::literal(&left)
        ));
        db.execute(format!("SELECT df.send('{id}', 'go')"));
        assert_ne!(db.result(&id)["rows"][0]["rest"], 0, "{bulk}");
        db.wait_for(left, 0);
    }
}

#[test]
fn timers_are_served_beside_instances_that_fill_every_turn() {
    let cluster = cluster().start();
    let db = cluster.connect();
    // With no step to wait for, each starts as many nodes as one event may, and is due again at once.
    let endless = "('SELECT generate_series(1, 2000)' |=> 'xs') ~> df.for_each('xs', 'x',
        df.for_each('xs', 'y', df.sleep(0), 100, keep_results => false), 1, keep_results => false)";
    let busy = [db.start(endless), db.start(endless), db.start(endless)];
    db.wait_for("SELECT count(*) FROM outlast.cursor WHERE records > 2000", busy.len());
    // More than one read takes, so that some are set aside.
    db.execute("SELECT df.start(df.sleep(0)) FROM generate_series(1, 50)");
    db.wait_for("SELECT count(*) FROM outlast.cursor", busy.len());
}
