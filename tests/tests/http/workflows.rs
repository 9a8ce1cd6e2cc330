//! `df.http` on the shared delivery path.

use outlast_testkit::Session;
use outlast_testkit::http::{Reply, Server};

use crate::{builder, fetch, last, server, start, start_with};

#[track_caller]
fn failure(db: &Session, graph: &str) -> String {
    let id = db.start(graph);
    assert_eq!(db.finish(&id), "failed");
    db.value(format!("SELECT output FROM df.runs WHERE id = '{id}'"))
}

#[test]
fn a_step_gets_its_response_or_a_clear_failure() {
    let (cluster, db) = start_with(builder().set("outlast.http_deny", "localhost"));
    let server = Server::start(|request| match request.path() {
        "/moved" => Reply::redirect(302, "/"),
        "/silent" => Reply::never(),
        "/hang-up" => Reply::hang_up(),
        _ => Reply::text(request.text()).header("X-Echo", "1"),
    });
    let result = db.run(format!(r#"df.http('{}', 'PUT', 'é', '{{"X-A": "b"}}')"#, server.url("/")));
    assert_eq!((result["body"].as_str(), result["headers"]["x-echo"].as_str()), (Some("é"), Some("1")));
    let seen = last(&server);
    assert_eq!(
        (seen.header("x-a"), seen.header("content-type"), seen.header("idempotency-key").is_some()),
        (Some("b"), None, true)
    );
    assert_eq!(db.run(format!("df.http('{}', 'GET')", server.url("/moved")))["status"], 302);
    db.run(format!(
        r#"df.http_multipart('{}', parts => '[{{"name": "f", "filename": "a.bin", "data_b64": "aGk="}}]')"#,
        server.url("/")
    ));
    assert!(last(&server).header("content-type").unwrap().starts_with("multipart/form-data; boundary="));
    assert!(last(&server).text().contains("name=\"f\"; filename=\"a.bin\"\r\n\r\nhi\r\n"));

    for (url, message) in [
        (server.url("/silent"), "HTTP timeout after 1s"),
        (server.url("/hang-up"), "HTTP connection failed"),
        (format!("http://localhost:{}/", server.port()), "is not allowed"),
        ("endpoint://nowhere/".to_owned(), "does not exist"),
    ] {
        let error = failure(&db, &format!("df.http('{url}', timeout_seconds => 1)"));
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(
        db.lines("SELECT (SELECT count(*) FROM outlast.request), count(*) FROM net._http_response"),
        ["0|0"]
    );
    cluster.assert_no_crash();
}

#[test]
fn a_step_outlasts_a_crash_and_a_truncate_of_nets_tables() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let id = db.start(format!("df.http('{}', timeout_seconds => 120)", server.url("/held")));
    server.wait_for(1);
    db.execute("TRUNCATE net.http_request_queue, net._http_response");
    cluster.kill_and_restart();
    let seen = server.wait_for(2);
    gate.open();
    assert_eq!(cluster.connect().result(&id)["body"], "held");
    assert_eq!(seen[0].header("idempotency-key"), seen[1].header("idempotency-key"));
}

#[test]
fn cancelling_a_workflow_frees_its_requests_slot() {
    let (_cluster, db) = start_with(builder().set("pg_net.batch_size", 1));
    let (server, _gate) = server();
    let id = db.start(format!("df.http('{}', timeout_seconds => 600)", server.url("/held")));
    server.wait_for(1);
    db.execute(format!("SELECT df.cancel('{id}')"));
    assert_eq!(fetch(&db, &server.url("/"), "content"), "ok");
}

#[test]
fn the_right_to_send_is_checked_when_the_step_is_reached() {
    let (cluster, db) = start();
    let (server, _) = server();
    cluster.create_role("Billing");
    db.execute("SELECT df.grant_usage('Billing', include_http => true)");
    let billing = cluster.connect_as("Billing", "postgres");
    let graph = billing.value(format!("SELECT quote_literal(df.http('{}'))", server.url("/")));
    assert_eq!(billing.run(&graph)["status"], 200);
    db.execute("SELECT df.revoke_usage('Billing'); SELECT df.grant_usage('Billing')");
    assert!(failure(&billing, &graph).contains("does not have EXECUTE privilege"));
    assert_eq!(server.request_count(), 1);
}

#[test]
fn a_step_decodes_a_charset_as_net_does_and_leaves_binary_types_alone() {
    let (_cluster, db) = start();
    let cases: [(&str, &[u8], &str, &str); 4] = [
        ("text/plain; charset=iso-8859-1", b"caf\xe9", "café", "text"),
        ("application/json; charset=\"Shift_JIS\"", b"\"\x93\xfa\"", "\"日\"", "text"),
        ("text/xml; charset=utf-16", b"\xfe\xff\0h\0\xe9", "hé", "text"),
        ("application/pdf; charset=iso-8859-1", b"\xe9", "6Q==", "base64"),
    ];
    for (content_type, bytes, body, encoding) in cases {
        let server =
            Server::start(move |_| Reply::status(200).header("Content-Type", content_type).body(bytes));
        let result = db.run(format!("df.http('{}', 'GET')", server.url("/")));
        assert_eq!([&result["body"], &result["encoding"]], [body, encoding]);
        assert!(encoding == "base64" || crate::fetch(&db, &server.url("/"), "content") == body);
    }
}

#[test]
fn a_steps_json_body_is_sent_as_json_unless_it_names_its_type() {
    let (_cluster, db) = start();
    let server = Server::ok();
    for (body, headers, content_type) in [
        (r#" {"n": $r.n}"#, "{}", Some("application/json")),
        ("$r.list", "{}", Some("application/json")),
        ("{}", r#"{"content-type": "text/plain"}"#, Some("text/plain")),
        ("[INFO] started", "{}", None),
        ("7", "{}", None),
    ] {
        db.run(format!(
            "($$SELECT 1 AS n, '[1]'::jsonb AS list$$ |=> 'r') ~> df.http('{}', 'POST', '{body}', '{headers}')",
            server.url("/")
        ));
        assert_eq!(last(&server).header("content-type"), content_type, "{body}");
    }
}
