//! A server reads a request on a kept connection, and closes it without answering.

use std::time::Duration;

use outlast_testkit::Session;
use outlast_testkit::http::{Gate, Reply, Request, Server};

use crate::{drain, endpoints, get, request, response, start};

/// A server to which the dispatcher has eight idle connections.
fn warm(db: &Session, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |request| match request.path() {
        "/warm" => Reply::text("ok").after(&held),
        _ => handler(request),
    });
    (0..8).for_each(|_| _ = get(db, &server.url("/warm")));
    server.wait_for(8);
    gate.open();
    drain(db);
    server
}

fn sends(server: &Server, path: &str) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.path() == path).collect()
}

#[test]
fn each_send_is_one_of_max_attempts() {
    let (_cluster, db) = start();
    let server = warm(&db, |_| Reply::hang_up());
    let id = request(&db, "POST", &server.url("/charge"), "max_attempts => 3, retry_delay => '0'");
    assert_eq!(response(&db, id, "jsonb_array_length(attempts), error_msg IS NOT NULL"), "3|t");
    assert_eq!(sends(&server, "/charge").len(), 3);
}

#[test]
fn a_request_without_retries_goes_once_more_on_a_new_connection_and_shows_it() {
    let (_cluster, db) = start();
    let server = warm(&db, |request| match request.path() {
        "/stale" if request.connection >= 8 => Reply::text("ok"),
        _ => Reply::hang_up(),
    });
    for (path, second) in [("/stale", "2|200|f"), ("/broken", "2|NULL|t")] {
        let id =
            db.int(format!("SELECT net.http_post('{}', timeout_milliseconds => 120000)", server.url(path)));
        response(&db, id, "id");
        let attempts = format!(
            "SELECT attempt, status_code, error_msg IS NOT NULL FROM net.http_attempts WHERE request_id = {id} ORDER BY 1"
        );
        assert_eq!(db.lines(attempts), ["1|NULL|t", second]);
        assert_eq!(sends(&server, path).len(), 2);
    }
    assert_eq!(db.int("SELECT count(*) FROM net.http_dead_letters"), 0);
}

#[test]
fn the_second_send_of_a_request_or_a_step_waits_for_the_rate_limit() {
    let (_cluster, db) = start();
    let server = warm(&db, |_| Reply::hang_up());
    endpoints::create(&db, "api", &server.url("/"), ", rate_limit '2/second'", "PUBLIC", "");
    let began = std::time::Instant::now();
    response(&db, request(&db, "POST", "endpoint://api/charge", ""), "id");
    assert_eq!(db.finish(&db.start("df.http('endpoint://api/charge')")), "failed");
    let sends = sends(&server, "/charge");
    assert_eq!(sends.len(), 4);
    for (turn, send) in (0..).zip(sends) {
        assert!(send.received - began >= turn * Duration::from_millis(495), "send {turn} came early");
    }
}

#[test]
fn a_dropped_step_is_undone_though_its_second_send_reaches_nobody() {
    let (cluster, db) = start();
    let gate = Gate::new();
    let held = gate.clone();
    let server = warm(&db, move |_| Reply::hang_up().after(&held));
    db.execute("CREATE TABLE undone (outcome text)");
    let id = db.start(format!(
        "df.with_undo(df.http('{}', timeout_seconds => 120), 'INSERT INTO undone VALUES ($undo.outcome)')",
        server.url("/charge")
    ));
    server.wait_for(9);
    cluster.reload_with("outlast.http_deny", "*");
    gate.open();
    assert_eq!(db.finish(&id), "failed");
    assert_eq!(db.lines("TABLE undone"), ["unknown"]);
    assert_eq!(sends(&server, "/charge").len(), 1);
}
