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
