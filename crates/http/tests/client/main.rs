//! The client against loopback servers.

mod codings;
mod exchange;
mod guards;

use std::os::fd::AsRawFd;
use std::time::Duration;

use outlast_http::url::Url;
use outlast_http::{Client, ClientConfig, Error, FinishedTransfer, Request, Response};

fn allowing(list: &str) -> ClientConfig {
    let mut config = ClientConfig::default();
    config.policy.allow = list.parse().unwrap();
    config
}

fn client_with(config: ClientConfig) -> Client {
    Client::new(config, 1000, std::env::temp_dir()).unwrap()
}

fn client() -> Client {
    client_with(allowing("127.0.0.0/8, ::1"))
}

fn request(method: &str, url: &str) -> Request {
    Request::new(method, Url::parse(url).unwrap(), Duration::from_secs(60))
}

/// Waits as the dispatcher does: on the one descriptor, for no longer than the client says.
fn finish(client: &mut Client, count: usize) -> Vec<FinishedTransfer> {
    let mut finished = Vec::new();
    while finished.len() < count {
        let timeout = client.timeout().expect("a transfer in flight has a deadline");
        let mut watched = libc::pollfd { fd: client.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        #[allow(unsafe_code)]
        // SAFETY: one valid pollfd.
        let ready = unsafe { libc::poll(&mut watched, 1, timeout.as_micros().div_ceil(1000) as i32) };
        assert!(ready >= 0);
        finished.extend(client.drive());
    }
    finished
}

fn send(client: &mut Client, request: Request) -> Result<Response, Error> {
    client.start(request);
    finish(client, 1).remove(0).outcome
}

fn get(client: &mut Client, url: &str) -> Result<Response, Error> {
    send(client, request("GET", url))
}

fn pairs(list: &[(&str, &str)]) -> Vec<(String, String)> {
    list.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}
