//! Bursts, fairness and limits.

use std::fs;
use std::process::Command;
use std::time::Duration;

use outlast_testkit::Session;
use outlast_testkit::http::{Reply, Server};

use crate::{DISPATCHER, builder, fetch, get, response, server, start, start_with};

fn burst(db: &Session, url: &str, count: usize, timeout: u32) {
    db.execute(format!("SELECT count(net.http_get('{url}?' || n, timeout_milliseconds => {timeout})) FROM generate_series(1, {count}) n"));
}

const SUCCESSES: &str = "SELECT count(DISTINCT id) FROM net._http_response WHERE status_code = 200";

#[test]
fn ten_thousand_requests_go_once_each_in_linear_work_even_under_an_old_snapshot() {
    let (cluster, db) = start_with(builder().set("pg_net.batch_size", 20));
    let (server, _) = server();
    // Every statement is planned, and its plan kept, while the tables are known to be empty.
    db.execute("VACUUM ANALYZE");
    db.execute("ALTER TABLE net.http_request_queue SET (autovacuum_enabled = off)");
    let ordered = |count| {
        let url = server.url("/");
        db.execute(format!("SELECT count(net.http_request('GET', '{url}', order_key => (n % 50)::text, timeout_milliseconds => 60000)) FROM generate_series(1, {count}) n"));
    };
    ordered(51);
    db.wait_for(SUCCESSES, 51);
    let old = cluster.connect();
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    burst(&db, &server.url("/"), 9_449, 60_000);
    ordered(500);
    server.wait_for(10_000);
    db.wait_for(SUCCESSES, 10_000);
    db.wait_for("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'http_request_queue'", 10_000);
    let read = db.lines(
        "SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE relname = 'http_request_queue'",
    );
    let total =
        db.int("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'http_request_queue'");
    assert!(total < 20 * 10_000, "{read:?}");
    assert_eq!(server.request_count(), 10_000);
    assert!(server.connections() <= 20, "{} connections", server.connections());
    cluster.assert_clean_log();
}

#[test]
fn a_timeout_starts_when_its_request_is_sent_and_a_reload_adds_slots() {
    let (cluster, db) = start_with(builder().set("pg_net.batch_size", 1));
    let (server, _gate) = server();
    get(&db, &server.url("/held"));
    server.wait_for(1);
    let id = db.int(format!("SELECT net.http_get('{}', timeout_milliseconds => 3000)", server.url("/")));
    db.wait_until(format!(
        "SELECT clock_timestamp() > due + '3.1 s' FROM net.http_request_queue WHERE id = {id}"
    ));
    assert_eq!(server.request_count(), 1);
    cluster.reload_with("pg_net.batch_size", 10);
    assert_eq!(response(&db, id, "status_code"), "200");
}

#[test]
fn neither_a_slow_request_nor_a_dead_hosts_backlog_holds_up_the_rest() {
    let (_cluster, db) = start_with(builder().set("pg_net.batch_size", 20));
    let dead = Server::start(|_| Reply::never());
    let (alive, _gate) = server();
    burst(&db, &dead.url("/"), 3000, 600_000);
    dead.wait_for(16);
    get(&db, &alive.url("/held"));
    burst(&db, &alive.url("/"), 99, 60_000);
    db.wait_for(SUCCESSES, 99);
    assert_eq!(dead.request_count(), 16);
    db.wait_for(format!("SELECT backend_xmin IS NULL AND xact_start IS NULL {DISPATCHER}"), "t");

    db.execute("TRUNCATE net.http_request_queue RESTART IDENTITY");
    db.execute("TRUNCATE net._http_response");
    // The slots of the truncated requests come free, and their ids mean nothing to the new ones.
    burst(&db, &dead.url("/again"), 16, 600_000);
    dead.wait_for(32);
    assert_eq!(db.int("SELECT count(*) FROM net._http_response"), 0);
}

fn dispatcher(db: &Session) -> u32 {
    db.int(format!("SELECT pid {DISPATCHER}")) as u32
}

