//! Steps in another database, and databases in another encoding.

use outlast_testkit::http::{Reply, Server};
use outlast_testkit::{Cluster, Session};
use outlast_tests::faults::{Armed, Fault};

use crate::{SHARED, administer, assert_fails, assert_raises, role, v, wait_for_wait};

/// Crashes the server while a step is paused at each point from its checkpoint to just after its commit.
#[test]
fn a_step_takes_effect_once_wherever_a_crash_finds_it_in_either_database() {
    let cluster = Cluster::builder().set("outlast.max_step_crashes", 10).start();
    cluster.connect().execute("CREATE DATABASE other");
    for (database, last_before_commit) in [("postgres", "executor.commit"), ("other", "remote.commit")] {
        cluster.connect_to(database).execute("CREATE TABLE t AS SELECT 0 AS n");
        for (done, point) in (1..).zip(["executor.checkpoint", last_before_commit, "executor.committed"]) {
            let pause = Armed::point(&cluster, point, Fault::Pause);
            let id = cluster.connect().start(format!(
                "'UPDATE t SET n = n + 1 RETURNING n' |=> 'n' ~> 'SELECT $n AS v', database => '{database}'"
            ));
            pause.victim();
            cluster.kill_and_restart();
            assert_eq!(cluster.reconnect().result(&id)["rows"][0]["v"], done, "{database} {point}");
            assert_eq!(cluster.connect_to(database).int("TABLE t"), done, "{database} {point}");
        }
    }
}

#[test]
fn steps_in_a_database_without_the_extension_behave_like_any_others() {
    let db = role("visitor");
    administer("CREATE DATABASE away OWNER visitor TEMPLATE template0");
    let (away, there) =
        (SHARED.connect_as("visitor", "away"), |graph: &str| format!("{graph}, database => 'away'"));
    assert_eq!(
        v(&db, there("$$SELECT concat(current_user, '@', current_database()) AS v$$")),
        "visitor@away"
    );
    assert_eq!(db.lines("SELECT i.database, n.database FROM df.instances i, df.nodes n"), ["away|away"]);
    db.run(there("'CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)' ~> 'VACUUM t' ~> 'SET TRANSACTION READ ONLY; TABLE t'"));
    assert_fails(&db, there("'INSERT INTO t VALUES (1), (1)'"), "23505", "duplicate key");
    assert_eq!(
        v(&db, there("$$SELECT repeat('x', 3000000)$$ |=> 'x' ~> 'SELECT length($x) AS v'")),
        3_000_000
    );

    let id = db.start(there("'INSERT INTO t VALUES (1); SELECT pg_sleep(600)'"));
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'away' AND wait_event = 'PgSleep'";
    db.wait_for(sleeping, 1);
    db.execute(format!("SELECT df.cancel('{id}')"));
    db.wait_for(sleeping, 0);
    assert_eq!(away.int("SELECT count(*) FROM t"), 0);
    drop(away);

    let waiting = [(); 2].map(|()| db.start(there("'SELECT 1' ~> df.wait_for_signal('go') ~> 'SELECT 2'")));
    waiting.iter().for_each(|id| wait_for_wait(&db, id, "signal"));
    let goes_on_to = |id: &str, sqlstate: &str| {
        db.execute(format!("SELECT df.signal('{id}', 'go')"));
        db.wait_for(format!("SELECT error->>'sqlstate' FROM df.runs WHERE id = '{id}'"), sqlstate);
    };
    db.execute("REVOKE CONNECT ON DATABASE away FROM PUBLIC, visitor");
    assert_raises(&db, "SELECT df.start('SELECT 1', database => 'away')", "permission denied for database");
    goes_on_to(&waiting[0], "42501");
    db.execute("DROP DATABASE away");
    goes_on_to(&waiting[1], "3D000");
}

fn latin1(name: &str) -> Session {
    SHARED.create_database_with(name, "ENCODING 'LATIN1' LOCALE 'C'")
}

#[test]
fn a_latin1_database_keeps_its_text_in_steps_variables_signals_errors_and_views() {
    let db = latin1("latin");
    db.execute("SELECT df.setvar('a', 'ü'), df.setvar('é', 'x')");
    let id = db.start("$$SELECT 'é{a}{sys_label}' AS größe$$ |=> 'x' ~> (df.wait_for_signal('ö') |=> 's') ~> 'SELECT $x || $s.data || length($x) AS ñ', 'ß'");
    db.wait_for("SELECT detail FROM df.waiting WHERE waiting_for = 'signal'", "ö");
    db.execute(format!("SELECT df.signal('{id}', 'ö', 'å')"));
    assert_eq!(db.result(&id)["rows"][0]["ñ"], "éüßå3");
    assert_eq!(
        db.lines("SELECT l.label, r.result #>> '{rows,0,ñ}' FROM df.list_instances() l, df.runs r"),
        ["ß|éüßå3"]
    );
    assert_eq!(db.int("SELECT count(*) FROM df.nodes WHERE query LIKE '%größe'"), 1);
    assert!(db.value(format!("SELECT df.explain('{id}')")).contains("größe"));
    assert!(db.value("SELECT df.explain($$'SELECT ''é''' ~> 'SELECT 2'$$)").contains('é'));
    assert_fails(&db, "'TABLE größe'", "42P01", "größe");

    let home = SHARED.connect();
    assert_eq!(v(&home, "$$SELECT 'é' || octet_length('é') AS v$$, database => 'latin'"), "é1");
    assert_fails(&home, "$$SELECT '🦀'$$, database => 'latin'", "22P05", "no equivalent");
    assert_eq!(
        v(&db, "'SELECT chr(129408)' |=> 'crab' ~> 'SELECT ascii($crab) AS v', database => 'postgres'"),
        129_408
    );
}

#[test]
fn a_latin1_database_speaks_utf8_over_http_and_passes_on_what_it_cannot_hold() {
    let db = latin1("latin_http");
    let server = Server::start(|request| Reply::text(format!("{}🦀", request.text())));
    let url = server.url("/");
    let first = format!("df.http('{url}', body => 'é') |=> 'r'");
    assert_eq!(db.run(format!("{first} ~> df.http('{url}', body => '$r.body')"))["body"], "é??");
    assert_eq!(server.requests()[1].text(), "é🦀");
    assert_fails(&db, format!("{first} ~> 'SELECT $r.body'"), "22P05", "no equivalent");
}
