//! Health reports due work that stands still, whatever the cause, and not work that has reason to wait.

use outlast_testkit::Session;
use outlast_testkit::http::Server;
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

const PROGRESS: &str = "FROM outlast.health() WHERE name = 'progress'";

fn await_all_well(db: &Session) {
    db.wait_for("SELECT count(*) FROM outlast.health() WHERE status <> 'ok'", 0);
}

#[test]
fn each_kind_of_work_that_nobody_was_told_of_is_reported() {
    let cluster = cluster().set("outlast.idle_timeout", "100ms").set("pg_net.ttl", "1 hour").start();
    let (db, server) = (cluster.connect(), Server::ok());
    db.execute("SELECT df.define('w', 'SELECT 1'), df.create_queue('q')");
    let waiting = db.start("df.wait_for_signal('go')");
    await_response(&db, post(&db, &server.url("/")));
    await_no_workers(&db);
    await_all_well(&db);

    let lost = Armed::switch(&cluster, "lose_wakeups");
    let (step, timer) = (db.start("'SELECT 1'"), db.start("df.sleep(0)"));
    let queued = db.value("SELECT df.submit('w', queue => 'q')");
    let request = post(&db, &server.url("/"));
    db.execute(format!(
        "SELECT df.signal('{waiting}', 'go'), df.schedule('s', '1 second', 'w');
         UPDATE net._http_response SET created = now() - interval '1 hour'"
    ));
    assert_eq!(db.value(format!("SELECT status {PROGRESS}")), "ok", "nothing is 10 s late yet");
    for phrase in [
        format!("a step of instance {step}"),
        format!("a timer of instance {timer}"),
        format!("the inbox of instance {waiting}"),
        format!("an admission after instance {queued}"),
        format!("request {request}"),
        "the expiry of old rows".to_owned(),
        "a schedule_s tick".to_owned(),
    ] {
        await_health(&db, "progress", &phrase);
    }
    assert_eq!(db.value(format!("SELECT status {PROGRESS}")), "error");

    drop(lost);
    db.execute("SELECT outlast._survey()");
    await_all_well(&db);
}

#[test]
fn work_behind_a_dispatcher_that_hangs_is_reported() {
    let (cluster, (server, gate)) = (cluster().start(), gated_server());
    let db = cluster.connect();
    let request = post(&db, &server.url("/"));
    server.wait_for(1);
    let hung = Armed::point(&cluster, "dispatcher.commit", Fault::Freeze);
    let timer = db.start("df.sleep(0)");
    hung.victim();
    gate.open();
    await_health(&db, "progress", &format!("a timer of instance {timer}%request {request}"));
    drop(hung);
    await_all_well(&db);
}

#[test]
fn slow_work_and_what_waits_behind_it_is_not_reported() {
    let cluster = cluster().set("outlast.max_executors", 1).start();
    let (db, (slow, _gate), limited) = (furnish(cluster.connect()), gated_server(), Server::ok());
    db.execute(format!(
        "CREATE SERVER limited FOREIGN DATA WRAPPER outlast_http OPTIONS (base_url '{}', rate_limit '1/hour');
         SELECT net.http_get(net.endpoint('limited', '/')) FROM generate_series(1, 3);
         SELECT df.define('w', df.sleep(600)), df.create_queue('q', concurrency => 1);
         SELECT df.submit('w', queue => 'q') FROM generate_series(1, 3)",
        limited.url("")
    ));
    post(&db, &slow.url("/"));
    start_long_step(&db);
    db.start("'SELECT 1'");
    db.wait_until("SELECT now() - max(created_at) > interval '11 s' FROM df.runs");
    assert_eq!(db.lines(format!("SELECT status, detail {PROGRESS}")), ["ok|No due work is standing still."]);
    assert_eq!((limited.request_count(), slow.request_count()), (1, 1));
}
