//! `df.call`.

use crate::*;

#[test]
fn a_child_gives_its_result_or_its_failure() {
    let (_cluster, db) = start();
    db.execute("SELECT df.define('divide', 'SELECT 12 / $input.by AS n')");
    let id = db.start(
        r#"('SELECT 4' |=> 'd') ~> (df.call('divide', '{"by": $d}') |=> 'c') ~> 'SELECT $c.n + 1 AS n'"#,
    );
    assert_eq!(db.result(&id)["rows"][0]["n"], 4);
    assert_eq!(db.value("SELECT parent_id FROM df.runs WHERE workflow = 'divide'"), id);
    assert!(failure(&db, &db.start(r#"df.call('divide', '{"by": 0}')"#)).starts_with("22012"));
    assert!(failure(&db, &db.start("df.call('nothing')")).starts_with("42704"));
}

#[test]
fn a_child_has_the_version_that_was_current_when_its_root_started() {
    let (_cluster, db) = start();
    db.execute("SELECT df.define('leaf', note('old')), df.define('middle', df.call('leaf'))");
    let id = db.start("df.wait_for_signal('go') ~> df.call('middle')");
    db.execute(format!("SELECT df.define('leaf', note('new')), df.send('{id}', 'go')"));
    db.result(&id);
    db.run("df.call('middle')");
    assert_eq!(log(&db), "old new");
}

#[test]
fn a_cancel_or_a_timeout_reaches_grandchildren_and_their_undos_go_first() {
    let (_cluster, db) = start();
    db.execute(
        "SELECT df.define('leaf', df.with_undo(note('leaf'), df.sleep_for('50 ms') ~> note('-leaf')) ~> df.sleep(600)),
                df.define('middle', df.call('leaf'))",
    );
    let id = db.start("df.with_undo(note('root'), note('-root')) ~> df.call('middle')");
    db.wait_for("SELECT count(*) FROM log", 2);
    db.execute(format!("SELECT df.cancel('{id}')"));
    await_all(&db);
    assert_eq!(db.lines("SELECT status, count(*) FROM df.runs GROUP BY 1"), ["cancelled|3"]);
    assert_eq!(take_log(&db), "root leaf -leaf -root");

    assert!(failure(&db, &db.start("df.timeout(df.call('middle'), '200 ms')")).starts_with("57014"));
    await_all(&db);
}

#[test]
fn endless_recursion_fails_at_a_limit() {
    let (cluster, db) = start();
    db.execute("SELECT df.define('again', df.call('again'))");
    assert!(failure(&db, &db.value("SELECT df.submit('again')")).starts_with("54"));
    cluster.assert_no_crash();
}

#[test]
fn a_definition_that_commits_out_of_order_does_not_reach_a_running_parent() {
    let (cluster, db) = start();
    db.execute("SELECT df.define('leaf', note('old')), df.define('middle', df.call('leaf'))");
    let deploy = cluster.connect();
    deploy.execute("BEGIN; SELECT df.define('leaf', note('new'))");
    db.execute("SELECT df.define('later', 'SELECT 1')");
    let id = db.start("df.call('leaf') ~> df.wait_for_signal('go') ~> df.call('middle')");
    db.wait_for("SELECT count(*) FROM log", 1);
    deploy.execute("COMMIT");
    db.execute(format!("SELECT df.send('{id}', 'go')"));
    db.result(&id);
    db.run("df.call('middle')");
    assert_eq!(log(&db), "old old new");
}
