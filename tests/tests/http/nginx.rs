//! HTTP/2 and compression, against a real web server.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use outlast_testkit::http::Authority;
use outlast_testkit::{Cluster, wait_until};

use crate::{drain, start};

struct Nginx(Child);

impl Nginx {
    fn start(cluster: &Cluster, authority: &Authority, keepalive_requests: u32) -> (Self, u16) {
        let identity = authority.issue("localhost");
        let pem = cluster.write_file("server.pem", identity.certificate_pem() + &identity.key_pem());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (pem, scratch) = (pem.display(), cluster.path("nginx").display().to_string());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {scratch}-{kind};"));
        let config = format!(
            "daemon off; master_process off; pid {scratch}.pid; error_log stderr error; events {{}}
             http {{ access_log off; {} gzip on; gzip_min_length 1; gzip_types *; keepalive_requests {keepalive_requests};
                 server {{ listen 127.0.0.1:{port} ssl http2; ssl_certificate {pem}; ssl_certificate_key {pem};
                     return 200 '$server_protocol $connection'; }} }}",
            temporary.join(" ")
        );
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nginx");
        command.env("PATH", path).arg("-c").arg(cluster.write_file("nginx.conf", config));
        let nginx = Self(command.spawn().expect("nginx is installed"));
        wait_until("nginx to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (nginx, port)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_burst_shares_one_http2_connection_and_is_decompressed() {
    let (cluster, db) = start();
    let authority = Authority::new();
    let (_nginx, port) = Nginx::start(&cluster, &authority, 1000);
    cluster.reload_with("outlast.http_ca_file", cluster.write_file("ca.pem", authority.pem()).display());
    db.execute(format!("SELECT net.http_get('https://127.0.0.1:{port}/', timeout_milliseconds => 60000) FROM generate_series(1, 100)"));
    drain(&db);
    let summary = "SELECT split_part(content, ' ', 1), headers ->> 'content-encoding', count(*) FROM net._http_response GROUP BY content, 2";
    assert_eq!(db.lines(summary), ["HTTP/2.0|gzip|100"]);
}

#[test]
fn requests_that_a_closing_http2_connection_refuses_still_arrive() {
    let (cluster, db) = start();
    let authority = Authority::new();
    let (_nginx, port) = Nginx::start(&cluster, &authority, 30);
    cluster.reload_with("outlast.http_ca_file", cluster.write_file("ca.pem", authority.pem()).display());
    db.execute(format!("SELECT net.http_get('https://127.0.0.1:{port}/', timeout_milliseconds => 60000) FROM generate_series(1, 500)"));
    drain(&db);
    assert_eq!(
        db.lines("SELECT status_code, error_msg, count(*) FROM net._http_response GROUP BY 1, 2"),
        ["200|NULL|500"]
    );
}
