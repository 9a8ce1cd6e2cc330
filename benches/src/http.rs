//! Requests, against curl.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::nginx::Nginx;
use crate::report::{self, Goal};
use crate::rig::Rig;

const REQUESTS: usize = 100_000;

fn enqueue(rig: &Rig, url: &str, count: usize, timeout: u32) -> i64 {
    let request = format!("net.http_get('{url}/' || n, timeout_milliseconds => {timeout})");
    rig.db.int(format!("SELECT max({request}) FROM generate_series(1, {count}) AS n"))
}

fn assert_all_answered(rig: &Rig, count: usize) {
    assert_eq!(rig.db.int("SELECT count(*) FROM net._http_response WHERE status_code = 200"), count as i64);
}

/// From the start of the statement that enqueues them until the last response is stored.
pub fn seconds_for(rig: &Rig, nginx: &Nginx, count: usize) -> f64 {
    rig.db.execute("TRUNCATE net._http_response, net.http_request_queue");
    let began = Instant::now();
    let last = enqueue(rig, &nginx.url, count, 5000);
    rig.db.execute(format!("SELECT net._await_response({last})"));
    while rig.db.value(
        "SELECT EXISTS (SELECT FROM (SELECT FROM net.http_request_queue ORDER BY id DESC LIMIT 1) AS last)",
    ) == "t"
    {
        std::thread::sleep(Duration::from_millis(2));
    }
    let seconds = began.elapsed().as_secs_f64();
    assert_all_answered(rig, count);
    seconds
}

pub fn throughput(runs: usize) {
    let rig = Rig::start(&[]);
    let nginx = Nginx::start(&rig.cluster);
    let curl = |_| {
        let (mut command, began) = (Command::new("curl"), Instant::now());
        command.args([
            "-sS",
            "--no-progress-meter",
            "--noproxy",
            "*",
            "-Z",
            "--parallel-max",
            "64",
            &format!("{}/[1-{REQUESTS}]", nginx.url),
        ]);
        assert!(command.stdout(Stdio::null()).status().is_ok_and(|status| status.success()));
        REQUESTS as f64 / began.elapsed().as_secs_f64()
    };
    let floor = (0..3).map(curl).fold(0.0, f64::max);
    report::compare("GETs, enqueue to last stored response", "/s", Goal::AtLeast(0.6), runs, || {
        (floor, REQUESTS as f64 / seconds_for(&rig, &nginx, REQUESTS))
    });
    // One host gets four fifths of the slots, so this is as many connections as curl has.
    rig.cluster.reload_with("pg_net.batch_size", 80);
    report::compare("The same, with `pg_net.batch_size = 80`", "/s", Goal::None, runs, || {
        (floor, REQUESTS as f64 / seconds_for(&rig, &nginx, REQUESTS))
    });
}

pub fn million() {
    let rig = Rig::start(&[]);
    let nginx = Nginx::start(&rig.cluster);
    let last = enqueue(&rig, &nginx.url, 10 * REQUESTS, 5000);
    rig.watch_memory(
        "a million requests",
        &format!("SELECT EXISTS (SELECT FROM net._http_response WHERE id = {last})"),
    );
    rig.poll("SELECT NOT EXISTS (SELECT FROM net.http_request_queue)", || ());
    assert_all_answered(&rig, 10 * REQUESTS);
}

/// A server that answers nothing until no more connections come.
pub fn slow() {
    const SLOW: usize = 5000;
    let rig = Rig::start(&[("pg_net.batch_size", "6250")]);
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    socket2::SockRef::from(&listener).listen(SLOW as i32).expect("room for a burst of connections");
    listener.set_nonblocking(true).expect("a listener");
    enqueue(&rig, &format!("http://{}", listener.local_addr().expect("an address")), SLOW, 120_000);
    let (mut held, mut heard_at) = (Vec::new(), Instant::now());
    while held.len() < SLOW && heard_at.elapsed() < Duration::from_secs(20) {
        match listener.accept() {
            Ok((stream, _)) => (heard_at, _) = (Instant::now(), held.push(stream)),
            Err(_) => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    report::figure("Slow requests in flight at once", "", Goal::AtLeast(SLOW as f64), held.len() as f64);
    report::figure(
        "The dispatcher's private memory meanwhile",
        "MB",
        Goal::None,
        rig.private_memory().into_values().fold(0.0, f64::max),
    );
    for stream in &mut held {
        let _ = stream.read(&mut [0; 4096]).expect("a request");
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            .expect("a reply");
    }
    rig.db.wait_for("SELECT count(*) FROM net._http_response WHERE status_code = 200", held.len());
}
