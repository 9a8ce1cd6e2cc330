use outlast_testkit::Cluster;

const STEPS: i64 = 10;
const INSTANCES: i64 = 400;

fn effects_survive_kills(step_commit: &str) {
    let cluster = Cluster::builder().set("outlast.step_commit", step_commit).start();
    let mut db = cluster.connect();
    db.execute("CREATE TABLE effects (instance text, step int)");
    let step = |n| format!("'INSERT INTO effects SELECT ''{{sys_instance_id}}'', {n} FROM pg_sleep(0.001)'");
    let graph = (1..=STEPS).map(step).collect::<Vec<_>>().join(" ~> ");
    db.execute(format!("SELECT df.start({graph}) FROM generate_series(1, {INSTANCES})"));

    for done in [300, 900, 1500] {
        db.wait_until(format!("SELECT count(*) >= {done} FROM effects"));
        assert!(
            db.int("SELECT count(*) FROM effects") < STEPS * INSTANCES,
            "the kill must find work in flight"
        );
        cluster.kill_and_restart();
        db = cluster.reconnect();
    }
    db.wait_for("SELECT count(*) FROM df.instances WHERE status = 'completed'", INSTANCES);
    let counts = db.lines("SELECT count(*), count(DISTINCT (instance, step)) FROM effects");
    assert_eq!(counts, [format!("{0}|{0}", STEPS * INSTANCES)]);
}

#[test]
fn every_effect_happens_once_across_sigkills() {
    effects_survive_kills("synchronous");
}

#[test]
fn every_pipelined_effect_happens_once_across_sigkills() {
    effects_survive_kills("pipelined");
}

#[test]
fn work_runs_if_and_only_if_its_transaction_commits() {
    let cluster = Cluster::builder().set("max_prepared_transactions", 4).start();
    let (db, slow) = (cluster.connect(), cluster.connect());
    db.execute("CREATE TABLE effects (what text)");
    let start = |what: &str| format!("SELECT df.start($$INSERT INTO effects VALUES ('{what}')$$)");

    // Started first and committed last, behind the place that the workers have reached by then.
    slow.execute(format!("BEGIN; {}", start("late")));
    db.execute(format!("BEGIN; {}; ROLLBACK", start("rolled back")));
    db.execute(format!("BEGIN; SAVEPOINT s; {}; ROLLBACK TO s; {}; COMMIT", start("undone"), start("kept")));
    db.execute(format!("BEGIN; {}; PREPARE TRANSACTION 'no'", start("prepared and rolled back")));
    db.execute(format!("BEGIN; {}; PREPARE TRANSACTION 'yes'", start("prepared")));
    db.run("$$INSERT INTO effects VALUES ('plain')$$");
    let effects = "SELECT string_agg(what, ',' ORDER BY what) FROM effects";
    db.wait_for(effects, "kept,plain");

    db.execute("ROLLBACK PREPARED 'no'");
    slow.execute("COMMIT");
    db.wait_for(effects, "kept,late,plain");
    db.execute("COMMIT PREPARED 'yes'");
    db.wait_for(effects, "kept,late,plain,prepared");
    assert_eq!(db.int("SELECT count(*) FROM df.instances"), 4);
}

#[test]
fn a_step_in_another_database_takes_effect_once_across_sigkills() {
    let cluster = Cluster::start();
    cluster.connect().execute("CREATE DATABASE other");
    cluster.connect_to("other").execute("CREATE TABLE effects (instance text, step int)");
    let step = |n| format!("'INSERT INTO effects VALUES (''{{sys_instance_id}}'', {n})'");
    let graph = format!("{} ~> ({} & {}) ~> {}", step(1), step(2), step(3), step(4));
    cluster
        .connect()
        .execute(format!("SELECT df.start({graph}, database => 'other') FROM generate_series(1, 150)"));
    for done in [50, 200] {
        cluster.connect_to("other").wait_until(format!("SELECT count(*) >= {done} FROM effects"));
        cluster.kill_and_restart();
    }
    cluster.reconnect().wait_for("SELECT count(*) FROM df.instances WHERE status = 'completed'", 150);
    let counts =
        cluster.connect_to("other").lines("SELECT count(*), count(DISTINCT (instance, step)) FROM effects");
    assert_eq!(counts, ["600|600"]);
}
