//! What most of these tests need: a table of effects, and work that stays in flight until it is let go.

use outlast_testkit::http::{Gate, Reply, Server};
use outlast_testkit::{Cluster, Session, literal};
pub use outlast_tests::workload::cluster;

pub const WORKERS: &str =
    "pg_stat_activity WHERE backend_type IN ('pg_outlast dispatcher', 'pg_outlast executor')";
/// Has its effect, and then runs until [`let_go`].
pub const LONG_STEP: &str = "'INSERT INTO effects VALUES (''long''); SELECT linger()'";

pub fn furnish(db: Session) -> Session {
    db.execute(
        "CREATE TABLE effects (tag text); CREATE TABLE let_go (); GRANT ALL ON effects, let_go TO PUBLIC;
         CREATE FUNCTION linger() RETURNS void LANGUAGE plpgsql AS $$
         BEGIN WHILE NOT EXISTS (SELECT FROM let_go) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$",
    );
    db
}

pub fn let_go(db: &Session) {
    db.execute("INSERT INTO let_go DEFAULT VALUES");
}

/// A step that leaves `tag`.
pub fn effect(tag: &str) -> String {
    literal(format!("INSERT INTO effects VALUES ('{tag}')"))
}

pub fn effects(db: &Session) -> Vec<String> {
    db.lines("SELECT tag FROM effects ORDER BY tag")
}

pub fn await_long_steps(db: &Session, count: usize) {
    db.wait_for(
        format!("SELECT count(*) FROM {WORKERS} AND state = 'active' AND query LIKE '%linger()'"),
        count,
    );
}

pub fn start_long_step(db: &Session) -> String {
    let id = db.start(LONG_STEP);
    await_long_steps(db, 1);
    id
}

pub fn await_no_workers(db: &Session) {
    db.wait_for(format!("SELECT count(*) FROM {WORKERS}"), 0);
}

/// A server that answers with the path, once the gate is open.
pub fn gated_server() -> (Server, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    (Server::start(move |request| Reply::text(request.path()).after(&held)), gate)
}

pub fn post(db: &Session, url: &str) -> i64 {
    db.int(format!("SELECT net.http_post('{url}', timeout_milliseconds => 600000)"))
}

/// Waits for the request to have one outcome, a 200.
#[track_caller]
pub fn await_response(db: &Session, id: i64) {
    db.wait_for(format!("SELECT status_code FROM net._http_response WHERE id = {id}"), 200);
}

#[track_caller]
pub fn await_health(db: &Session, check: &str, phrase: &str) {
    db.wait_until(format!("SELECT detail LIKE '%{phrase}%' FROM outlast.health() WHERE name = '{check}'"));
}

pub fn add_user(cluster: &Cluster, role: &str) -> Session {
    cluster.create_role(role);
    cluster.connect().execute(format!("SELECT df.grant_usage('{role}'), net.grant_usage('{role}')"));
    cluster.connect_as(role, "postgres")
}

/// A worker that is slow to obey an eviction is terminated, which PostgreSQL logs. Nothing else may be.
#[track_caller]
pub fn assert_quiet(cluster: &Cluster) {
    let mut complaints = cluster.log_lines(&["WARNING:", "ERROR:", "FATAL:", "PANIC:"]);
    complaints.retain(|line| {
        !line.contains("due to administrator command") && !line.contains("the database system is")
    });
    assert_eq!(complaints, [""; 0]);
}
