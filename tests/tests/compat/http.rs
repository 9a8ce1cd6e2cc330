//! HTTP steps. The test program `http` covers their delivery.

use outlast_testkit::http::{Reply, Server};
use serde_json::json;

use crate::{SHARED, assert_fails, failure, role, v};

#[test]
fn replies_have_pg_durables_shape_and_redirects_are_not_followed() {
    let db = role("replies");
    let server = Server::start(|request| match request.path() {
        "/moved" => Reply::redirect(302, "/"),
        "/binary" => Reply::status(200).body([0xff, 0]),
        "/down" => Reply::text("later").with_status(503),
        _ => Reply::text("hi").header("X-One", "1"),
    });
    let get = |path| format!("df.http('{}', 'get')", server.url(path));
    let reply = db.run(get("/"));
    assert_eq!(
        json!([
            reply["status"],
            reply["body"],
            reply["encoding"],
            reply["ok"],
            reply["headers"]["x-one"],
            reply["duration_ms"].is_u64()
        ]),
        json!([200, "hi", "text", true, "1", true])
    );
    let (moved, binary) = (db.run(get("/moved")), db.run(get("/binary")));
    assert_eq!(
        json!([moved["status"], moved["ok"], binary["encoding"], binary["body"]]),
        json!([302, false, "base64", "/wA="])
    );
    assert!(failure(&db, get("/down"))["message"].to_string().contains("returned 503"));
    assert_eq!(server.request_count(), 4);
    let parts = r#"[{"name": "f", "filename": "a.txt", "data_b64": "aGVs bG8="}]"#;
    db.run(format!("df.http_multipart('{}', parts => '{parts}')", server.url("/")));
    let sent = server.requests()[4].text();
    assert!(sent.contains(r#"name="f"; filename="a.txt""#) && sent.contains("\r\nhello\r\n"), "{sent}");
}

#[test]
fn a_request_has_the_default_headers_and_drops_those_that_are_not_strings() {
    let (db, server) = (role("headers"), Server::ok());
    db.run(format!(r#"df.http('{}', body => 'x', headers => '{{"A": 1, "B": "2"}}')"#, server.url("/")));
    let sent = &server.requests()[0];
    assert_eq!(
        ["a", "b", "accept", "content-type"].map(|name| sent.header(name)),
        [None, Some("2"), Some("*/*"), None]
    );
    assert!(sent.header("user-agent").unwrap().starts_with("pg_outlast/"));
}

#[test]
fn a_url_can_be_a_result_or_a_variable_and_a_path_enters_the_reply() {
    let (db, server) =
        (role("links"), Server::start(|request| Reply::json(&json!({"asked": [request.query()]}))));
    db.execute(format!("SELECT df.setvar('base', '{}'), df.setvar('v', 'a=1&b=%20')", server.url("/x")));
    let read = "|=> 'h' ~> $$SELECT concat($h::jsonb->>'ok', ' ', $h.body.asked.0) AS v$$";
    assert_eq!(
        v(&db, format!("$$SELECT '{{base}}?q=1' AS link$$ |=> 'r' ~> df.http('$r.link') {read}")),
        "true q=1"
    );
    // A variable is the author's own text, and a result is data.
    assert_eq!(
        v(&db, format!("$$SELECT '{{v}}'$$ |=> 'r' ~> df.http('{{base}}?{{v}}&c=$r') {read}")),
        "true a=1&b=%20&c=a%3D1%26b%3D%2520"
    );
}

#[test]
fn a_json_body_takes_every_placeholder_and_null_for_what_is_missing() {
    let (db, server) = (role("bodies"), Server::ok());
    db.execute("SELECT df.setvar('v', 'a\"b')");
    let body = r#"{"a":"{v}","b":"{v}","n":$r.no?,"all":$r.*}"#;
    db.run(format!("'SELECT 1 AS x' |=> 'r' ~> df.http('{}', body => '{body}')", server.url("/?q=$r.no?")));
    let sent = &server.requests()[0];
    assert_eq!(
        (sent.json(), sent.query()),
        (json!({"a": "a\"b", "b": "a\"b", "n": null, "all": [{"x": 1}]}), "q=")
    );
}

#[test]
fn a_value_that_would_change_the_requests_structure_fails_before_anything_is_sent() {
    let (db, server) = (role("structure"), Server::ok());
    let url = server.url("/");
    let part =
        |data| format!(r#"df.http_multipart('{url}', parts => '[{{"name": "f", "data_b64": "{data}"}}]')"#);
    for (value, request, phrase) in [
        ("chr(10)", format!(r#"df.http('{url}', headers => '{{"X-T": "$t"}}')"#), "CR, LF"),
        ("'..'", format!("df.http('{url}a/$t/b')"), "segment"),
        (
            &format!("'{}'", url.replace("http:", "ftp:")),
            "df.http('$t')".to_owned(),
            "unsupported URL scheme",
        ),
        ("'aGk='", part("x$t"), "whole-value reference"),
        ("'!'", part("$t"), "Invalid base64 in part"),
    ] {
        assert_fails(&db, format!("$$SELECT {value}$$ |=> 't' ~> {request}"), "22023", phrase);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn the_egress_policy_judges_the_host_that_would_be_dialled() {
    let (db, server) = (role("egress"), Server::ok());
    // This cluster allows 127.0.0.1 and denies the name localhost.
    for authority in ["localhost", "LOCALHOST", "127.0.0.1@localhost", "127.0.0.1:x@localhost", "local%68ost"]
    {
        let error = failure(&db, format!("df.http('http://{authority}:{}/')", server.port()));
        assert!(error["message"].to_string().contains("is not allowed"), "{authority}: {error}");
    }
    db.run(format!("df.http('http://localhost@127.0.0.1:{}/')", server.port()));
    assert_eq!(server.request_count(), 1);
}

#[test]
fn secrets_reach_neither_the_log_nor_instances_that_do_not_name_them() {
    let (db, server) = (role("secrets"), Server::start(|_| Reply::hang_up()));
    db.execute("SELECT df.setvar('token', 'hunter2'), df.setvar('unused', 'swordfish')");
    failure(&db, format!("df.http('{}')", server.url("/?key={token}")));
    failure(&db, "$$SELECT '{token}'::int$$");
    assert_eq!(SHARED.log_lines(&["hunter2"]), [""; 0]);
    let copies = "SELECT count(*) FROM outlast.instance WHERE position('swordfish'::bytea IN variables) > 0";
    assert_eq!(SHARED.connect().int(copies), 0);
}
