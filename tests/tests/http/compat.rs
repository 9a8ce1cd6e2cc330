//! What callers of pg_net rely on.

use std::net::TcpStream;

use outlast_testkit::http::{Authority, Reply, Server};

use crate::{builder, drain, fetch, get, last, paths, response, server, start, start_with};

#[test]
fn signatures_and_leading_columns_are_pg_nets() {
    let (_cluster, db) = start();
    let arguments = |name| db.value(format!("SELECT pg_get_function_arguments('net.{name}'::regproc)"));
    let (params, timeout) = ("params jsonb DEFAULT '{}'::jsonb", "timeout_milliseconds integer DEFAULT 5000");
    let get = format!("url text, {params}, headers jsonb DEFAULT '{{}}'::jsonb, {timeout}");
    assert_eq!(arguments("http_get"), get);
    assert_eq!(arguments("http_delete"), format!("{get}, body jsonb DEFAULT NULL::jsonb"));
    let json = r#"headers jsonb DEFAULT '{"Content-Type": "application/json"}'::jsonb"#;
    assert_eq!(
        arguments("http_post"),
        format!("url text, body jsonb DEFAULT '{{}}'::jsonb, {params}, {json}, {timeout}")
    );
    let columns = |table, count| {
        db.lines(format!("SELECT attname FROM pg_attribute WHERE attrelid = 'net.{table}'::regclass AND attnum BETWEEN 1 AND {count} ORDER BY attnum"))
            .join(" ")
    };
    assert_eq!(columns("http_request_queue", 6), "id method url headers body timeout_milliseconds");
    assert_eq!(
        columns("_http_response", 8),
        "id status_code content_type headers content timed_out error_msg created"
    );
    assert_eq!(db.value("SELECT net._urlencode_string('a b/é~')"), "a%20b%2F%C3%A9~");
    assert_eq!(
        db.value("SELECT net._encode_url_with_params_array('http://h/?a=1', '{b=2,NULL,c=3}')"),
        "http://h/?a=1&b=2&c=3"
    );
    assert_eq!(
        db.lines("SELECT net._urlencode_string(NULL), net._encode_url_with_params_array(NULL, '{}')"),
        ["NULL|NULL"]
    );
    db.execute("SELECT net.wake(), net.wait_until_running(), net.check_worker_is_up()");
}

