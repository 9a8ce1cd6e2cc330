//! Retries, attempts and dead letters.

use std::collections::HashSet;

use outlast_testkit::http::{Reply, Server};

use crate::{DISPATCHER, drain, request, response, sender, server, start};

fn keys(server: &Server) -> HashSet<String> {
    server.requests().iter().map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
}

#[test]
fn transient_failures_are_retried_with_back_off_under_one_key() {
    let (_cluster, db) = start();
    let server = Server::start(|request| match request.repeat {
        0 => Reply::hang_up(),
        repeat => Reply::text(format!("try {repeat}")).with_status([408, 429, 503, 200][repeat - 1]),
    });
    let id = request(&db, "POST", &server.url("/"), "max_attempts => 9, retry_delay => '20 ms'");
    assert_eq!(response(&db, id, "status_code"), "200");
    assert_eq!(
        db.lines(
            "SELECT attempt, status_code, content, error_msg IS NOT NULL,
                    extract(epoch FROM retry_at - ended_at) / 2 ^ (attempt - 1) BETWEEN 0.0199 AND 0.0251,
                    started_at >= lag(retry_at) OVER (ORDER BY attempt)
             FROM net.http_attempts ORDER BY attempt"
        ),
        [
            "1|NULL|NULL|t|t|NULL",
            "2|408|try 1|f|t|t",
            "3|429|try 2|f|t|t",
            "4|503|try 3|f|t|t",
            "5|200|NULL|f|NULL|t"
        ]
    );
    assert_eq!((keys(&server).len(), db.int("SELECT count(*) FROM net.http_dead_letters")), (1, 0));
}

#[test]
fn only_the_statuses_asked_for_are_retried() {
    let (_cluster, db) = start();
    let (server, _) = server();
    for (path, statuses, attempts) in
        [("/404", "NULL", "1"), ("/404", "'{404}'", "3"), ("/500", "'{404}'", "1")]
    {
        let id = request(
            &db,
            "GET",
            &server.url(path),
            &format!("max_attempts => 3, retry_delay => '0', retry_statuses => {statuses}"),
        );
        assert_eq!(response(&db, id, "jsonb_array_length(attempts)"), attempts, "{path} {statuses}");
    }
}

#[test]
fn retry_after_is_honoured_in_both_forms() {
    let (_cluster, db) = start();
    let date =
        db.value("SELECT to_char((now() + '2 h') AT TIME ZONE 'UTC', 'Dy, DD Mon YYYY HH24:MI:SS \"GMT\"')");
    let server = Server::start(move |request| {
        Reply::status(503).header("Retry-After", if request.path() == "/date" { &date } else { "3600" })
    });
    for path in ["/seconds", "/date"] {
        request(&db, "GET", &server.url(path), "max_attempts => 2");
    }
    db.wait_for(
        "SELECT round(extract(epoch FROM due - now()) / 3600, 1) FROM net.http_request_queue ORDER BY id",
        "1.0\n2.0",
    );
    assert_eq!(db.int("SELECT count(*) FROM net.http_attempts"), 2);
}

#[test]
fn retry_after_puts_a_request_off_for_a_day_at_most() {
    let (_cluster, db) = start();
    let server = Server::start(|_| Reply::status(503).header("Retry-After", "1e6"));
    request(&db, "GET", &server.url("/"), "max_attempts => 2, retry_max_delay => '30 days'");
    db.wait_for("SELECT round(extract(epoch FROM retry_at - ended_at)) FROM net.http_attempts", 86_400);
}