fn private_megabytes(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

#[test]
fn large_backlogs_and_endless_responses_leave_the_dispatcher_small() {
    let (cluster, db) = start_with(builder().set("outlast.http_max_response_size", "8MB"));
    let (silent, _gate) = server();
    let hostile = Server::start(|request| match request.path() {
        "/endless" => Reply::endless(),
        _ => Reply::repeating(
            [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &[b'x'; 4 << 20]].concat(),
            "x",
            Duration::from_millis(50),
        ),
    });
    db.execute(format!(
        "SELECT count(net.http_request('POST', '{}', text_body => repeat('x', 1000000), timeout_milliseconds => 600000)) FROM generate_series(1, 100)",
        silent.url("/held")
    ));
    burst(&db, &hostile.url("/drip"), 25, 600_000);
    hostile.wait_for(25);
    burst(&db, &hostile.url("/endless"), 10, 600_000);
    let too_large = "the response''s body is larger than the limit of 8388608 bytes";
    db.wait_for(format!("SELECT count(*) FROM net._http_response WHERE error_msg = '{too_large}'"), 10);
    let (other, _) = server();
    let large = crate::request(&db, "POST", &other.url("/"), "text_body => repeat('x', 1000000)");
    assert_eq!(response(&db, large, "content"), "ok");
    let megabytes = private_megabytes(dispatcher(&db));
    assert!(megabytes < 64, "{megabytes} MB");
    cluster.assert_clean_log();
}

#[test]
fn running_out_of_descriptors_delays_requests_without_failing_them() {
    let (cluster, db) = start();
    let (server, gate) = server();
    fetch(&db, &server.url("/"), "id");
    get(&db, &server.url("/held"));
    server.wait_for(2);
    let pid = dispatcher(&db);
    let open = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let limit = open() + 50;
    let mut prlimit = Command::new("prlimit");
    prlimit.args([format!("--pid={pid}"), format!("--nofile={limit}:")]);
    as_owner_of(pid, &mut prlimit);
    assert!(prlimit.status().unwrap().success());
    burst(&db, &server.url("/held"), 100, 120_000);
    // A rejected request needs no socket, so its outcome shows that the burst has been tried.
    db.execute("INSERT INTO net.http_request_queue (method, url) VALUES ('GET', 'nonsense')");
    db.wait_for("SELECT count(error_msg) FROM net._http_response", 1);
    server.wait_for(10);
    assert!(server.request_count() < 60);
    gate.open();
    db.wait_for(SUCCESSES, 102);
    cluster.assert_clean_log();
}

/// Only a process's own user may change its limits without a special capability.
fn as_owner_of(pid: u32, command: &mut Command) {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::CommandExt;
    let owner = fs::metadata(format!("/proc/{pid}")).unwrap();
    command.uid(owner.uid()).gid(owner.gid());
}

#[test]
fn a_locked_row_delays_only_its_own_outcome() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let (locked, free) = (get(&db, &server.url("/held")), get(&db, &server.url("/held")));
    server.wait_for(2);
    let admin = cluster.connect();
    admin.execute(format!("BEGIN; DELETE FROM net.http_request_queue WHERE id = {locked}"));
    gate.open();
    assert_eq!(response(&db, free, "content"), "held");
    assert_eq!(fetch(&db, &server.url("/"), "content"), "ok");
    admin.execute("ROLLBACK");
    assert_eq!((response(&db, locked, "content").as_str(), server.request_count()), ("held", 3));
}

#[test]
fn a_lock_on_nets_tables_holds_up_no_workflow() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let id = get(&db, &server.url("/held"));
    server.wait_for(1);
    let admin = cluster.connect();
    admin.execute("BEGIN; LOCK net._http_response");
    gate.open();
    assert_eq!(db.run(format!("df.sleep_for('10 ms') ~> df.http('{}')", server.url("/")))["status"], 200);
    admin.execute("COMMIT");
    assert_eq!((response(&db, id, "content").as_str(), server.request_count()), ("held", 2));
}
