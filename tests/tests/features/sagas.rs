//! `df.with_undo`.

use outlast_testkit::http::{Reply, Server};

use crate::*;

const TWO: &str = "df.with_undo(note('a'), note('-a')) ~> df.with_undo(note('b'), note('-b'))";

#[test]
fn a_failure_undoes_finished_steps_in_reverse() {
    let (_cluster, db) = start();
    let id = db.start(format!("{TWO} ~> df.with_undo('SELECT 1 / 0', note('-never'))"));
    assert!(failure(&db, &id).starts_with("22012"));
    assert_eq!(take_log(&db), "a b -b -a");
    db.run(TWO);
    assert_eq!(log(&db), "a b");
}

#[test]
fn a_caught_failure_undoes_only_its_scope() {
    let (_cluster, db) = start();
    db.run(format!(
        "df.with_undo(note('outer'), note('-outer')) ~> df.catch({TWO} ~> df.fail('x'), note('caught'))"
    ));
    assert_eq!(log(&db), "outer a b -b -a caught");
}

#[test]
fn undos_outlast_a_cancel_a_crash_and_retention() {
    let (cluster, db) = start_with(builder().set("outlast.retention", 0));
    let undo = "df.wait_for_signal('go') ~> note('$undo.cause:$undo.reason')";
    let id = db.start(format!("{TWO} ~> df.with_undo(note('c'), {undo}) ~> df.sleep(600)"));
    await_wait(&db, &id, "sleep");
    db.execute(format!("SELECT df.cancel('{id}', 'why')"));
    await_wait(&db, &id, "signal");
    db.execute(format!("SELECT df.cancel('{id}', 'again')"));
    cluster.kill_and_restart();

    let db = cluster.connect();
    db.start("'SELECT 1'");
    db.wait_for("SELECT id, status, undoing FROM df.runs", format!("{id}|cancelled|t"));
    assert_eq!(db.value(format!("SELECT df.send('{id}', 'go')")), "delivered");
    db.wait_for("SELECT count(*) FROM df.runs", 0);
    assert_eq!(log(&db), "a b c cancelled:why -b -a");
}

#[test]
fn a_request_with_an_unknown_outcome_is_undone_and_one_never_sent_is_not() {
    let (_cluster, db) = start_with(builder().set("outlast.http_deny", "localhost"));
    let server = Server::start(|request| match request.path() {
        "/lost" => Reply::hang_up(),
        "/refused" => Reply::status(500),
        _ => Reply::text("ok"),
    });
    let denied = format!("http://localhost:{}/", server.port());
    for (url, undone) in [
        (server.url("/lost"), "unknown"),
        (server.url("/"), "completed"),
        (server.url("/refused"), ""),
        (denied, ""),
    ] {
        failure(
            &db,
            &db.start(format!("df.with_undo(df.http('{url}'), note('$undo.outcome')) ~> df.fail('x')")),
        );
        assert_eq!(take_log(&db), undone, "{url}");
    }
}

#[test]
fn a_failed_undo_shows_is_kept_and_can_be_retried() {
    let (_cluster, db) = start_with(builder().set("outlast.retention", 0));
    let id = db
        .start(format!("{TWO} ~> df.with_undo(note('c'), 'SELECT flaky(2)' ~> note('-c')) ~> df.fail('x')"));
    assert_eq!(failure(&db, &id), "P0001|x");
    db.start("'SELECT 1'");
    db.wait_for("SELECT id, failed_undo FROM df.runs", format!("{id}|t"));
    let failed = format!(
        "SELECT statement FROM df.history('{id}') WHERE is_undo AND node_type = 'SQL' AND status = 'failed'"
    );
    assert_eq!(db.lines(failed), ["SELECT flaky(2)"]);

    db.execute(format!("SELECT df.retry_failed('{id}')"));
    db.wait_for("SELECT count(*) FROM df.runs", 0);
    assert_eq!(log(&db), "a b c -b -a -c");
}

#[test]
fn a_409_while_an_unanswered_charge_is_under_way_is_retried_and_refunds_nothing() {
    let (cluster, db) = start();
    let attempts = std::sync::atomic::AtomicUsize::new(0);
    let server =
        Server::start(move |_| match attempts.fetch_add(1, std::sync::atomic::Ordering::SeqCst) % 3 {
            0 => Reply::never(),
            1 => Reply::status(409),
            _ => Reply::status(201),
        });
    let saga = |seconds: u32| {
        let charge = format!("df.http('{}', timeout_seconds => {seconds})", server.url("/"));
        format!("df.with_undo(df.expect(df.retry({charge}, delay => '10 ms')), note('refund'))")
    };
    assert_eq!(db.run(saga(1))["status"], 201);

    // The answer is lost to a crash, so that the retry has seen no failure before the 409.
    let id = db.start(saga(600));
    server.wait_for(4);
    cluster.kill_and_restart();
    let db = cluster.connect();
    assert_eq!(db.result(&id)["status"], 201);
    assert_eq!(log(&db), "");
}
