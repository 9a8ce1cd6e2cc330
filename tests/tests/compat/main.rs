//! What callers of pg_durable rely on, and the right behaviour where pg_durable's is wrong.

mod data;
mod databases;
mod explain;
mod failures;
mod flow;
mod grants;
mod http;
mod limits;
mod monitoring;
mod privileges;
mod retention;
mod sessions;
mod signals;
mod steps;
mod substitution;
mod surface;
mod timers;
mod transactions;
mod types;

use std::sync::LazyLock;

use outlast_testkit::{Cluster, Session, ident};
use serde_json::Value;

/// For tests that change nothing beyond their own roles, schemas and databases.
static SHARED: LazyLock<Cluster> = LazyLock::new(|| {
    let builder = Cluster::builder().allow_loopback().set("outlast.http_deny", "localhost");
    // Room for one test's steps to wait for one another while other tests run.
    builder
        .set("max_worker_processes", 32)
        .set("outlast.max_executors", 24)
        .set("outlast.idle_timeout", "500ms")
        .start()
});

/// An ordinary granted role, with a schema of its own.
fn role(name: &str) -> Session {
    role_in(&SHARED, name)
}

fn role_in(cluster: &Cluster, name: &str) -> Session {
    cluster.create_role(name);
    administer_in(
        cluster,
        format!("SELECT df.grant_usage('{name}', true); CREATE SCHEMA AUTHORIZATION {}", ident(name)),
    );
    cluster.connect_as(name, "postgres")
}

#[track_caller]
fn administer(sql: impl AsRef<str>) {
    administer_in(&SHARED, sql);
}

/// Runs `sql` as the superuser, one test at a time: concurrent grants on one object conflict.
#[track_caller]
fn administer_in(cluster: &Cluster, sql: impl AsRef<str>) {
    let admin = cluster.connect();
    admin.execute("SELECT pg_advisory_lock(1)");
    admin.execute(sql);
}

/// The column `v` of the first row of a graph's result.
#[track_caller]
fn v(db: &Session, graph: impl AsRef<str>) -> Value {
    db.run(graph)["rows"][0]["v"].clone()
}

/// The error of a graph that must fail.
#[track_caller]
fn failure(db: &Session, graph: impl AsRef<str>) -> Value {
    let id = db.start(&graph);
    assert_eq!(db.finish(&id), "failed", "{:.200}", graph.as_ref());
    db.json(format!("SELECT error FROM df.runs WHERE id = '{id}'"))
}

#[track_caller]
fn assert_fails(db: &Session, graph: impl AsRef<str>, sqlstate: &str, phrase: &str) {
    let error = failure(db, &graph);
    assert!(
        error["sqlstate"] == sqlstate && error["message"].to_string().contains(phrase),
        "{error}\nin: {:.200}",
        graph.as_ref()
    );
}

#[track_caller]
fn assert_raises(db: &Session, sql: impl AsRef<str>, phrase: &str) {
    let error = db.error(&sql);
    assert!(error.message.contains(phrase), "{error}\nin: {:.200}", sql.as_ref());
}

#[track_caller]
fn wait_for_wait(db: &Session, id: &str, kind: &str) {
    db.wait_until(format!(
        "SELECT count(*) > 0 FROM df.waiting WHERE instance_id = '{id}' AND waiting_for = '{kind}'"
    ));
}
