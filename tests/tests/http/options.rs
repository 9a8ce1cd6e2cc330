//! The options of `net.http_request`, cancelling and waiting.

use outlast_testkit::http::{Reply, Server};

use crate::{builder, drain, fetch, get, last, paths, request, response, sender, server, start, start_with};

#[test]
fn any_method_and_any_kind_of_body_can_be_sent() {
    let (_cluster, db) = start();
    let server =
        Server::start(
            |request| if request.path() == "/moved" { Reply::redirect(302, "/") } else { Reply::text("ok") },
        );
    for (method, option, kind, body) in [
        ("put", "body => '[1]'", Some("application/json"), &b"[1]"[..]),
        ("PATCH", "text_body => 'é'", Some("text/plain; charset=utf-8"), "é".as_bytes()),
        (
            "POST",
            r#"form_body => '{"a": "b c", "n": [1, 2]}'"#,
            Some("application/x-www-form-urlencoded"),
            b"a=b%20c&n=1&n=2",
        ),
        ("REPORT", r"binary_body => '\x00ff'", Some("application/octet-stream"), b"\0\xff"),
        (
            "POST",
            r#"text_body => '<a/>', headers => '{"content-type": "text/xml"}'"#,
            Some("text/xml"),
            b"<a/>",
        ),
        ("HEAD", "", None, b""),
    ] {
        assert_eq!(response(&db, request(&db, method, &server.url("/"), option), "status_code"), "200");
        let seen = last(&server);
        assert_eq!(
            (&seen.method, seen.header("content-type"), &seen.body[..]),
            (&method.to_uppercase(), kind, body)
        );
        assert_eq!(seen.header("idempotency-key").is_some(), method != "HEAD");
    }
    let id = request(&db, "GET", &server.url("/moved"), "follow_redirects => false");
    assert_eq!(response(&db, id, "status_code, headers ->> 'Location'"), "302|/");
}

#[test]
fn a_request_waits_for_not_before() {
    let (_cluster, db) = start();
    let (server, _) = server();
    let at = db.value("SELECT now() + '1.5 s'");
    request(&db, "GET", &server.url("/far"), "not_before => now() + '1 day'");
    let soon = request(&db, "GET", &server.url("/soon"), &format!("not_before => '{at}'"));
    assert_eq!(response(&db, soon, &format!("created >= '{at}'")), "t");
    response(&db, request(&db, "GET", &server.url("/past"), "not_before => '-infinity'"), "id");
    assert_eq!(paths(&server), ["/soon", "/past"]);
}

#[test]
fn a_dedup_key_sends_once_until_its_response_expires() {
    let (cluster, db) = start();
    let (server, _) = server();
    let url = server.url("/");
    let send = |db| request(db, "POST", &url, "dedup_key => 'invoice-1'");
    db.execute("BEGIN");
    let first = send(&db);
    std::thread::scope(|scope| {
        let rival = scope.spawn(|| request(&cluster.connect(), "POST", &url, "dedup_key => 'invoice-1'"));
        cluster.connect().wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted", 1);
        db.execute("COMMIT");
        assert_eq!(rival.join().unwrap(), first);
    });
    drain(&db);
    assert_eq!((send(&db), server.request_count()), (first, 1));
    cluster.reload_with("pg_net.ttl", "100 ms");
    db.wait_for("SELECT count(*) FROM outlast.request_key", 0);
    assert_ne!(send(&db), first);
}

#[test]
fn store_failures_only_keeps_nothing_of_a_success() {
    let (_cluster, db) = start();
    let (server, _) = server();
    for path in ["/", "/404", "/500"] {
        request(&db, "GET", &server.url(path), "store_failures_only => true");
    }
    drain(&db);
    assert_eq!(db.lines("SELECT status_code FROM net._http_response ORDER BY id"), ["404", "500"]);
}

#[test]
fn cancelling_ends_a_request_and_frees_its_slot() {
    let (_cluster, db) = start_with(builder().set("pg_net.batch_size", 1));
    let (server, _gate) = server();
    let (flying, queued) = (get(&db, &server.url("/held")), get(&db, &server.url("/queued")));
    server.wait_for(1);
    db.execute(format!("BEGIN; SELECT net.http_cancel({flying}); ROLLBACK"));
    let cancel = |id| db.value(format!("SELECT net.http_cancel({id})"));
    assert_eq!([cancel(queued), cancel(flying), cancel(flying)], ["t", "t", "f"]);
    assert_eq!(fetch(&db, &server.url("/after"), "content"), "ok");
    assert_eq!(response(&db, flying, "status_code, error_msg"), "NULL|the request was cancelled");
    assert_eq!(paths(&server), ["/held", "/after"]);
}

#[test]
fn waiting_for_many_ends_with_the_last_or_with_the_timeout() {
    let (_cluster, db) = start();
    let (server, gate) = server();
    let (slow, quick) = (get(&db, &server.url("/held")), get(&db, &server.url("/404")));
    assert_eq!(db.lines(format!("SELECT status, status_code FROM net.http_wait({quick})")), ["SUCCESS|404"]);
    let wait = |timeout| {
        db.lines(format!(
            "SELECT id, status, content FROM net.http_wait(ARRAY[{slow}, NULL, {quick}], {timeout})"
        ))
    };
    assert_eq!(wait("'50 ms'"), ["1|PENDING|NULL", "2|SUCCESS|NULL"]);
    assert_eq!(
        db.error(format!("SET LOCAL statement_timeout = 50; SELECT net.http_wait({slow})")).code,
        "57014"
    );
    gate.open();
    assert_eq!(wait("NULL"), ["1|SUCCESS|held", "2|SUCCESS|NULL"]);
}

