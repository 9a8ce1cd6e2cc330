//! `df.pause`, `resume`, `retry_failed` and `fork`.

use outlast_testkit::http::{Reply, Server};

use crate::*;

fn node(db: &Session, id: &str, text: &str) -> String {
    db.value(format!("SELECT id FROM df.nodes WHERE instance_id = '{id}' AND node_type IN ('SQL', 'HTTP') AND query LIKE '%{text}%'"))
}

#[test]
fn a_paused_instance_starts_nothing_even_after_a_crash() {
    let (cluster, db) = start();
    let id = db.start("note('a') ~> df.wait_for_signal('go') ~> note('b')");
    await_wait(&db, &id, "signal");
    assert_eq!(db.value(format!("SELECT df.pause('{id}')")), "t");
    db.execute(format!("SELECT df.send('{id}', 'go')"));
    await_wait(&db, &id, "paused");
    cluster.kill_and_restart();

    let db = cluster.connect();
    db.run("note('other')");
    db.execute(format!("SELECT df.resume('{id}')"));
    db.result(&id);
    assert_eq!(log(&db), "a other b");
    assert_eq!(db.value(format!("SELECT df.pause('{id}')")), "f");
}

#[test]
fn an_instance_can_be_paused_before_it_starts_and_cancelled_while_paused() {
    let (_cluster, db) = start();
    let id = db.value("SELECT id FROM df.start(note('never')) AS id WHERE df.pause(id)");
    await_wait(&db, &id, "paused");
    db.execute(format!("SELECT df.cancel('{id}')"));
    await_all(&db);
    assert_eq!(log(&db), "");
}

#[test]
fn retry_failed_goes_on_from_the_failed_step_with_the_same_key() {
    let (_cluster, db) = start();
    let server = Server::start(|request| Reply::status(if request.repeat == 0 { 500 } else { 200 }));
    let id = db.start(format!(
        "(note('a') || ' RETURNING tag' |=> 'r') ~> df.http('{}') ~> note('$r.tag!')",
        server.url("/")
    ));
    failure(&db, &id);
    db.execute(format!("BEGIN; SELECT df.retry_failed('{id}'); ROLLBACK"));
    assert_eq!(db.value(format!("SELECT df.status('{id}')")), "failed");
    assert_eq!(db.value(format!("SELECT df.retry_failed('{id}')")), id);
    db.result(&id);
    let keys = keys(&server, "/");
    assert_eq!((log(&db).as_str(), keys.len(), &keys[0]), ("a a!", 2, &keys[1]));
    assert_eq!(db.error(format!("SELECT df.retry_failed('{id}')")).code, "55000");
}

#[test]
fn of_two_retries_at_once_one_takes_effect() {
    let (cluster, db) = start();
    let id = db.start("'SELECT flaky(2)' ~> df.wait_for_signal('go') ~> note('once')");
    failure(&db, &id);
    let retry = format!("SELECT df.retry_failed('{id}')");
    let first = cluster.connect();
    first.execute(format!("BEGIN; {retry}"));
    assert_eq!(db.error(&retry).code, "55006");
    first.execute("COMMIT");
    assert_eq!(db.error(&retry).code, "55000");
    db.execute(format!("SELECT df.send('{id}', 'go')"));
    db.result(&id);
    assert_eq!(log(&db), "once");
}

#[test]
fn neither_repair_skips_a_step_that_was_undone() {
    let (_cluster, db) = start();
    let server = Server::ok();
    let charge = format!("df.with_undo(df.http('{}') ~> note('charge'), note('refund'))", server.url("/"));
    let id = db.start(format!("note('plain') ~> {charge} ~> 'SELECT flaky(2)' ~> note('ship')"));
    failure(&db, &id);
    assert_eq!(take_log(&db), "plain charge refund");

    db.result(&db.value(format!("SELECT df.fork('{id}', '{}')", node(&db, &id, "flaky"))));
    assert_eq!(take_log(&db), "charge ship");
    db.result(&db.value(format!("SELECT df.retry_failed('{id}')")));
    assert_eq!(take_log(&db), "charge ship");
    let keys = keys(&server, "/");
    assert!(keys.len() == 3 && keys[0] != keys[1] && keys[0] != keys[2] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn a_fork_has_its_sources_names_and_input_and_leaves_it_alone() {
    let (_cluster, db) = start();
    db.execute(
        "SELECT df.define('job', (note('a') || $$ RETURNING repeat('x', 100000) AS big$$ |=> 'r')
            ~> ('SELECT length($r.big) AS size' |=> 's') ~> note('$s.size$input.tag')
            ~> df.if('SELECT true', 'SELECT 1', 'SELECT 0 AS unreached'))",
    );
    let id = db.value(r#"SELECT df.submit('job', '{"tag": "!"}', 'key')"#);
    db.result(&id);
    let fork = db.value(format!("SELECT df.fork('{id}', '{}')", node(&db, &id, "length")));
    db.result(&fork);
    assert_eq!(log(&db), "a 100000! 100000!");
    assert_eq!(db.value("SELECT df.find('job', 'key')"), id);
    assert_eq!(db.error(format!("SELECT df.fork('{id}', '{}')", node(&db, &id, "unreached"))).code, "55000");
    for bad in ["ffffffff", "x"] {
        assert_ne!(db.error(format!("SELECT df.fork('{id}', '{bad}')")).code, "XX000");
    }
}

#[test]
fn history_cuts_a_long_statement() {
    let (_cluster, db) = start();
    let id = db.start("'SELECT 1 -- ' || repeat('é', 100000)");
    db.result(&id);
    let length = db.int(format!(
        "SELECT octet_length(statement) FROM df.history('{id}') WHERE statement LIKE 'SELECT 1 -- é%'"
    ));
    assert!((4000..=4096).contains(&length), "{length}");
}

#[test]
fn a_step_can_pause_its_own_instance_before_the_next_statement() {
    let (_cluster, db) = start();
    let id = db.start("$$SELECT df.pause('{sys_instance_id}')$$ ~> note('later')");
    await_wait(&db, &id, "paused");
    assert_eq!(log(&db), "");
    db.execute(format!("SELECT df.resume('{id}')"));
    db.result(&id);
    assert_eq!(log(&db), "later");
}

#[test]
fn cancelling_a_retry_that_has_not_started_runs_no_undo() {
    let (_cluster, db) = start();
    let server = Server::start(|_| Reply::status(503));
    let id = db.start(format!("df.with_undo(df.http('{}'), note('refund'))", server.url("/")));
    failure(&db, &id);
    db.execute(format!("BEGIN; SELECT df.retry_failed('{id}'); SELECT df.cancel('{id}'); COMMIT"));
    await_all(&db);
    assert_eq!((db.finish(&id), log(&db), server.request_count()), ("cancelled".into(), String::new(), 1));
}
