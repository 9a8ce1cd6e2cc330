//! A step commits before the cancel of its instance does, or not at all.

use outlast_testkit::{Cluster, Session};
use outlast_tests::faults::{Armed, Fault};

use crate::support::*;

/// Stops a step between its look at the inbox and its commit. `cancel` gives the statement that commits a cancel.
fn cancel_waits_for_the_step(cancel: impl FnOnce(&Cluster, Session) -> (Session, &'static str)) {
    let cluster = cluster().set("max_prepared_transactions", 2).start();
    let db = furnish(cluster.connect());
    db.execute("SELECT df.start(df.sleep(600)) FROM generate_series(1, 40)");
    let id = db.start(format!("df.wait_for_signal('go') ~> {} ~> {}", effect("first"), effect("second")));
    let (canceller, commit) = cancel(&cluster, db);

    let (db, pid) = (cluster.connect(), canceller.int("SELECT pg_backend_pid()"));
    let paused = Armed::point(&cluster, "executor.commit", Fault::Pause);
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    paused.victim();
    let seen = std::thread::scope(|scope| {
        let committing = scope.spawn(move || {
            canceller.execute(commit);
            effects(&canceller)
        });
        db.wait_for(format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {pid}"), "Lock");
        paused.release();
        committing.join().unwrap()
    });
    db.wait_for("SELECT count(*) FROM outlast.cursor", 0);
    assert_eq!((seen, effects(&db)), (vec!["first".to_owned()], vec!["first".to_owned()]));
}

const CANCEL_ALL: &str =
    "BEGIN; SELECT df.cancel(id) FROM (SELECT id FROM df.runs ORDER BY id) AS oldest_first";

#[test]
fn a_cancel_of_many_instances_waits_for_a_step_that_is_committing() {
    cancel_waits_for_the_step(|_, db| {
        db.execute(CANCEL_ALL);
        (db, "COMMIT")
    });
}

#[test]
fn a_prepared_cancel_stops_nothing_until_it_commits_and_then_waits_for_the_step() {
    cancel_waits_for_the_step(|cluster, db| {
        db.execute(format!("{CANCEL_ALL}; PREPARE TRANSACTION 'cancel'"));
        cluster.restart();
        (cluster.connect(), "COMMIT PREPARED 'cancel'")
    });
}
