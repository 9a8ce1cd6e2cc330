//! The trigger function `net.webhook`, and requests in order.

use outlast_testkit::http::{Gate, Reply, Server};
use serde_json::json;

use crate::{drain, fetch, paths, request, sender, server, start};

#[test]
fn inserts_updates_and_deletes_become_webhooks() {
    let (_cluster, db) = start();
    let (server, _) = server();
    let hook = |options: &str| {
        let url = server.url("/");
        db.execute(format!("CREATE OR REPLACE TRIGGER hook AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION net.webhook('{url}', '{options}')"));
    };
    db.execute("CREATE TABLE t (id int, v text)");
    hook(r#"{"order_by": ["id"], "headers": {"X": "y"}}"#);
    db.execute("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t");
    let event = |kind, record, old| json!({"type": kind, "schema": "public", "table": "t", "record": record, "old_record": old});
    let (a, b, none) = (json!({"id": 1, "v": "a"}), json!({"id": 1, "v": "b"}), json!(null));
    let bodies: Vec<_> = server.wait_for(3).iter().map(|request| request.json()).collect();
    assert_eq!(bodies, [event("INSERT", &a, &none), event("UPDATE", &b, &a), event("DELETE", &none, &b)]);
    assert_eq!(server.requests()[0].header("x"), Some("y"));
    for (options, message) in
        [(r#"{"retries": 3}"#, "\"retries\""), (r#"{"order_by": ["nope"]}"#, "\"nope\"")]
    {
        hook(options);
        assert!(db.error("INSERT INTO t VALUES (2)").message.contains(message));
    }
}

#[test]
fn each_keys_changes_arrive_in_order_across_retries_and_roles_while_other_keys_flow() {
    let (cluster, db) = start();
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |request| match request.json()["record"]["id"].as_i64() {
        Some(1) => Reply::status(if request.repeat % 3 == 0 { 503 } else { 200 }).after(&held),
        _ => Reply::text("ok"),
    });
    let writers = [sender(&cluster, "alice"), sender(&cluster, "bob")];
    db.execute(format!(
        r#"CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0); GRANT SELECT, UPDATE ON t TO PUBLIC;
           CREATE TRIGGER hook AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION net.webhook('{}',
               '{{"order_by": "id", "max_attempts": 5, "retry_delay": "10 ms", "timeout_milliseconds": 120000}}')"#,
        server.url("/")
    ));
    for turn in 0..20 {
        writers[turn % 2].execute("UPDATE t SET n = n + 1");
    }
    db.wait_for("SELECT count(*) FROM net._http_response", 20);
    assert_eq!(server.request_count(), 21);
    gate.open();
    drain(&db);
    for id in [1, 2] {
        let records = server.requests().into_iter().map(|request| request.json()["record"].clone());
        let mut seen: Vec<_> =
            records.filter(|record| record["id"] == id).map(|record| record["n"].as_i64().unwrap()).collect();
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(1..=20));
    }
}

#[test]
fn the_next_in_line_goes_when_the_first_is_cancelled_or_deleted() {
    let (_cluster, db) = start();
    let (server, _gate) = server();
    let ids =
        ["/held1", "/held2", "/last"].map(|path| request(&db, "GET", &server.url(path), "order_key => 'k'"));
    server.wait_for(1);
    fetch(&db, &server.url("/unordered"), "id");
    db.execute(format!("SELECT net.http_cancel({})", ids[0]));
    server.wait_for(3);
    db.execute(format!("DELETE FROM net.http_request_queue WHERE id = {}", ids[1]));
    drain(&db);
    assert_eq!(paths(&server), ["/held1", "/unordered", "/held2", "/last"]);
}

#[test]
fn a_request_that_commits_late_waits_for_the_one_in_flight() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let late = cluster.connect();
    late.execute("BEGIN");
    request(&late, "GET", &server.url("/late"), "order_key => 'k'");
    request(&db, "GET", &server.url("/held"), "order_key => 'k'");
    request(&db, "GET", &server.url("/last"), "order_key => 'k'");
    server.wait_for(1);
    late.execute("COMMIT");
    fetch(&db, &server.url("/unordered"), "id");
    assert_eq!(paths(&server), ["/held", "/unordered"]);
    gate.open();
    drain(&db);
    assert_eq!(paths(&server), ["/held", "/unordered", "/late", "/last"]);
}

#[test]
fn a_webhooks_callback_is_named_with_its_schema() {
    let (_cluster, db) = start();
    let (server, _) = server();
    db.execute(
        "CREATE TABLE t (id int); CREATE TABLE seen (status jsonb);
         CREATE FUNCTION note(r jsonb) RETURNS void LANGUAGE sql AS $$ INSERT INTO seen VALUES (r -> 'status_code') $$",
    );
    let hook = |function: &str| {
        db.execute(format!(
            r#"CREATE OR REPLACE TRIGGER hook AFTER INSERT ON t FOR EACH ROW
               EXECUTE FUNCTION net.webhook('{}', '{{"on_response": "{function}"}}')"#,
            server.url("/")
        ));
    };
    hook("note");
    assert!(db.error("INSERT INTO t VALUES (1)").hint.contains("schema"));
    hook("public.note");
    db.execute("INSERT INTO t VALUES (1)");
    db.wait_for("TABLE seen", "200");
}

#[test]
fn a_redirect_that_would_lose_a_webhooks_body_is_a_failure() {
    let (cluster, db) = start();
    let server = Server::start(|request| match request.path()[1..].parse() {
        Ok(status) => Reply::redirect(status, "/end"),
        Err(_) => Reply::text("ok"),
    });
    let app = sender(&cluster, "app");
    db.execute("CREATE TABLE t (id int); GRANT INSERT ON t TO PUBLIC");
    for status in [301, 302, 303, 307, 308] {
        db.execute(format!(
            r#"CREATE OR REPLACE TRIGGER hook AFTER INSERT ON t FOR EACH ROW
               EXECUTE FUNCTION net.webhook('{}', '{{"max_attempts": 2, "store_failures_only": true}}')"#,
            server.url(&format!("/{status}"))
        ));
        app.execute(format!("INSERT INTO t VALUES ({status})"));
        drain(&db);
    }
    for table in ["net._http_response", "net.http_dead_letters"] {
        assert_eq!(db.lines(format!("SELECT status_code FROM {table} ORDER BY 1")), ["301", "302", "303"]);
    }
    let arrived = server.requests().into_iter().filter(|request| request.path() == "/end");
    assert_eq!(arrived.map(|request| request.json()["record"]["id"].clone()).collect::<Vec<_>>(), [307, 308]);

    let id = app.int(format!("SELECT net.http_post('{}')", server.url("/302")));
    assert_eq!(crate::response(&app, id, "content"), "ok");
    db.execute("SELECT net.revoke_usage('app')");
    assert_eq!(app.error("INSERT INTO t VALUES (1)").code, "42501");
}
