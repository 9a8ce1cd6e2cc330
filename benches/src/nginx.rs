//! An nginx on loopback that answers every request with two bytes.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use outlast_testkit::{Cluster, wait_until};

pub struct Nginx {
    process: Child,
    pub url: String,
}

impl Nginx {
    /// Its files go with the cluster's.
    pub fn start(cluster: &Cluster) -> Nginx {
        let address =
            TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port");
        let directory = cluster.path("nginx");
        std::fs::create_dir_all(&directory).expect("a directory for nginx");
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .join(" ");
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
             http {{ access_log off; keepalive_requests 1000000; {temporary}
                     server {{ listen {address}; return 200 ok; }} }}"
        );
        let mut command = Command::new("nginx");
        command
            .args(["-e", "stderr", "-p"])
            .arg(directory)
            .arg("-c")
            .arg(cluster.write_file("nginx.conf", configuration));
        let process = command.stdin(Stdio::null()).spawn().expect("nginx starts");
        wait_until("nginx to listen", || TcpStream::connect(address).is_ok());
        Nginx { process, url: format!("http://{address}") }
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
