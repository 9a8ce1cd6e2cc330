//! What is sent, and what comes back.

use std::time::Duration;

use outlast_http::{Error, Redirects, Request};
use outlast_testkit::http::{Gate, Reply, Server};

use crate::{client, finish, get, pairs, request, send};

#[test]
fn methods_bodies_and_headers_arrive_as_given_on_one_connection() {
    let server = Server::ok();
    let mut client = client();
    let big = (0..=250).collect::<Vec<u8>>().repeat(10_000);
    let cases = [
        ("POST", None),
        ("PUT", Some(&big[..])),
        ("GET", None),
        ("DELETE", None),
        ("HEAD", None),
        ("GET", Some(b"q")),
    ];
    for (index, (method, body)) in cases.into_iter().enumerate() {
        let headers = pairs(&[("X-Empty", ""), ("Content-Length", "1"), ("Transfer-Encoding", "chunked")]);
        let request = Request {
            body: body.map(|body| body.to_vec().into()),
            headers,
            ..request(method, &server.url("/"))
        };
        assert_eq!(send(&mut client, request).unwrap().status, 200);
        let seen = server.requests().remove(index);
        assert_eq!((seen.method.as_str(), &seen.body[..]), (method, body.unwrap_or_default()));
        assert_eq!(seen.header("x-empty"), Some(""));
        assert_eq!(
            [seen.header("content-type"), seen.header("expect"), seen.header("transfer-encoding")],
            [None; 3]
        );
    }
    assert_eq!(server.requests()[0].header("content-length"), Some("0"));
    assert_eq!(server.connections(), 1);
}

#[test]
fn odd_response_headers_are_kept() {
    let reply = b"HTTP/1.1 103 Early\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\nEmpty:\r\nTwo Words: a\x01b\r\nFold: a\r\n b\r\nL: \xe9\r\n\r\nhi";
    let server = Server::start(|_| Reply::raw(*reply));
    let response = get(&mut client(), &server.url("/")).unwrap();
    assert_eq!(
        response.headers,
        pairs(&[("Empty", ""), ("Two Words", "a\x01b"), ("Fold", "a b"), ("L", "é")])
    );
}

#[test]
fn redirects_change_the_method_as_browsers_do_and_end() {
    let server = Server::start(|request| match request.path()[1..].parse() {
        Ok(status) => Reply::redirect(status, "/end").header("X-First", "1"),
        Err(_) if request.path() == "/loop" => Reply::redirect(302, "/loop"),
        Err(_) if request.path() == "/ftp" => Reply::redirect(302, "ftp://127.0.0.1/"),
        Err(_) => Reply::text(format!("{} {}", request.method, request.text())),
    });
    let mut client = client();
    for (method, status, arrives) in
        [("POST", 302, "GET "), ("PUT", 302, "PUT b"), ("PUT", 303, "GET "), ("POST", 307, "POST b")]
    {
        let request = Request {
            body: Some(b"b".to_vec().into()),
            ..request(method, &server.url(&format!("/{status}")))
        };
        let response = send(&mut client, request).unwrap();
        assert_eq!(
            (&*response.body.bytes().unwrap(), response.header("x-first")),
            (arrives.as_bytes(), None)
        );
    }
    let unfollowed = Request { redirects: Redirects::None, ..request("GET", &server.url("/301")) };
    assert_eq!(send(&mut client, unfollowed).unwrap().status, 301);
    let mut failure = |path| get(&mut client, &server.url(path)).unwrap_err().to_string();
    assert_eq!(failure("/loop"), "Number of redirects hit maximum amount");
    assert_eq!(failure("/ftp"), "Unsupported protocol");
}

#[test]
fn a_failure_says_whether_the_server_may_have_acted() {
    let server = Server::start(|_| Reply::hang_up());
    let url = server.url("/");
    let error = get(&mut client(), &url).unwrap_err();
    assert_eq!(
        (error.to_string().as_str(), error.maybe_sent()),
        ("Server returned nothing (no headers, no data)", true)
    );
    let untrusted = Server::builder().tls(&Default::default()).start(|_| Reply::text("ok"));
    assert!(!get(&mut client(), &untrusted.url("/")).unwrap_err().maybe_sent());
}

#[test]
fn a_request_that_a_kept_connection_drops_is_not_repeated_and_counts_as_sent() {
    let server =
        Server::start(|request| if request.repeat == 0 { Reply::text("ok") } else { Reply::hang_up() });
    let mut client = client();
    for (round, bytes) in [(1, 10), (2, 2 << 20)] {
        let url = server.url(&format!("/{round}"));
        get(&mut client, &url).unwrap();
        let post = Request { body: Some(vec![0; bytes].into()), ..request("POST", &url) };
        let error = send(&mut client, post).unwrap_err();
        assert_eq!((error.maybe_sent(), error), (true, Error::Dropped));
        assert_eq!((server.request_count(), server.connections()), (2 * round, round));
    }
}

#[test]
fn a_dropped_read_after_a_redirect_is_repeated_without_the_post_that_led_to_it() {
    let server = Server::start(|request| match (request.path(), request.repeat) {
        ("/charge", _) => Reply::redirect(303, "/receipt"),
        (_, 0) => Reply::hang_up(),
        _ => Reply::text("ok"),
    });
    assert_eq!(send(&mut client(), request("POST", &server.url("/charge"))).unwrap().status, 200);
    let methods: Vec<_> = server.requests().into_iter().map(|request| request.method).collect();
    assert_eq!(methods, ["POST", "GET", "GET"]);
}

#[test]
fn silent_and_dripping_servers_time_out() {
    let server =
        Server::start(|request| if request.path() == "/drip" { Reply::dripping() } else { Reply::never() });
    for path in ["/drip", "/silent"] {
        let request = Request { timeout: Duration::from_millis(300), ..request("GET", &server.url(path)) };
        let error = send(&mut client(), request).unwrap_err();
        assert!(matches!(error, Error::Timeout { .. }));
        assert!(error.to_string().starts_with("Timeout of 300 ms reached. Total time: "), "{error}");
    }
}

#[test]
fn an_aborted_transfer_is_never_reported() {
    let gate = Gate::new();
    let held = gate.clone();
    let server =
        Server::start(
            move |request| {
                if request.path() == "/held" { Reply::text("").after(&held) } else { Reply::text("") }
            },
        );
    let mut client = client();
    let aborted = client.start(request("GET", &server.url("/held")));
    get(&mut client, &server.url("/")).unwrap();
    client.abort(aborted);
    gate.open();
    let last = client.start(request("GET", &server.url("/held")));
    assert_eq!(finish(&mut client, 1).iter().map(|finished| finished.id).collect::<Vec<_>>(), [last]);
}

#[test]
fn localhost_reaches_a_server_on_the_ipv6_loopback() {
    let server = Server::builder().address("::1").start(|_| Reply::text("ok"));
    assert_eq!(get(&mut client(), &format!("http://localhost:{}/", server.port())).unwrap().status, 200);
}