#[test]
fn get_post_and_delete_send_what_pg_net_sends() {
    let (cluster, db) = start();
    let (server, _) = server();
    let url = server.url("/p?x=1");
    let send = |call: &str| {
        let id = db.int(format!("SELECT net.{}", call.replace("URL", &format!("'{url}'"))));
        assert_eq!(
            response(&db, id, "status_code, content_type, content, timed_out, error_msg"),
            "200|text/plain|ok|f|NULL"
        );
        (id, last(&server))
    };

    let (id, seen) = send(
        r#"http_get(URL, '{"a b": "é&", "n": 1.50, "z": null, "o": {"k": [1]}}', '{"X-N": 7, "X-Null": null, "X-Empty": ""}')"#,
    );
    assert_eq!((id, seen.query()), (1, "x=1&n=1.50&o=%7B%22k%22%3A%20%5B1%5D%7D&a%20b=%C3%A9%26"));
    assert_eq!(
        ["x-n", "x-null", "x-empty", "idempotency-key"].map(|name| seen.header(name)),
        [Some("7"), None, Some(""), None]
    );

    let (_, seen) = send(r#"http_post(URL, body => '{"b":"é"}', headers => '{"X": "y"}')"#);
    assert_eq!(
        (seen.text().as_str(), seen.header("content-type")),
        (r#"{"b": "é"}"#, Some("application/json"))
    );
    let (_, seen) = send("http_post(URL, NULL, NULL, NULL, NULL)");
    assert_eq!((seen.method.as_str(), seen.header("content-length")), ("POST", Some("0")));
    let (_, seen) = send(r#"http_post(URL, headers => '{"content-type": "application/ld+json; v=1"}')"#);
    assert_eq!(seen.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("content-type")).count(), 1);

    let (_, seen) = send("http_delete(URL)");
    assert_eq!((seen.method.as_str(), seen.header("content-type")), ("DELETE", None));
    let (_, seen) = send("http_delete(URL, body => '[1]')");
    assert_eq!((seen.text().as_str(), seen.header("content-type")), ("[1]", Some("application/json")));
    cluster.assert_clean_log();
}

#[test]
fn a_bad_request_is_refused_at_the_call_without_its_secrets() {
    let (_cluster, db) = start_with(builder().set("outlast.http_max_request_size", "1kB"));
    let (server, _) = server();
    for (call, code, message) in [
        ("http_get(NULL)", "23502", "null value in column \"url\""),
        ("http_get('localhost:6666')", "22023", "invalid URL \"localhost:6666\": Unsupported URL scheme"),
        ("http_get('example/?key=hunter2')", "22023", "invalid URL \"example/?...\""),
        (
            r#"http_get(URL, headers => '{"Authorization": "hunter2\n"}')"#,
            "22023",
            "header \"Authorization\"",
        ),
        ("http_get(URL, headers => '[\"hunter2\"]')", "22023", "headers must be a JSON object"),
        ("http_get(URL, params => '1')", "22023", "params must be a JSON object"),
        (
            "http_get(URL, headers => jsonb_build_object('X', repeat('x', 300000)))",
            "54000",
            "header is larger",
        ),
        ("http_get(URL, timeout_milliseconds => 0)", "22023", "timeout_milliseconds"),
        (
            r#"http_post(URL, headers => '{"Content-Type": "text/plain"}')"#,
            "22023",
            "Content-Type header must be \"application/json\"",
        ),
        (
            "http_post(URL, to_jsonb(repeat('x', 1024)))",
            "54000",
            "body is larger than the limit of 1024 bytes",
        ),
        ("http_request('GET /', URL)", "22023", "invalid HTTP method"),
        ("http_request('POST', URL, body => '1', text_body => 'a')", "22023", "only one of"),
        ("http_request('GET', URL, max_attempts => 0)", "22023", "max_attempts"),
        ("http_request('GET', URL, max_attempts => 2, retry_backoff => 'NaN')", "22023", "retry_backoff"),
        ("http_request('GET', URL, max_attempts => 2, retry_delay => '-1s')", "22023", "retry_delay"),
        (
            "http_request('GET', URL, max_attempts => 2, retry_statuses => '{70000}')",
            "22023",
            "retry_statuses",
        ),
        ("http_request('GET', URL, not_before => 'infinity')", "22023", "not_before"),
        ("http_request('GET', URL, dedup_key => repeat('k', 3000))", "22023", "dedup_key"),
        ("http_request('GET', URL, on_response => 'pg_sleep')", "42P13", "on_response"),
        ("http_get('endpoint://nowhere/')", "42704", "endpoint \"nowhere\" does not exist"),
    ] {
        let error =
            db.error(format!("SELECT net.{}", call.replace("URL", &format!("'{}'", server.url("/")))));
        assert!(error.code == code && error.message.contains(message), "{call}: {error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
    assert_eq!(
        db.error(format!("BEGIN READ ONLY; SELECT net.http_get('{}')", server.url("/"))).code,
        "25006"
    );
}

#[test]
fn every_answer_and_every_failure_is_one_outcome() {
    let (cluster, db) = start();
    let server = Server::start(|request| match request.path() {
        "/500" => Reply::status(500),
        "/moved" => Reply::redirect(302, "/odd").header("X-First", "1"),
        "/odd" => Reply::raw("HTTP/1.1 200 OK\r\nMiXed: a\x01\r\nEmpty:\r\nTwo Words: b\r\n\r\nhi"),
        "/no-colon" => Reply::raw("HTTP/1.1 200 OK\r\nno colon\r\n\r\n"),
        "/silent" => Reply::never(),
        _ => Reply::hang_up(),
    });
    let outcome = |path| fetch(&db, &server.url(path), "status_code, content, timed_out, error_msg");
    assert_eq!(outcome("/500"), "500|NULL|f|NULL");
    assert_eq!(
        fetch(&db, &server.url("/moved"), "headers"),
        r#"{"Empty": "", "MiXed": "a\u0001", "Two Words": "b"}"#
    );
    assert_eq!(outcome("/no-colon"), "NULL|NULL|f|Weird server reply");
    assert_eq!(outcome("/hang-up"), "NULL|NULL|f|Server returned nothing (no headers, no data)");
    assert_eq!(paths(&server).iter().filter(|path| *path == "/500").count(), 1);

    let id = db.int(format!("SELECT net.http_get('{}', timeout_milliseconds => 300)", server.url("/silent")));
    let shape = r"^Timeout of 300 ms reached\. Total time: T \(DNS time: T, TCP/SSL handshake time: T, HTTP Request/Response time: T\)$";
    let shape = shape.replace(": T", r": \d+\.\d{6} ms");
    assert_eq!(response(&db, id, &format!("timed_out, error_msg ~ '{shape}'")), "t|t");

    // The port of a connection's own end is taken, and has no listener.
    let held = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    db.execute(format!(
        "SELECT net.http_get('http://{}/') FROM generate_series(1, 10)",
        held.local_addr().unwrap()
    ));
    drain(&db);
    assert_eq!(
        db.int(
            "SELECT count(*) FROM net._http_response WHERE error_msg ~ '^Could(n''t| not) connect to server$'"
        ),
        10
    );
    cluster.assert_clean_log();
}

#[test]
fn no_byte_of_a_response_is_lost_in_any_database_encoding() {
    let (cluster, db) = start();
    let server = Server::start(|request| match request.path() {
        "/nul" => Reply::status(200).body("a\0b"),
        "/png" => Reply::status(200).header("Content-Type", "image/png").body(*b"\x89PNG\r\n\x1a\n\0\xff"),
        "/latin" => {
            Reply::status(200).header("Content-Type", "text/plain; charset=iso-8859-1").body(*b"caf\xe9")
        }
        _ => Reply::text("é€").header("X-Price", "é€"),
    });
    let columns = "content, content_bytes";
    assert_eq!(fetch(&db, &server.url("/nul"), columns), "a\u{fffd}b|\\x610062");
    assert_eq!(fetch(&db, &server.url("/png"), "content_bytes"), "\\x89504e470d0a1a0a00ff");
    assert_eq!(fetch(&db, &server.url("/latin"), columns), "café|NULL");

    let latin = cluster.create_database_with("latin", "ENCODING 'LATIN1' LOCALE 'C'");
    assert_eq!(fetch(&latin, &server.url("/latin"), columns), "café|NULL");
    let id = latin.int(format!(r#"SELECT net.http_post('{}', '"é"', '{{"q": "é"}}')"#, server.url("/euro")));
    assert_eq!(response(&latin, id, "content, content_bytes, headers ->> 'X-Price'"), "é?|\\xc3a9e282ac|é?");
    assert_eq!((last(&server).text().as_str(), last(&server).query()), ("\"é\"", "q=%C3%A9"));
    cluster.assert_clean_log();
}

#[test]
fn collecting_tells_pending_from_answered_from_unknown() {
    let (cluster, db) = start();
    let (server, gate) = server();
    let id = get(&db, &server.url("/held"));
    server.wait_for(1);
    let collect = |call: String| {
        db.lines(format!("SELECT status, message, (response).body, response IS NULL FROM net.{call}"))
            .remove(0)
    };
    assert!(collect(format!("_http_collect_response({id})")).starts_with("PENDING|"));
    assert_eq!(
        collect("_http_collect_response(99, false)".into()),
        "ERROR|request matching request_id not found|NULL|t"
    );
    std::thread::scope(|scope| {
        let wait = |sql: String| scope.spawn(|| cluster.connect().value(sql));
        let collected = wait(format!("SELECT status FROM net._http_collect_response({id}, async => false)"));
        let awaited =
            wait(format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT net._await_response({id})"));
        db.wait_for("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND wait_event_type = 'Extension'", 2);
        gate.open();
        assert_eq!([collected.join().unwrap(), awaited.join().unwrap()], ["SUCCESS", "t"]);
    });
    assert_eq!(collect(format!("http_collect_response({id})")), "SUCCESS|ok|held|f");
    let error = db.error(format!("SELECT net._await_response(net.http_get('{}'))", server.url("/")));
    assert!(error.code == "55000" && error.hint.contains("Commit"), "{error}");
}

#[test]
fn a_request_is_sent_only_if_and_when_its_transaction_commits() {
    let (cluster, db) = start_with(builder().set("max_prepared_transactions", 2));
    let (server, _) = server();
    let call = |path| format!("SELECT net.http_get('{}')", server.url(path));
    let slow = cluster.connect();
    slow.execute(format!("BEGIN; {}; SAVEPOINT s; {}; ROLLBACK TO s", call("/late"), call("/savepoint")));
    assert_eq!(slow.int("SELECT count(*) FROM net.http_request_queue"), 1);
    db.execute(format!("BEGIN; {}; ROLLBACK", call("/rolled-back")));
    db.execute(format!("BEGIN; {}; PREPARE TRANSACTION 'p'", call("/prepared")));
    fetch(&db, &server.url("/first"), "id");
    assert_eq!(paths(&server), ["/first"]);
    slow.execute("COMMIT");
    server.wait_for(2);
    db.execute("COMMIT PREPARED 'p'");
    drain(&db);
    assert_eq!(paths(&server), ["/first", "/late", "/prepared"]);
}

#[test]
fn rows_put_straight_into_the_queue_are_sent_or_fail_alone() {
    let (_cluster, db) = start();
    let (server, _) = server();
    let url = server.url("/");
    db.execute(format!(
        r#"INSERT INTO net.http_request_queue (method, url, headers, body, timeout_milliseconds) VALUES
           ('post', '{url}', '{{"X": "y"}}', 'b', 60000), ('GET', 'nonsense', NULL, NULL, 1), ('GET', '{url}', '[]', NULL, 1),
           ('GET', '{url}', '{{"X": "a\nb"}}', NULL, 1), ('GET', '{url}', NULL, NULL, -1); SELECT net.wake()"#
    ));
    drain(&db);
    assert_eq!(db.lines("SELECT count(status_code), count(error_msg) FROM net._http_response"), ["1|4"]);
    let seen = last(&server);
    assert_eq!((server.request_count(), seen.method.as_str(), seen.text().as_str()), (1, "POST", "b"));
    assert!(seen.header("idempotency-key").is_some());
}

#[test]
fn certificates_are_verified() {
    let (cluster, db) = start();
    let authority = Authority::new();
    let server = Server::builder().tls(&authority).start(|_| Reply::text("secure"));
    let misnamed = Server::builder().address("127.0.0.2").tls(&authority).start(|_| Reply::text("secure"));
    let outcome = |server: &Server| fetch(&db, &server.url("/"), "coalesce(content, error_msg)");
    assert!(outcome(&server).contains("certificate"));
    cluster.reload_with("outlast.http_ca_file", cluster.write_file("ca.pem", authority.pem()).display());
    assert_eq!(outcome(&server), "secure");
    assert!(outcome(&misnamed).contains("certificate"));
}

#[test]
fn a_body_in_an_unknown_coding_is_stored_as_it_came() {
    let (_cluster, db) = start();
    let server = Server::start(|_| Reply::text("ok").header("Content-Encoding", "UTF-8"));
    assert_eq!(fetch(&db, &server.url("/"), "content, error_msg"), "ok|NULL");
}
