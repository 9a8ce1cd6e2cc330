//! How long the operations take that must not wait for work in flight.

use std::time::{Duration, Instant};

use outlast_testkit::Session;
use outlast_testkit::http::{Reply, Server};

use crate::workload;

pub const OPERATIONS: [&str; 4] =
    ["fast shutdown", "DROP EXTENSION", "first result after CREATE EXTENSION", "DROP DATABASE"];

/// Leaves three 600 s steps running and a request unanswered.
fn occupy(db: &Session) -> Server {
    let server = Server::start(|_| Reply::never());
    db.execute("SELECT df.start('SELECT pg_sleep(600)') FROM generate_series(1, 3)");
    db.execute(format!("SELECT net.http_get('{}', timeout_milliseconds => 600000)", server.url("/")));
    server.wait_for(1);
    db.wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'", 3);
    server
}

fn time(operation: impl FnOnce()) -> Duration {
    let began = Instant::now();
    operation();
    began.elapsed()
}

/// One time for each of [`OPERATIONS`].
pub fn measure() -> [Duration; 4] {
    let cluster = workload::cluster().set("fsync", "on").start();
    let db = cluster.create_database("busy");
    let _server = occupy(&db);
    let drop_extension = time(|| db.execute("DROP EXTENSION pg_outlast"));
    db.execute("CREATE EXTENSION pg_outlast");
    let first_result = time(|| db.execute(format!("SELECT df.await_instance('{}')", db.start("'SELECT 1'"))));

    let (_server, admin) = (occupy(&db), cluster.connect());
    drop(db);
    let drop_database = time(|| admin.execute("DROP DATABASE busy"));
    let _server = occupy(&admin);
    [time(|| cluster.stop()), drop_extension, first_result, drop_database]
}
