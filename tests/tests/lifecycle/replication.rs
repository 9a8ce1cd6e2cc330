//! Standbys: promoted ones, and missing ones.

use outlast_testkit::http::Server;

use crate::named::Named;
use crate::support::*;

#[test]
fn a_standby_runs_nothing_and_finishes_everything_once_promoted() {
    let primary = cluster().start();
    let (db, (server, gate)) = (furnish(primary.connect()), gated_server());
    let standby = primary.standby();
    let named = Named::create(&db, &add_user(&primary, "owner"), &add_user(&primary, "clerk"));
    let graph =
        format!("{} ~> {LONG_STEP} ~> df.sleep_for('10 ms') ~> {}", effect("before"), effect("after"));
    db.execute(format!("SELECT df.start({graph}) FROM generate_series(1, 2)"));
    let request = post(&db, &server.url("/"));
    await_long_steps(&db, 2);
    server.wait_for(1);
    primary.wait_for_replay(&standby);

    let db = standby.connect();
    await_health(&db, "execution", "is a standby");
    assert_eq!(db.int("SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'pg\\_outlast %'"), 0);
    assert_eq!((effects(&db).len(), server.request_count()), (2, 1));

    primary.kill();
    standby.promote();
    gate.open();
    let_go(&db);
    db.wait_for("SELECT status, count(*) FROM df.runs WHERE workflow IS NULL GROUP BY 1", "completed|2");
    assert_eq!(effects(&db), ["after", "after", "before", "before", "long", "long"]);
    named.assert_go_on(&db, "owner");
    await_response(&db, request);
    let requests = server.requests();
    assert_eq!(
        requests[0].header("idempotency-key").unwrap(),
        requests[1].header("idempotency-key").unwrap()
    );
}

#[test]
fn a_missing_synchronous_standby_holds_sends_but_not_timers_or_a_shutdown() {
    let (cluster, server) = (cluster().start(), Server::ok());
    let db = furnish(cluster.connect());
    cluster.configure("synchronous_standby_names", "absent");
    db.run("'SELECT 1'");
    cluster.restart();
    let db = cluster.connect();
    db.execute("SET synchronous_commit = local");
    let (id, request) = (db.start(effect("once")), post(&db, &server.url("/")));
    db.wait_for(format!("SELECT count(*) FROM {WORKERS} AND wait_event = 'SyncRep'"), 1);
    db.run("df.sleep_for('50 ms')");

    cluster.stop();
    assert_eq!(server.request_count(), 0);
    cluster.configure("synchronous_standby_names", "");
    cluster.start_again();
    let db = cluster.connect();
    await_response(&db, request);
    assert_eq!(db.finish(&id), "completed");
    assert_eq!(effects(&db), ["once"]);
    cluster.assert_no_crash();
}
