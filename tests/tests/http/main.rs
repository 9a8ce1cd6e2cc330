//! Schema `net`, and the delivery of workflows' HTTP steps, against loopback servers.

mod access;
mod compat;
mod drops;
mod egress;
mod endpoints;
mod flow;
mod memory;
mod migration;
mod nginx;
mod options;
mod recovery;
mod retries;
mod upkeep;
mod webhooks;
mod workflows;

use outlast_testkit::http::{Gate, Reply, Request, Server};
use outlast_testkit::{Builder, Cluster, Session};

fn builder() -> Builder {
    Cluster::builder().allow_loopback()
}

/// A cluster, and the superuser's session in it.
fn start() -> (Cluster, Session) {
    start_with(builder())
}

fn start_with(builder: Builder) -> (Cluster, Session) {
    let cluster = builder.start();
    let db = cluster.connect();
    (cluster, db)
}

/// The session of a new role that may send requests.
fn sender(cluster: &Cluster, role: &str) -> Session {
    cluster.create_role(role);
    cluster.connect().execute(format!("SELECT net.grant_usage('{role}')"));
    cluster.connect_as(role, "postgres")
}

/// Answers `/held...` once the gate opens, `/<status>` with that status, and anything else with `ok`.
fn server() -> (Server, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    let server = Server::start(move |request| match request.path()[1..].parse() {
        Ok(status) => Reply::status(status),
        Err(_) if request.path().starts_with("/held") => Reply::text("held").after(&held),
        Err(_) => Reply::text("ok"),
    });
    (server, gate)
}

/// Waits for a request's response, and returns these columns of it with `|` between them.
#[track_caller]
fn response(db: &Session, id: i64, columns: &str) -> String {
    db.wait_until(format!("SELECT count(*) > 0 FROM net._http_response WHERE id = {id}"));
    db.lines(format!("SELECT {columns} FROM net._http_response WHERE id = {id}")).join("\n")
}

#[track_caller]
fn get(db: &Session, url: &str) -> i64 {
    db.int(format!("SELECT net.http_get('{url}', timeout_milliseconds => 120000)"))
}

#[track_caller]
fn fetch(db: &Session, url: &str, columns: &str) -> String {
    response(db, get(db, url), columns)
}

/// Calls `net.http_request` with named `options`.
#[track_caller]
fn request(db: &Session, method: &str, url: &str, options: &str) -> i64 {
    let comma = if options.is_empty() { "" } else { ", " };
    db.int(format!(
        "SELECT net.http_request('{method}', '{url}', timeout_milliseconds => 120000{comma}{options})"
    ))
}

#[track_caller]
fn drain(db: &Session) {
    db.wait_for("SELECT count(*) FROM net.http_request_queue", 0);
}

fn paths(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.path().to_owned()).collect()
}

fn last(server: &Server) -> Request {
    server.requests().pop().expect("a request")
}

const DISPATCHER: &str = "FROM pg_stat_activity WHERE backend_type = 'pg_outlast dispatcher'";
