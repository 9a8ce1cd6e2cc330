//! Foreign servers as endpoints.

use outlast_testkit::Session;
use outlast_testkit::http::{Authority, Reply, Request, Server};
use standardwebhooks::Webhook;

use crate::{drain, fetch, get, last, request, response, sender, server, start};

/// `options` of the server begin with a comma.
pub fn create(db: &Session, name: &str, url: &str, options: &str, role: &str, secrets: &str) {
    db.execute(format!(
        "CREATE SERVER {name} FOREIGN DATA WRAPPER outlast_http OPTIONS (base_url '{url}'{options});
         GRANT USAGE ON FOREIGN SERVER {name} TO {role}"
    ));
    if !secrets.is_empty() {
        db.execute(format!("CREATE USER MAPPING FOR {role} SERVER {name} OPTIONS ({secrets})"));
    }
}

#[test]
fn each_role_presents_its_own_credentials_as_they_are_at_send_time() {
    let (cluster, db) = start();
    let (server, _) = server();
    let (alice, bob, carol) = (sender(&cluster, "alice"), sender(&cluster, "bob"), sender(&cluster, "carol"));
    create(&db, "\"My API\"", &server.url("/v1"), "", "alice", "bearer_token 'old'");
    db.execute(
        r#"GRANT USAGE ON FOREIGN SERVER "My API" TO bob;
           CREATE USER MAPPING FOR PUBLIC SERVER "My API" OPTIONS (username 'u', password 'p', header_name 'X-Key', header_value 'k')"#,
    );
    let url = db.value("SELECT df.endpoint('My API', '/things?a=1')");
    assert_eq!(url, alice.value("SELECT net.endpoint('My API', 'things?a=1')"));

    alice.execute("BEGIN");
    let id =
        alice.int(format!(r#"SELECT net.http_get('{url}', '{{"b": 2}}', '{{"authorization": "mine"}}')"#));
    db.execute(r#"ALTER USER MAPPING FOR alice SERVER "My API" OPTIONS (SET bearer_token 'new')"#);
    alice.execute("COMMIT");
    response(&alice, id, "id");
    assert_eq!(
        (last(&server).target.as_str(), last(&server).header("authorization")),
        ("/v1/things?a=1&b=2", Some("Bearer new"))
    );
    fetch(&bob, &url, "id");
    assert_eq!(
        ["authorization", "x-key"].map(|name| last(&server).header(name).unwrap().to_owned()),
        ["Basic dTpw", "k"]
    );

    assert_eq!(carol.error(format!("SELECT net.http_get('{url}')")).code, "42501");
    carol.execute(format!("INSERT INTO net.http_request_queue (method, url) VALUES ('GET', '{url}')"));
    carol.wait_for("SELECT error_msg FROM net._http_response", "permission denied for endpoint \"My API\"");
    assert_eq!(server.request_count(), 2);

    let error = db.error(r#"ALTER SERVER "My API" OPTIONS (ADD bearer_token 'hunter2')"#);
    assert!(
        error.message.contains("invalid option \"bearer_token\"") && !error.to_string().contains("hunter2"),
        "{error}"
    );
}

#[test]
fn secrets_stay_out_of_our_tables_the_log_and_other_hosts() {
    let (cluster, db) = start();
    let (other, _) = server();
    let away = other.url("/");
    let home = Server::start(move |request| {
        if request.path() == "/v1/away" { Reply::redirect(307, &away) } else { Reply::hang_up() }
    });
    create(
        &db,
        "api",
        &home.url("/v1"),
        "",
        "PUBLIC",
        "bearer_token 'hunter2', header_name 'X-Key', header_value 'hunter2'",
    );
    assert_eq!(fetch(&db, "endpoint://api/away", "content"), "ok");
    assert_eq!(last(&home).header("x-key"), Some("hunter2"));
    assert!(!format!("{:?}", last(&other)).contains("hunter2"));
    for path in ["/../admin", "/%2e%2e/admin"] {
        assert!(
            db.error(format!("SELECT net.http_get(df.endpoint('api', '{path}'))"))
                .message
                .contains("outside the endpoint")
        );
    }
    let crafted = format!("endpoint://api//@127.0.0.1:{}/", other.port());
    response(&db, request(&db, "POST", &crafted, "max_attempts => 2, retry_delay => '0'"), "id");
    assert_eq!(other.request_count(), 1);
    let data = cluster.run("pg_dump", &["--data-only"]);
    assert!(data.contains(&crafted) && !data.contains("hunter2") && !cluster.log().contains("hunter2"));
}

#[test]
fn an_endpoint_has_its_own_authority_and_client_certificate() {
    let (_cluster, db) = start();
    let authority = Authority::new();
    let server = Server::builder().mutual_tls(&authority).start(|_| Reply::text("mutual"));
    create(&db, "bank", &server.url(""), &format!(", ca_certificate '{}'", authority.pem()), "PUBLIC", "");
    assert_eq!(fetch(&db, "endpoint://bank/", "status_code"), "NULL");
    let identity = authority.issue("client");
    let (certificate, key) = (identity.certificate_pem(), identity.key_pem());
    db.execute(format!("CREATE USER MAPPING FOR PUBLIC SERVER bank OPTIONS (client_certificate '{certificate}', client_key '{key}')"));
    assert_eq!(fetch(&db, "endpoint://bank/", "content"), "mutual");
    assert_eq!(fetch(&db, &server.url("/"), "status_code"), "NULL");
}

fn verifies(secret: &str, request: &Request) -> bool {
    let headers = request
        .headers
        .iter()
        .map(|(name, value)| (name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap()));
    Webhook::new(secret).unwrap().verify(&request.body, &headers.collect()).is_ok()
}

#[test]
fn signatures_satisfy_the_standard_webhooks_library_through_a_key_rotation() {
    let (_cluster, db) = start();
    let server = Server::start(|request| Reply::status(if request.repeat == 0 { 500 } else { 200 }));
    let (old, new) = ("whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQh", "whsec_bmV3IG5ldyBuZXcgbmV3IG5ldyBuZXcgIQ==");
    create(&db, "hooks", &server.url(""), "", "PUBLIC", &format!("signing_secret '{old}'"));
    for (secrets, expected) in [
        (old.to_owned(), [true, false]),
        (format!("{new} {old}"), [true, true]),
        (new.to_owned(), [false, true]),
    ] {
        db.execute(format!(
            "ALTER USER MAPPING FOR PUBLIC SERVER hooks OPTIONS (SET signing_secret '{secrets}')"
        ));
        response(
            &db,
            request(
                &db,
                "POST",
                "endpoint://hooks/",
                r#"body => '{"é": 1}', max_attempts => 2, retry_delay => '0'"#,
            ),
            "id",
        );
        assert_eq!([old, new].map(|secret| verifies(secret, &last(&server))), expected);
    }
    let ids: Vec<_> =
        server.requests().iter().map(|request| request.header("webhook-id").unwrap().to_owned()).collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[2]);
}

#[test]
fn the_concurrency_limit_is_shared_with_workflows_and_can_be_raised() {
    let (_cluster, db) = start();
    let (server, gate) = server();
    create(&db, "narrow", &server.url(""), ", max_concurrency '2'", "PUBLIC", "");
    db.execute("SELECT net.http_get('endpoint://narrow/held', timeout_milliseconds => 120000) FROM generate_series(1, 6)");
    let workflow = db.start("df.http(df.endpoint('narrow', '/held'), 'GET', timeout_seconds => 120)");
    db.wait_for("SELECT count(*) FROM outlast.request", 1);
    server.wait_for(2);
    let (other, _) = crate::server();
    fetch(&db, &other.url("/"), "id");
    assert_eq!(server.request_count(), 2);
    db.execute("ALTER SERVER narrow OPTIONS (SET max_concurrency '3'); SELECT net.wake()");
    server.wait_for(3);
    gate.open();
    drain(&db);
    assert_eq!((db.finish(&workflow).as_str(), server.peak_concurrency()), ("completed", 3));
}

#[test]
fn the_rate_limit_counts_attempts_and_outlasts_the_dispatcher() {
    let (cluster, db) = start();
    let (server, _) = server();
    create(&db, "paced", &server.url(""), ", rate_limit '20/second'", "PUBLIC", "");
    let before = db.value("SELECT now()");
    for _ in 0..4 {
        request(&db, "GET", "endpoint://paced/500", "max_attempts => 3, retry_delay => '0'");
    }
    drain(&db);
    let early = format!(
        "SELECT count(*), count(*) FILTER (WHERE started_at < '{before}'::timestamptz + (n - 1) * interval '50 ms' - interval '5 ms')
         FROM (SELECT started_at, row_number() OVER (ORDER BY started_at) n FROM net.http_attempts) a"
    );
    assert_eq!(db.lines(early), ["12|0"]);

    create(&db, "hourly", &server.url(""), ", rate_limit '1/hour'", "PUBLIC", "");
    fetch(&db, "endpoint://hourly/", "id");
    cluster.restart();
    let db = cluster.connect();
    get(&db, "endpoint://hourly/");
    fetch(&db, &server.url("/"), "id");
    assert_eq!((db.int("SELECT count(*) FROM net.http_request_queue"), server.request_count()), (1, 14));
}

#[test]
fn retry_after_pauses_the_whole_endpoint() {
    let (cluster, db) = start();
    let server = Server::start(|request| match request.path() {
        "/busy" => Reply::status(429).header("Retry-After", "3600"),
        _ => Reply::text("ok"),
    });
    create(&db, "api", &server.url(""), "", "PUBLIC", "");
    assert_eq!(fetch(&db, "endpoint://api/busy", "status_code"), "429");
    let paused = get(&db, "endpoint://api/paused");
    cluster.restart();
    let db = cluster.connect();
    fetch(&db, &server.url("/direct"), "id");
    assert_eq!(crate::paths(&server), ["/busy", "/direct"]);
    db.execute("DELETE FROM outlast.endpoint_pause; SELECT net.wake()");
    assert_eq!(response(&db, paused, "content"), "ok");
}

#[test]
fn requests_that_may_not_use_an_endpoint_do_not_use_up_its_rate() {
    let (cluster, db) = start();
    let (server, _) = server();
    let (alice, carol) = (sender(&cluster, "alice"), sender(&cluster, "carol"));
    create(&db, "hourly", &server.url(""), ", rate_limit '1/hour'", "alice", "");
    carol.execute(
        "INSERT INTO net.http_request_queue (method, url) SELECT 'GET', 'endpoint://hourly/' FROM generate_series(1, 3)",
    );
    carol.wait_for("SELECT count(error_msg) FROM net._http_response", 3);
    assert_eq!(fetch(&alice, "endpoint://hourly/", "content"), "ok");
}
