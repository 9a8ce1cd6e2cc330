use outlast_testkit::Cluster;

use crate::program::{Serving, has, outlast, request};

#[test]
fn the_server_wants_its_token_host_and_origin_and_serves_metrics() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let id = db.start("df.wait_for_signal('go')");
    db.wait_for("SELECT status FROM df.runs", "running");
    let ui = Serving::start(&mut outlast(&cluster, &["ui"]));
    assert!(ui.origin().starts_with("http://127.0.0.1:"));
    let send = |method, path: &str, headers: &[&str]| {
        request(method, &format!("{}{path}", ui.origin()), headers, &format!("id={id}"))
    };
    let token = &*format!("Authorization: Bearer {}", ui.get("token"));
    let wrong = &*format!("Authorization: Bearer {}", "0".repeat(32));

    for (method, path) in [("GET", "/api/instances"), ("GET", "/metrics"), ("POST", "/api/cancel")] {
        for (status, headers) in [
            (401, &[][..]),
            (401, &[wrong]),
            (403, &[token, "Host: localhost.example.com"]),
            (403, &[token, "Origin: http://127.0.0.1:1"]),
            (403, &[token, "Origin: null"]),
        ] {
            assert_eq!(send(method, path, headers).status, status, "{path} {headers:?}");
        }
    }
    assert_eq!(send("GET", &format!("/api/cancel?id={id}"), &[token]).status, 404);
    assert_eq!(send("GET", "/api/instances?before=%00", &[token]).status, 400);
    has(&send("GET", "/", &[]).head, "content-security-policy: default-src 'none'");

    let metrics = send("GET", "/metrics", &[token]).body;
    has(&metrics, "# TYPE outlast_instances gauge\n");
    has(&metrics, "\noutlast_instances{status=\"running\"} 1\n");
    has(&metrics, "\noutlast_health{check=\"execution\"} 0\n");
    assert_eq!(send("POST", "/api/cancel", &[token, &format!("Origin: {}", ui.origin())]).status, 200);
    assert_eq!(db.finish(&id), "cancelled");
}
