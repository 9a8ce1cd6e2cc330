//! The egress policy, credentials and size limits, as wired into transfers.

use std::io::Write;
use std::time::Duration;

use flate2::write::GzEncoder;
use outlast_http::endpoint::{Endpoint, Secrets};
use outlast_http::{ClientConfig, Error, Request};
use outlast_testkit::http::{Authority, Reply, Server};

use crate::{allowing, client, client_with, finish, get, pairs, request, send};

#[test]
fn loopback_is_refused_in_every_spelling() {
    let server = Server::ok();
    let mut client = client_with(ClientConfig::default());
    for host in [
        "127.0.0.1",
        "localhost",
        "LOCALHOST",
        "2130706433",
        "0x7f.1",
        "0177.0.0.1",
        "[::ffff:127.0.0.1]",
        "%31%32%37.0.0.1",
    ] {
        let error = get(&mut client, &format!("http://{host}:{}/", server.port())).unwrap_err();
        assert!(
            matches!(&error, Error::Refused(refusal) if refusal.kind == Some("loopback")),
            "{host}: {error}"
        );
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn each_redirect_hop_is_checked_under_its_own_name() {
    let target = Server::ok();
    let location = target.url("/");
    let first = Server::start(move |_| Reply::redirect(302, &location));
    let error = get(&mut client_with(allowing("localhost")), &format!("http://localhost:{}/", first.port()))
        .unwrap_err();
    assert!(matches!(error, Error::Refused(_)) && error.maybe_sent());
    assert_eq!((first.request_count(), target.connections()), (1, 0));
}

#[test]
fn a_kept_connection_does_not_outlive_the_policy_that_allowed_it() {
    let server = Server::ok();
    let url = format!("http://localhost:{}/", server.port());
    let mut client = client();
    get(&mut client, &url).unwrap();
    client.configure(ClientConfig::default());
    assert!(matches!(get(&mut client, &url), Err(Error::Refused(_))));
    assert_eq!(server.request_count(), 1);
}

#[test]
fn a_proxy_is_only_given_destinations_that_the_policy_allows() {
    let proxy = Server::start(|request| Reply::status(if request.method == "CONNECT" { 403 } else { 200 }));
    let origin = Server::ok();
    let (by_address, by_name) = (origin.url("/a"), format!("http://localhost:{}/b", origin.port()));
    let through = |allow| client_with(ClientConfig { proxy: Some(proxy.url("")), ..allowing(allow) });
    for url in [&by_address, &by_name] {
        assert!(matches!(get(&mut through(""), url), Err(Error::Refused(_))));
    }
    assert_eq!(proxy.connections(), 0);
    get(&mut through("127.0.0.1"), &by_address).unwrap();
    get(&mut through("localhost"), &by_name).unwrap();
    get(&mut through("127.0.0.1"), &by_name).unwrap_err();
    let targets: Vec<_> = proxy.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, [by_address.clone(), by_name, format!("127.0.0.1:{}", origin.port())]);
    assert_eq!(origin.connections(), 0);

    let bypass = ClientConfig {
        proxy: Some(proxy.url("")),
        proxy_bypass: "127.0.0.1".parse().unwrap(),
        ..allowing("127.0.0.1")
    };
    get(&mut client_with(bypass), &by_address).unwrap();
    assert_eq!(origin.request_count(), 1);
}

#[test]
fn credentials_follow_a_redirect_only_within_their_origin() {
    let other = Server::ok();
    let away = other.url("/");
    let home = Server::start(move |request| {
        Reply::redirect(307, if request.path() == "/" { "/next" } else { &away })
    });
    let mut request = Request {
        headers: pairs(&[("Authorization", "a"), ("X-Plain", "p")]),
        ..request("GET", &home.url("/"))
    };
    request.credentials.headers = pairs(&[("X-Key", "k")]);
    send(&mut client(), request).unwrap();
    let seen = |request: &outlast_testkit::http::Request| {
        ["authorization", "x-key", "x-plain"].map(|name| request.header(name).is_some())
    };
    assert_eq!(seen(&home.requests()[1]), [true, true, true]);
    assert_eq!(seen(&other.requests()[0]), [false, false, true]);
}

#[test]
fn a_client_certificate_is_no_use_without_its_key_even_on_a_kept_connection() {
    let authority = Authority::new();
    let server = Server::builder().mutual_tls(&authority).start(|_| Reply::text("ok"));
    let endpoint = Endpoint::from_options(&pairs(&[
        ("base_url", &server.url("")),
        ("ca_certificate", &authority.pem()),
    ]))
    .unwrap();
    let (identity, stranger) = (authority.issue("client"), authority.issue("stranger"));
    let mut client = client();
    let mut attempt = |options: &[(&str, &str)]| {
        let mut request = request("GET", &server.url("/"));
        endpoint.authorize(&mut request, &Secrets::from_options(&pairs(options)).unwrap(), "id", 0).unwrap();
        send(&mut client, request).is_ok()
    };
    let certificate = identity.certificate_pem();
    assert!(attempt(&[("client_certificate", &certificate), ("client_key", &identity.key_pem())]));
    assert!(!attempt(&[("client_certificate", &certificate), ("client_key", &stranger.key_pem())]));
    assert!(!attempt(&[]));
    assert_eq!(server.request_count(), 1);
}

#[test]
fn size_limits_count_decompressed_bytes_and_endless_headers() {
    let server = Server::start(|request| match request.path() {
        "/endless" => Reply::endless(),
        "/headers" => {
            Reply::repeating("HTTP/1.1 200 OK\r\n", format!("X: {}\r\n", "y".repeat(999)), Duration::ZERO)
        }
        size => {
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&vec![b'z'; size[1..].parse().unwrap()]).unwrap();
            Reply::status(200).header("Content-Encoding", "gzip").body(gzip.finish().unwrap())
        }
    });
    let mut client = client_with(ClientConfig { max_response_bytes: 100_000, ..allowing("127.0.0.1") });
    assert_eq!(get(&mut client, &server.url("/100000")).unwrap().body.bytes().unwrap(), vec![b'z'; 100_000]);
    for path in ["/100001", "/endless", "/headers"] {
        assert!(matches!(get(&mut client, &server.url(path)), Err(Error::ResponseTooLarge { .. })), "{path}");
    }
    assert_eq!(client.buffered_bytes(), 0);
}

#[test]
fn libcurls_own_limits_are_named_and_not_retried() {
    let server = Server::start(|_| Reply::text("ok").header("X", &"y".repeat(110_000)));
    let mut client = client();
    let long = outlast_http::Request {
        headers: pairs(&[("X", &"y".repeat(250_000))]),
        ..request("GET", &server.url(&format!("/{}", "a".repeat(900_000))))
    };
    for (request, message) in [
        (
            request("GET", &server.url("/")),
            "a header of the response is larger than the limit of 102400 bytes",
        ),
        (long, "the URL with the request's header is larger than the limit of 1048576 bytes"),
    ] {
        let error = send(&mut client, request).unwrap_err();
        assert_eq!((error.to_string().as_str(), error.is_transient()), (message, false));
    }
}

#[test]
fn bodies_beyond_the_memory_budget_are_kept_whole_on_disk() {
    let body: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(20_000);
    let reply = Reply::status(200).body(body.clone());
    let server = Server::start(move |_| reply.clone());
    let mut client = client();
    for _ in 0..8 {
        client.start(request("GET", &server.url("/")));
    }
    let finished = finish(&mut client, 8);
    assert!(client.buffered_bytes() < 17 << 20);
    assert!(finished.into_iter().all(|finished| finished.outcome.unwrap().body.bytes().unwrap() == body));
}
