//! The egress policy's settings, wired to the dispatcher.

use outlast_testkit::Cluster;
use outlast_testkit::http::{Authority, Reply, Server};

use crate::{fetch, get, request, response, server, start_with};

#[test]
fn loopback_is_refused_until_allowed_and_again_once_denied() {
    let (cluster, db) = start_with(Cluster::builder());
    let (server, _gate) = server();
    let url = format!("http://localhost:{}/", server.port());
    let outcome = || fetch(&db, &url, "coalesce(content, error_msg)");
    let refused = "request to \"localhost\" is not allowed: it resolves to a loopback address, and outlast.http_allow does not list it";
    assert_eq!(outcome(), refused);
    let id = request(&db, "GET", &url, "max_attempts => 5");
    assert_eq!(response(&db, id, "jsonb_array_length(attempts)"), "1");
    let health = db.lines("SELECT status, detail FROM outlast.health() WHERE name = 'egress'");
    assert_eq!(health, ["warning|The egress policy refused requests to localhost (2)."]);
    assert_eq!(server.connections(), 0);

    cluster.reload_with("outlast.http_allow", "localhost");
    // A request in flight keeps the dispatcher, and so its idle connections, alive across the reloads.
    get(&db, &format!("{url}held"));
    server.wait_for(1);
    assert_eq!(outcome(), "ok");
    cluster.reload_with("outlast.http_deny", "127.0.0.0/8, ::1");
    assert!(outcome().ends_with("outlast.http_deny lists it"));
    assert_eq!(server.request_count(), 2);

    let error = db.error("ALTER SYSTEM SET outlast.http_allow = '10.0.0.0/33'");
    assert!(error.detail.contains("10.0.0.0/33"), "{error}");
    assert_eq!(db.error("SET outlast.http_allow = '*'").code, "55P02");
}

#[test]
fn only_the_proxy_setting_names_a_proxy_and_the_policy_holds_behind_it() {
    let proxy = Server::start(|_| Reply::text("proxied"));
    let (origin, _) = server();
    let elsewhere = Server::builder().address("127.0.0.2").start(|_| Reply::text("elsewhere"));
    let builder = Cluster::builder()
        .set("outlast.http_allow", "127.0.0.1")
        .env("http_proxy", proxy.url(""))
        .env("no_proxy", "127.0.0.1");
    let (cluster, db) = start_with(builder);
    let outcome = |server: &Server| fetch(&db, &server.url("/"), "coalesce(content, error_msg)");
    let by_name = format!("http://localhost:{}/", origin.port());
    assert_eq!(fetch(&db, &by_name, "content"), "ok");
    cluster.reload_with("outlast.http_proxy", proxy.url(""));
    assert_eq!(outcome(&origin), "proxied");
    assert!(outcome(&elsewhere).contains("is not allowed"));
    assert_eq!((proxy.request_count(), elsewhere.connections()), (1, 0));
    cluster.create_role("nosy");
    assert_eq!(cluster.connect_as("nosy", "postgres").error("SHOW outlast.http_proxy").code, "42501");
}

#[test]
fn a_reload_reads_the_file_of_authorities_afresh() {
    let (cluster, db) = crate::start();
    let (old, new) = (Authority::new(), Authority::new());
    let [before, after] =
        [&old, &new].map(|authority| Server::builder().tls(authority).start(|_| Reply::text("ok")));
    cluster.reload_with("outlast.http_ca_file", cluster.write_file("ca.pem", old.pem()).display());
    // A request in flight keeps the dispatcher alive across the reload.
    let (other, _gate) = server();
    get(&db, &other.url("/held"));
    assert_eq!(fetch(&db, &before.url("/"), "content"), "ok");
    cluster.write_file("ca.pem", new.pem());
    cluster.reload_with("outlast.max_pending_signals", 77);
    assert_eq!([&before, &after].map(|server| fetch(&db, &server.url("/"), "content")), ["NULL", "ok"]);
}

/// Before 7.88, libcurl ignores the flag that asks for a host's ASCII form.
const WITHOUT_PUNYCODE: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    int curl_url_get(void *url, int part, char **text, unsigned flags) {
        return ((typeof(&curl_url_get)) dlsym(RTLD_NEXT, "curl_url_get"))(url, part, text, flags & ~(1 << 12));
    }
"#;

#[test]
fn an_international_host_is_refused_where_libcurl_cannot_tell_its_ascii_form() {
    let library = outlast_tests::preload::Library::build(WITHOUT_PUNYCODE);
    let (_cluster, db) = crate::start_with(library.preload(crate::builder()));
    // Neither is ever committed, and so neither is sent.
    db.execute("BEGIN; SELECT net.http_get('http://xn--bcher-kva.localhost/')");
    let error = db.error("SELECT net.http_get('http://bücher.localhost/')");
    assert!(error.code == "22023" && error.message.contains("needs libcurl 7.88"), "{error}");
}
