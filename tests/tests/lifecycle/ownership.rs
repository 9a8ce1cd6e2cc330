//! A successor that dies while starting releases nothing of its predecessor's.

use std::collections::BTreeSet;
use std::path::PathBuf;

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

fn descriptors(pid: u32) -> BTreeSet<(PathBuf, Option<PathBuf>)> {
    let paths = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read_link(path).ok())).collect()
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

/// Takes a new worker of `kind` as far as `stage`, and ends it there.
fn end_successor(cluster: &Cluster, server: &Server, kind: &str, stage: &str, cause: Cause) {
    let (admin, db) = (cluster.connect(), cluster.connect_to("victim"));
    // The predecessors start fully, with an HTTP client and its descriptors, and exit.
    await_response(&db, post(&db, &server.url("/")));
    db.run("'SELECT 1'");
    await_no_workers(&admin);

    let start = Armed::point(cluster, "worker.start", Fault::Freeze);
    let (request, instance) = match kind {
        "dispatcher" => (Some(post(&db, &server.url("/"))), None),
        _ => (None, Some(db.start("'SELECT 1'"))),
    };
    drop(db);
    let pid = start.victim();
    let inherited = descriptors(pid);
    assert!(inherited.iter().any(|(path, _)| path.ends_with("0")));

    // Before it connects, it is kept deaf so that it goes on to meet what became of its database.
    let is_connected = !matches!(stage, "start" | "connect");
    let fault = if is_connected { Fault::Pause } else { Fault::Freeze };
    let point = if stage == "start" {
        start
    } else {
        let point = Armed::point(cluster, &format!("{kind}.{stage}"), fault);
        drop(start);
        point
    };
    assert_eq!(point.victim(), pid);
    let exit = Armed::point(cluster, "worker.exit", Fault::Freeze);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            inflict(cluster, cause, pid, is_connected);
            drop(point);
        });
        // An exit hook that ran amiss would have done its harm by now.
        if exit.victim() == pid {
            assert!(descriptors(pid).is_superset(&inherited), "{kind} at {stage}, {cause:?}");
        }
        drop(exit);
    });

    match cause {
        Cause::Terminated => {}
        Cause::Renamed => admin.execute("ALTER DATABASE renamed RENAME TO victim"),
        Cause::Closed => admin.execute("ALTER DATABASE victim ALLOW_CONNECTIONS true"),
        Cause::Dropped => return drop(cluster.create_database("victim")),
    }
    let db = cluster.connect_to("victim");
    request.inspect(|id| await_response(&db, *id));
    instance.inspect(|id| assert_eq!(db.finish(id), "completed"));
}

fn successors_die_harmlessly(skip_exit_hook: bool) {
    let (cluster, server) = (cluster().set("outlast.idle_timeout", 0).start(), Server::ok());
    cluster.create_database("victim");
    let _switch = skip_exit_hook.then(|| Armed::switch(&cluster, "skip_exit_hook"));
    for kind in ["dispatcher", "executor"] {
        for stage in STAGES {
            for cause in [Cause::Terminated, Cause::Renamed, Cause::Closed, Cause::Dropped] {
                end_successor(&cluster, &server, kind, stage, cause);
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
