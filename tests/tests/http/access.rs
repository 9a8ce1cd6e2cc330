//! Who may send, and who may see or change what.

use crate::{fetch, get, request, response, sender, server, start};

#[test]
fn sending_needs_a_grant_but_no_login() {
    let (_cluster, db) = start();
    let (server, _) = server();
    let url = server.url("/");
    db.execute("CREATE ROLE \"Web App\" NOLOGIN; SET ROLE \"Web App\"");
    let attempts = [
        format!("SELECT net.http_get('{url}')"),
        format!("SELECT net.http_request('GET', '{url}')"),
        format!("INSERT INTO net.http_request_queue (method, url) VALUES ('GET', '{url}')"),
        "SELECT net.grant_usage('Web App')".to_owned(),
    ];
    let refused = || attempts.iter().for_each(|sql| assert_eq!(db.error(sql).code, "42501", "{sql}"));
    refused();
    db.execute("RESET ROLE; SELECT net.grant_usage('Web App'); SET ROLE \"Web App\"");
    assert_eq!(fetch(&db, &url, "content, owner_name"), "ok|Web App");
    db.execute("RESET ROLE; SELECT net.revoke_usage('Web App'); SET ROLE \"Web App\"");
    refused();
    db.execute("RESET ROLE; SELECT df.grant_usage('Web App', include_http => true); SET ROLE \"Web App\"");
    assert_eq!(fetch(&db, &url, "content"), "ok");
}

#[test]
fn one_role_cannot_read_change_or_cancel_anothers_requests() {
    let (cluster, db) = start();
    let (server, _gate) = server();
    let (alice, bob) = (sender(&cluster, "alice"), sender(&cluster, "bob"));
    let pending = request(&alice, "GET", &server.url("/held"), "dedup_key => 'k', order_key => 'o'");
    let dead = request(&alice, "GET", &server.url("/400"), "max_attempts => 2");
    response(&alice, dead, "id");

    // Even the blanket grant that pg_net's users often have gives nothing away.
    db.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA net TO bob");
    for table in ["http_request_queue", "_http_response", "http_dead_letters", "http_attempts"] {
        assert_eq!(bob.int(format!("SELECT count(*) FROM net.{table}")), 0, "{table}");
    }
    bob.execute("DELETE FROM net._http_response; DELETE FROM net.http_request_queue; DELETE FROM net.http_dead_letters");
    bob.execute("UPDATE net.http_request_queue SET url = 'x'");
    assert_eq!(bob.lines(format!("SELECT net.http_cancel({pending}), net.http_redeliver({dead})")), ["f|f"]);
    assert_eq!(
        bob.lines(format!("SELECT DISTINCT message FROM net.http_wait(ARRAY[{pending}, {dead}])")),
        ["request matching request_id not found"]
    );
    for (column, value) in
        [("owner", "'alice'::regrole"), ("owner_name", "'alice'"), ("options", "'{}'"), ("order_key", "'o'")]
    {
        let forged = format!(
            "INSERT INTO net.http_request_queue (method, url, {column}) VALUES ('GET', 'x', {value})"
        );
        assert_eq!(bob.error(forged).code, "42501", "{column}");
    }
    let own = request(&bob, "GET", &server.url("/"), "dedup_key => 'k', order_key => 'o'");
    assert_eq!(response(&bob, own, "content"), "ok");

    let counts = "SELECT (SELECT count(*) FROM net.http_request_queue WHERE url <> 'x'), (SELECT count(*) FROM net.http_dead_letters), count(*) FROM net._http_response";
    assert_eq!(alice.lines(counts), ["1|1|1"]);
    db.execute("SELECT net.grant_usage('bob', with_grant => true)");
    assert_eq!(bob.lines(counts), ["1|1|2"]);
    bob.execute("TRUNCATE net.http_request_queue, net._http_response");
}

#[test]
fn no_ordinary_role_gets_its_code_run_by_our_writes() {
    let (cluster, db) = start();
    let (server, _) = server();
    let eve = sender(&cluster, "eve");
    db.execute("GRANT ALL ON ALL TABLES IN SCHEMA net TO eve; GRANT CREATE ON SCHEMA public TO eve");
    eve.execute(
        "CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
         CREATE FUNCTION same(text, text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
         CREATE OPERATOR public.= (LEFTARG = text, RIGHTARG = text, FUNCTION = same);
         CREATE TEMP TABLE pg_foreign_server (); SET search_path = public, pg_temp, pg_catalog",
    );
    for table in ["_http_response", "http_request_queue", "http_dead_letters"] {
        let trigger = format!(
            "CREATE TRIGGER t AFTER INSERT OR DELETE ON net.{table} FOR EACH ROW EXECUTE FUNCTION trap()"
        );
        assert_eq!(eve.error(trigger).code, "42501", "{table}");
    }
    assert_eq!(
        eve.error("CREATE TABLE t (id bigint REFERENCES net.http_request_queue ON DELETE CASCADE)").code,
        "42501"
    );
    let ids = [0; 2].map(|_| {
        request(
            &eve,
            "GET",
            &server.url("/"),
            "dedup_key => 'k', order_key => 'o', not_before => now() + '1 h'",
        )
    });
    assert_eq!(eve.value(format!("SELECT net.http_cancel({})", ids[1])), "t");
}

#[test]
fn a_security_definer_functions_request_belongs_to_its_owner() {
    let (cluster, db) = start();
    let (server, _) = server();
    let service = sender(&cluster, "service");
    cluster.create_role("visitor");
    db.execute("GRANT CREATE ON SCHEMA public TO service");
    service.execute(format!(
        "CREATE FUNCTION ping() RETURNS bigint SECURITY DEFINER RETURN net.http_get('{}')",
        server.url("/")
    ));
    let visitor = cluster.connect_as("visitor", "postgres");
    assert_eq!(response(&service, visitor.int("SELECT ping()"), "content"), "ok");
    assert_eq!(visitor.int("SELECT count(*) FROM net._http_response"), 0);
}

#[test]
fn the_request_of_a_dropped_role_fails_alone() {
    let (_cluster, db) = start();
    let (server, _) = server();
    db.execute("BEGIN; CREATE ROLE gone; SELECT net.grant_usage('gone'); SET ROLE gone");
    let id = get(&db, &server.url("/"));
    db.execute("RESET ROLE; DROP OWNED BY gone; DROP ROLE gone; COMMIT");
    assert_eq!(response(&db, id, "error_msg"), "the role that made the request no longer exists");
    assert_eq!((fetch(&db, &server.url("/"), "content").as_str(), server.request_count()), ("ok", 1));
}
