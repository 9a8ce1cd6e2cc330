//! The steps of docs/migrating-from-pg_net.md.

use outlast_testkit::checkout_root;

use crate::{builder, paths, response, server, start_with};

/// pg_net's tables as an extension of that name, with nothing to send their rows.
const STAND_IN: &str = "
    CREATE SCHEMA net;
    CREATE UNLOGGED TABLE net.http_request_queue (
        id bigserial, method text NOT NULL, url text NOT NULL, headers jsonb, body bytea, timeout_milliseconds int NOT NULL);
    CREATE UNLOGGED TABLE net._http_response (id bigint, status_code int, content_type text, headers jsonb, content text,
        timed_out bool, error_msg text, created timestamptz NOT NULL DEFAULT now());
    INSERT INTO pg_extension VALUES (9999999, 'pg_net', 10, 11, false, '0.20');
    ALTER EXTENSION pg_net ADD SCHEMA net;
    ALTER EXTENSION pg_net ADD TABLE net.http_request_queue;
    ALTER EXTENSION pg_net ADD TABLE net._http_response";

fn script(name: &str) -> String {
    checkout_root().unwrap().join("scripts/pg_net").join(name).display().to_string()
}

#[test]
fn the_preflight_and_cutover_scripts_keep_a_pg_net_trigger_working() {
    let (cluster, db) = start_with(builder().without_extension());
    let (server, _) = server();
    for role in ["Shop App", "reporter", "bystander"] {
        cluster.create_role(role);
    }
    db.execute(STAND_IN);
    db.execute(format!(
        r#"CREATE TABLE orders (id int, request bigint); GRANT INSERT, SELECT ON orders TO "Shop App";
           CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN NEW.request := net.http_post(url := TG_ARGV[0], body := to_jsonb(NEW.id)); RETURN NEW; END $$;
           CREATE TRIGGER announce BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce('{}');
           CREATE FUNCTION never_called() RETURNS void SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
               PERFORM net.http_get('http://u:p@billing.internal:81/'), net.http_get('https://api.example.com'), net.http_get('http://11.0.0.1');
           END $$;
           ALTER FUNCTION never_called OWNER TO reporter;
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
           CREATE TRIGGER note AFTER INSERT ON net._http_response FOR EACH ROW EXECUTE FUNCTION note();
           SELECT setval('net.http_request_queue_id_seq', 40);
           INSERT INTO net._http_response (id, content) VALUES (40, 'old');
           INSERT INTO net.http_request_queue (method, url, timeout_milliseconds) VALUES ('GET', '{}', 60000)"#,
        server.url("/order"),
        server.url("/queued"),
    ));

    let report = cluster.psql(&["-f", &script("preflight.sql")]);
    let needs: Vec<Vec<&str>> = report.lines().map(|line| line.split('|').take(2).collect()).collect();
    let grants = ["SELECT net.grant_usage('Shop App');", "SELECT net.grant_usage('reporter');"];
    let trigger =
        "CREATE TRIGGER note AFTER INSERT ON net._http_response FOR EACH ROW EXECUTE FUNCTION public.note();";
    let mut expected = [
        ["allow", "127.0.0.1"],
        ["allow", "billing.internal"],
        ["allow if private", "api.example.com"],
        ["grant", grants[0]],
        ["grant", grants[1]],
        ["recreate", trigger],
        ["set search_path", "public.note()"],
    ];
    expected.sort();
    assert_eq!(needs, expected);

    let grants = cluster.write_file("grants.sql", [trigger, grants[0], grants[1]].join("\n"));
    cluster.psql(&["--single-transaction", "-f", &script("cutover.sql"), "-f", grants.to_str().unwrap()]);
    assert_eq!([response(&db, 40, "content"), response(&db, 41, "content")], ["old", "ok"]);
    let shop = cluster.connect_as("Shop App", "postgres");
    assert_eq!(shop.int("INSERT INTO orders VALUES (1) RETURNING request"), 42);
    assert_eq!(response(&shop, 42, "content"), "ok");
    assert_eq!(paths(&server), ["/queued", "/order"]);
}