#[test]
fn an_exhausted_request_survives_a_crash_and_ends_as_a_dead_letter_that_can_be_sent_again() {
    let (cluster, _) = start();
    let server = Server::start(|request| Reply::status(if request.repeat < 3 { 500 } else { 200 }));
    let app = sender(&cluster, "app");
    let id = request(&app, "POST", &server.url("/"), "body => '7', max_attempts => 2, retry_delay => '1 h'");
    app.wait_for("SELECT count(*) FROM net.http_attempts", 1);
    cluster.connect().execute("UPDATE net.http_request_queue SET due = now() + '1 s', options = jsonb_set(options, '{retry,delay}', '0')");
    cluster.kill_and_restart();
    let app = cluster.connect_as("app", "postgres");
    assert_eq!(response(&app, id, "status_code"), "500");
    assert_eq!(app.lines("SELECT id, status_code FROM net.http_dead_letters"), [format!("{id}|500")]);

    assert_eq!(app.lines("SELECT net.http_redeliver(id) FROM net.http_dead_letters"), ["t"]);
    drain(&app);
    assert_eq!(response(&app, id, "status_code"), "200");
    assert_eq!(app.lines("SELECT attempt FROM net.http_attempts ORDER BY 1"), ["1", "2", "3", "4"]);
    assert_eq!((keys(&server).len(), server.requests()[3].text()), (1, "7".to_owned()));
    assert_eq!(app.int("SELECT count(*) FROM net.http_dead_letters"), 0);
}

#[test]
fn the_callers_key_wins_and_ours_never_repeat_across_installations() {
    let (cluster, db) = start();
    let (server, _) = server();
    let other = cluster.create_database("other");
    for db in [&db, &other] {
        assert_eq!(response(db, request(db, "POST", &server.url("/"), ""), "id"), "1");
    }
    response(
        &db,
        request(&db, "POST", &server.url("/"), r#"headers => '{"idempotency-key": "mine"}'"#),
        "id",
    );
    assert!(keys(&server).len() == 3 && keys(&server).contains("mine"));
}

#[test]
fn a_409_after_an_unknown_outcome_is_retried_and_the_outcome_stays_unknown() {
    let (_cluster, db) = start();
    let server = Server::start(|request| match (request.path(), request.repeat) {
        ("/slow" | "/slower", 0) => Reply::never(),
        ("/gateway", 0) => Reply::status(504),
        ("/busy", 0) | ("/slower", 1) => Reply::status(429),
        ("/slow" | "/gateway", 2) => Reply::status(200),
        _ => Reply::status(409),
    });
    for (path, ending) in [
        ("/slow", "3|200|NULL"),
        ("/gateway", "3|200|NULL"),
        ("/slower", "4|409|outcome unknown"),
        ("/busy", "2|409|NULL"),
        ("/conflict", "1|409|NULL"),
    ] {
        let id = db.int(format!(
            "SELECT net.http_request('POST', '{}', timeout_milliseconds => 2000, max_attempts => 4, retry_delay => '0')",
            server.url(path)
        ));
        let columns = "jsonb_array_length(attempts), status_code, split_part(error_msg, ':', 1)";
        assert_eq!(response(&db, id, columns), ending, "{path}");
    }
    let unknown = "SELECT right(url, 7) FROM net.http_dead_letters WHERE error_msg LIKE 'outcome unknown%'";
    assert_eq!(db.lines(unknown), ["/slower"]);
}

#[test]
fn a_409_for_the_repeat_of_an_interrupted_attempt_is_retried() {
    let (cluster, _) = start();
    let server = Server::start(|request| match request.repeat % 3 {
        0 => Reply::never(),
        1 => Reply::status(409),
        _ => Reply::status(200),
    });
    let terminate = || cluster.connect().execute(format!("SELECT pg_terminate_backend(pid) {DISPATCHER}"));
    let interruptions: [&dyn Fn(); 3] = [&|| cluster.kill_and_restart(), &|| cluster.restart(), &terminate];
    for (round, interrupt) in interruptions.into_iter().enumerate() {
        let id =
            request(&cluster.connect(), "POST", &server.url("/"), "max_attempts => 2, retry_delay => '0'");
        server.wait_for(3 * round + 1);
        interrupt();
        assert_eq!(response(&cluster.connect(), id, "status_code"), "200", "round {round}");
    }
}
