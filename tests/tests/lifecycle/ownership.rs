//! A successor that dies while starting releases nothing of its predecessor's.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use outlast_testkit::http::Server;
use outlast_testkit::{Cluster, Signal};
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

const STAGES: [&str; 5] = ["start", "connect", "capture", "publish", "loop"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Terminated,
    Renamed,
    Closed,
    Dropped,
}

/// Each descriptor's number, and what it refers to if we may know.
type Descriptors = BTreeSet<(OsString, Option<PathBuf>)>;

fn descriptors(pid: u32) -> Descriptors {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read_link(entry.path()).ok())).collect()
}

/// What every worker has from PostgreSQL before any of our code runs.
fn inheritance(cluster: &Cluster) -> Descriptors {
    let start = Armed::point(cluster, "worker.start", Fault::Pause);
    cluster.create_database("victim");
    descriptors(start.victim())
}

fn inflict(cluster: &Cluster, cause: Cause, pid: u32, is_connected: bool) {
    let sql = match cause {
        // This is what pg_terminate_backend sends, but that can't see a process that has yet to connect.
        Cause::Terminated if !is_connected => return assert!(cluster.signal(pid, Signal::TERM)),
        Cause::Terminated => &format!("SELECT pg_terminate_backend({pid})"),
        Cause::Renamed => "ALTER DATABASE victim RENAME TO renamed",
        Cause::Closed => "ALTER DATABASE victim ALLOW_CONNECTIONS false",
        Cause::Dropped => "DROP DATABASE victim WITH (FORCE)",
    };
    cluster.connect().execute(sql);
}

/// Takes a new worker of `kind` as far as `stage`, and ends it there. Returns what the next worker to
/// exit, which is all but always that one, still had open after its exit hook.
fn end_successor(cluster: &Cluster, server: &Server, kind: &str, stage: &str, cause: Cause) -> Descriptors {
    let (admin, db) = (cluster.connect(), cluster.connect_to("victim"));
    // The predecessors start fully, with an HTTP client and its descriptors, and exit.
    await_response(&db, post(&db, &server.url("/")));
    db.run("'SELECT 1'");
    await_no_workers(&admin);

    // Before it connects, it is kept deaf so that it goes on to meet what became of its database.
    let is_connected = !matches!(stage, "start" | "connect");
    let name = format!("{}.{stage}", if stage == "start" { "worker" } else { kind });
    let point = Armed::point(cluster, &name, if is_connected { Fault::Pause } else { Fault::Freeze });
    let (request, instance) = match kind {
        "dispatcher" => (Some(post(&db, &server.url("/"))), None),
        _ => (None, Some(db.start("'SELECT 1'"))),
    };
    drop(db);
    let (pid, exit) = (point.victim(), Armed::point(cluster, "worker.exit", Fault::Freeze));
    let left_open = std::thread::scope(|scope| {
        scope.spawn(move || {
            inflict(cluster, cause, pid, is_connected);
            drop(point);
        });
        let left_open = descriptors(exit.victim());
        drop(exit);
        left_open
    });

    match cause {
        Cause::Terminated => {}
        Cause::Renamed => admin.execute("ALTER DATABASE renamed RENAME TO victim"),
        Cause::Closed => admin.execute("ALTER DATABASE victim ALLOW_CONNECTIONS true"),
        Cause::Dropped => {
            cluster.create_database("victim");
            return left_open;
        }
    }
    let db = cluster.connect_to("victim");
    request.inspect(|id| await_response(&db, *id));
    instance.inspect(|id| assert_eq!(db.finish(id), "completed"));
    left_open
}

fn successors_die_harmlessly(skip_exit_hook: bool) {
    let (cluster, server) = (cluster().set("outlast.idle_timeout", 0).start(), Server::ok());
    let inherited = inheritance(&cluster);
    assert!(inherited.iter().any(|(number, _)| number == "0"));
    let _switch = skip_exit_hook.then(|| Armed::switch(&cluster, "skip_exit_hook"));
    for kind in ["dispatcher", "executor"] {
        for stage in STAGES {
            for cause in [Cause::Dropped, Cause::Terminated, Cause::Renamed, Cause::Closed] {
                let left_open = end_successor(&cluster, &server, kind, stage, cause);
                assert!(left_open.is_superset(&inherited), "{kind} at {stage}, {cause:?}: {left_open:?}");
            }
        }
    }
    cluster.connect_to("victim").run("'SELECT 1'");
    cluster.assert_no_crash();
}

#[test]
fn a_successor_that_dies_at_any_stage_closes_nothing_it_inherited_and_work_resumes() {
    successors_die_harmlessly(false);
}

#[test]
fn the_same_holds_when_no_exit_hook_ever_ran() {
    successors_die_harmlessly(true);
}

#[test]
fn successors_that_keep_dying_are_started_ever_more_slowly_and_health_says_so() {
    let cluster = cluster().set("outlast.idle_timeout", 0).start();
    let db = cluster.connect();
    db.run("df.sleep_for('1 ms')");
    await_no_workers(&db);
    // Each is held until the next trap is set, so none gets through.
    let trap = || Armed::point(&cluster, "dispatcher.publish", Fault::Pause);
    let mut traps = vec![trap()];
    let id = db.start("df.sleep_for('1 ms')");
    for (death, least) in [50, 100, 200, 400, 800].map(Duration::from_millis).into_iter().enumerate() {
        let pid = traps[death].victim();
        traps.push(trap());
        let died = Instant::now();
        db.execute(format!("SELECT pg_terminate_backend({pid})"));
        traps[death + 1].victim();
        assert!(died.elapsed() >= least, "after death {death}: {:?}", died.elapsed());
    }
    await_health(&db, "workers", "restarted after a pause");
    drop(traps);
    assert_eq!(db.finish(&id), "completed");
    db.wait_for("SELECT status FROM outlast.health() WHERE name = 'workers'", "ok");
    cluster.assert_no_crash();
}