#[test]
fn on_response_runs_once_as_the_submitter_and_its_failure_blocks_nothing() {
    let (cluster, db) = start();
    let server = Server::start(|request| match request.repeat {
        0 if request.path() == "/flaky" => Reply::status(503),
        _ => Reply::text("it's $input {x}"),
    });
    let app = sender(&cluster, "app");
    db.execute("GRANT CREATE ON SCHEMA public TO app");
    app.execute(
        r#"CREATE TABLE seen (id bigint, what text, who text DEFAULT session_user);
           CREATE FUNCTION "$odd {name}"(r net._http_response) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (r.id, coalesce(r.content, r.error_msg))';
           CREATE FUNCTION broken(r jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'no good: %', r -> 'status_code'; END $$"#,
    );
    let failing =
        request(&app, "GET", &server.url("/"), "on_response => 'broken', store_failures_only => true");
    let callback = r#"on_response => '"$odd {name}"'"#;
    request(
        &app,
        "GET",
        &server.url("/flaky"),
        &format!("{callback}, max_attempts => 2, retry_delay => '0'"),
    );
    let cancelled =
        request(&app, "GET", &server.url("/"), &format!("{callback}, not_before => now() + '1 h'"));
    app.execute(format!("SELECT net.http_cancel({cancelled})"));
    app.wait_for("SELECT * FROM seen ORDER BY id", "2|it's $input {x}|app\n3|the request was cancelled|app");
    let instance = response(&app, cancelled, "on_response_instance");
    assert_eq!(db.finish(&instance), "completed");
    let failed = format!("SELECT error FROM net.http_callbacks WHERE request_id = {failing}");
    app.wait_for(failed, "SQL execution failed: no good: 200");

    db.execute("CREATE ROLE headless; SELECT net.grant_usage('headless'); SET ROLE headless");
    let error =
        db.error(format!("SELECT net.http_request('GET', '{}', on_response => 'broken')", server.url("/")));
    assert!(error.code == "42501" && error.to_string().contains("LOGIN"), "{error}");
}

#[test]
fn a_callback_still_runs_when_the_body_is_too_large_to_pass() {
    let (_cluster, db) = start_with(builder().set("outlast.max_result_size", "512kB"));
    let server =
        Server::start(|request| Reply::status(200).body(vec![0xff; request.path()[1..].parse().unwrap()]));
    db.execute(
        "CREATE TABLE seen (id bigint, bytes int);
         CREATE FUNCTION note(r net._http_response) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (r.id, length(r.content_bytes))'",
    );
    for path in ["/10", "/120000", "/600000"] {
        request(&db, "GET", &server.url(path), "on_response => 'note'");
    }
    db.wait_for("SELECT * FROM seen ORDER BY id", "1|10\n2|NULL\n3|NULL");
    assert_eq!(response(&db, 3, "length(content_bytes)"), "600000");
}

#[test]
fn a_callback_still_runs_when_the_headers_are_too_large_to_pass() {
    let (_cluster, db) = start_with(builder().set("outlast.max_result_size", "64kB"));
    let server = Server::start(|_| Reply::text("ok").header("Content-Type", &"x".repeat(80_000)));
    db.execute(
        "CREATE TABLE seen (status int);
         CREATE FUNCTION note(r net._http_response) RETURNS void LANGUAGE sql AS 'INSERT INTO seen VALUES (r.status_code)'",
    );
    let id = request(&db, "GET", &server.url("/"), "on_response => 'note'");
    assert_eq!(response(&db, id, "content, length(content_type)"), "ok|80000");
    db.wait_for("TABLE seen", "200");
}

#[test]
fn an_uncommitted_cancel_of_a_request_with_an_old_dedup_key_holds_up_nothing() {
    let (cluster, db) = start();
    let (server, _) = server();
    let app = sender(&cluster, "app");
    let id = request(&app, "GET", &server.url("/"), "dedup_key => 'k', not_before => now() + '1 day'");
    fetch(&db, &server.url("/"), "id");
    app.execute(format!("BEGIN; SELECT net.http_cancel({id})"));
    cluster.reload_with("pg_net.ttl", "100 ms");
    db.wait_for("SELECT count(*) FROM net._http_response", 0);
    get(&db, &server.url("/"));
    server.wait_for(2);
    app.execute("COMMIT");
    db.wait_for("SELECT count(*) FROM outlast.request_key", 0);
}

#[test]
fn a_redelivered_request_leaves_its_old_dedup_key_to_the_new_holder() {
    let (cluster, db) = start_with(builder().set("pg_net.ttl", "100 ms"));
    let (server, gate) = server();
    let options = "dedup_key => 'k', max_attempts => 2, retry_delay => '0'";
    let old = request(&db, "GET", &server.url("/400"), options);
    db.wait_for("SELECT count(*) FROM outlast.request_key", 0);
    cluster.reload_with("pg_net.ttl", "1 hour");
    let new = request(&db, "GET", &server.url("/held"), options);
    let other = cluster.connect();
    other.execute(format!("BEGIN; SELECT net.http_redeliver({old}); SELECT net.http_cancel({old})"));
    gate.open();
    assert_eq!(response(&db, new, "content"), "held");
}
