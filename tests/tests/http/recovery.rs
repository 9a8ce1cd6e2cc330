//! Crashes, restarts, replicas and restores.

use outlast_testkit::http::{Gate, Reply, Server};

use crate::{
    DISPATCHER, builder, drain, fetch, get, paths, request, response, sender, server, start, start_with,
};

#[test]
fn requests_in_flight_at_a_crash_are_sent_again_and_recorded_once() {
    let (cluster, db) = start();
    let (server, gate) = server();
    db.execute("SET synchronous_commit = off");
    for n in 0..20 {
        request(&db, "POST", &server.url(&format!("/held{n}")), "");
    }
    server.wait_for(20);
    cluster.kill_and_restart();
    let db = cluster.connect();
    server.wait_for(40);
    db.execute(format!("SELECT pg_terminate_backend(pid) {DISPATCHER}"));
    server.wait_for(60);
    assert_eq!(db.value("SELECT net.worker_restart()"), "t");
    gate.open();
    drain(&db);
    assert_eq!(
        db.lines("SELECT count(*), count(DISTINCT id), max(content) FROM net._http_response"),
        ["20|20|held"]
    );
    let mut sent: Vec<_> = server
        .requests()
        .iter()
        .map(|request| (request.target.clone(), request.header("idempotency-key").map(str::to_owned)))
        .collect();
    sent.sort();
    sent.dedup();
    assert_eq!(sent.len(), 20);
}

#[test]
fn a_slow_request_is_undisturbed_by_alter_role_and_cannot_put_off_a_restart_for_ever() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let app = sender(&cluster, "app");
    let slow = get(&app, &server.url("/held"));
    server.wait_for(1);
    let before = db.value(format!("SELECT pid {DISPATCHER}"));
    app.execute("ALTER ROLE app SET work_mem = '8MB'");
    assert_eq!(fetch(&db, &server.url("/"), "content"), "ok");
    assert_eq!((&db.value(format!("SELECT pid {DISPATCHER}")), server.request_count()), (&before, 2));

    db.execute("SELECT net.worker_restart(), net.wait_until_running()");
    assert_eq!(fetch(&db, &server.url("/"), "content"), "ok");
    assert_ne!(db.value(format!("SELECT pid {DISPATCHER}")), before);
    gate.open();
    assert_eq!(response(&app, slow, "content"), "held");
}

#[test]
fn with_execution_off_requests_wait_and_the_check_says_so() {
    let (cluster, db) = start_with(builder().set("outlast.enabled", "off"));
    let (server, _) = server();
    let id = get(&db, &server.url("/"));
    assert!(db.error("SELECT net.check_worker_is_up()").detail.contains("outlast.enabled"));
    assert_eq!(db.value(format!("SELECT status FROM net.http_wait({id}, '200 ms')")), "PENDING");
    cluster.reload_with("outlast.enabled", "on");
    assert_eq!(response(&db, id, "content"), "ok");
}

#[test]
fn late_response_from_an_old_epoch_is_discarded() {
    let (cluster, db) = start();
    let (old, new) = (Gate::new(), Gate::new());
    let gates = [old.clone(), new.clone()];
    let server = Server::start(move |request| {
        Reply::text(request.path()).after(&gates[usize::from(request.path() == "/new")])
    });
    assert_eq!(get(&db, &server.url("/old")), 1);
    server.wait_for(1);
    db.execute("DROP EXTENSION pg_outlast; CREATE EXTENSION pg_outlast");
    assert_eq!(get(&db, &server.url("/new")), 1);
    old.open();
    server.wait_for(2);
    new.open();
    assert_eq!(response(&db, 1, "content"), "/new");
    cluster.assert_no_crash();
}

#[test]
fn nothing_is_sent_until_a_synchronous_standby_has_it() {
    let (cluster, db) = start_with(builder());
    let (server, _) = server();
    let standby = cluster.standby();
    cluster.reload_with("synchronous_standby_names", "*");
    assert_eq!(fetch(&db, &server.url("/before"), "content"), "ok");
    standby.stop();
    db.execute("SET synchronous_commit = off");
    let (id, cancelled) = (get(&db, &server.url("/after")), get(&db, &server.url("/cancelled")));
    assert_eq!(db.value(format!("SELECT status FROM net.http_wait({id}, '1 s')")), "PENDING");
    assert_eq!(paths(&server), ["/before"]);
    db.execute(format!("SELECT net.http_cancel({cancelled})"));
    standby.start_again();
    assert_eq!(response(&db, id, "content"), "ok");
    assert_eq!(paths(&server), ["/before", "/after"]);
}

#[test]
fn requests_endpoints_and_their_owners_survive_a_dump_and_restore() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let app = sender(&cluster, "app");
    crate::endpoints::create(&db, "api", &server.url(""), "", "app", "bearer_token 't'");
    let dead = request(&app, "GET", &server.url("/400"), "max_attempts => 2, dedup_key => 'k'");
    response(&app, dead, "id");
    let pending = request(&app, "POST", "endpoint://api/held", "");
    let key = server.wait_for(2)[1].header("idempotency-key").unwrap().to_owned();
    let dump = cluster.pg_dump("postgres", "custom");
    cluster.stop();

    let target = builder().without_extension().start();
    target.create_role("takes_the_old_oid");
    target.create_role("app");
    target.pg_restore("postgres", &dump, &[]);
    gate.open();
    let app = target.connect_as("app", "postgres");
    assert_eq!(response(&app, pending, "content"), "held");
    assert_eq!(server.requests()[2].header("idempotency-key"), Some(&*key));
    assert_eq!(
        app.lines("SELECT id FROM net.http_dead_letters JOIN net._http_response USING (id)"),
        [dead.to_string()]
    );
    assert_eq!(request(&app, "GET", &server.url("/"), "dedup_key => 'k'"), dead);
    assert!(get(&app, &server.url("/")) > pending);
    assert_eq!(
        target.connect_as("takes_the_old_oid", "postgres").int("SELECT count(*) FROM net._http_response"),
        0
    );
}

#[test]
fn a_template_copy_sends_nothing_of_its_originals_until_adopted() {
    let (cluster, db) = start();
    let (server, gate) = server();
    get(&cluster.create_database("original"), &server.url("/held"));
    server.wait_for(1);
    db.execute("CREATE DATABASE copy TEMPLATE original");
    db.execute("DROP DATABASE original WITH (FORCE)");
    gate.open();
    let copy = cluster.connect_to("copy");
    assert_eq!(fetch(&copy, &server.url("/"), "content"), "ok");
    assert_eq!(copy.int("SELECT count(*) FROM net.http_request_queue"), 1);
    copy.execute("SELECT outlast.adopt()");
    assert_eq!(response(&copy, 1, "content"), "held");
}
