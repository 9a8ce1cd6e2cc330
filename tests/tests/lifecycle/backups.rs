//! Dumps, restores and upgrades with work in flight.

use outlast_testkit::http::{Gate, Server};
use outlast_testkit::{Cluster, Session};
use outlast_tests::faults::{Armed, Fault};

use crate::named::Named;
use crate::support::*;

/// Work at each stage, owned by a role that has since been renamed, and some of a role that was dropped.
struct InFlight {
    server: Server,
    gate: Gate,
    request: i64,
    running: String,
    waiting: String,
    orphan: String,
    timer: String,
    wakes_at: String,
    named: Named,
}

impl InFlight {
    fn start(cluster: &Cluster) -> Self {
        let (db, user, (server, gate)) =
            (furnish(cluster.connect()), add_user(cluster, "maiden"), gated_server());
        db.execute("CREATE TABLE keyed (owner text PRIMARY KEY); GRANT ALL ON keyed TO maiden");
        // Fails if it runs before a restore has brought back the key and the grant.
        let needs_key = "'INSERT INTO keyed VALUES (current_user) ON CONFLICT (owner) DO NOTHING'";
        let running = user.start(format!("{} ~> {LONG_STEP} ~> {needs_key}", effect("before")));
        let waiting = user
            .start(format!("df.wait_for_signal('go') ~> df.sleep_for('1 ms') ~> {}", effect("signalled")));
        let timer = user.start("df.sleep(86400)");
        let orphan =
            add_user(cluster, "gone").start(format!("df.wait_for_signal('go') ~> {}", effect("orphan")));
        let request = post(&user, &server.url("/"));
        server.wait_for(1);
        await_long_steps(&db, 1);
        db.wait_for("SELECT count(*) FROM df.waiting WHERE waiting_for IN ('sleep', 'signal')", 3);
        let named = Named::create(&db, &user, &add_user(cluster, "clerk"));
        db.execute("DROP OWNED BY gone; DROP ROLE gone");
        db.execute("ALTER ROLE maiden RENAME TO married");
        db.wait_for(
            "SELECT owner_name FROM outlast.instance UNION SELECT owner_name FROM net.http_request_queue ORDER BY 1",
            "clerk\ngone\nmarried",
        );
        Self {
            server,
            gate,
            request,
            running,
            waiting,
            orphan,
            wakes_at: wakes_at(&db, &timer),
            timer,
            named,
        }
    }

    fn assert_goes_on(&self, db: &Session) {
        self.gate.open();
        let_go(db);
        assert_eq!(db.finish(&self.running), "completed");
        await_response(db, self.request);
        for (id, status) in [(&self.waiting, "completed"), (&self.orphan, "failed")] {
            db.execute(format!("SELECT df.signal('{id}', 'go')"));
            assert_eq!(db.finish(id), status);
        }
        assert_eq!(effects(db), ["before", "long", "signalled"]);
        assert_eq!(db.value("TABLE keyed"), "married");
        assert_eq!(wakes_at(db, &self.timer), self.wakes_at);
        self.named.assert_go_on(db, "married");
        assert!(db.start("'SELECT 1'") > self.timer, "ids go on from where they were");
        assert!(db.int("SELECT nextval('net.http_request_queue_id_seq')") > self.request);
        let requests = self.server.requests();
        let key = requests[0].header("idempotency-key").unwrap();
        assert!(requests.iter().all(|request| request.header("idempotency-key") == Some(key)));
    }

    fn assert_is_held(&self, db: &Session, attempts: usize) {
        assert_eq!(effects(db), ["before"]);
        assert_eq!(
            db.int(format!("SELECT count(*) FROM {WORKERS} AND query LIKE '%linger()' AND state = 'active'")),
            0
        );
        assert_eq!(self.server.request_count(), attempts);
        self.named.assert_are_held(db);
    }
}

fn wakes_at(db: &Session, id: &str) -> String {
    db.value(format!("SELECT extract(epoch FROM until) FROM df.waiting WHERE instance_id = '{id}'"))
}

#[test]
fn work_goes_on_by_itself_after_a_full_restore_and_never_before() {
    let source = cluster().start();
    let work = InFlight::start(&source);
    let [plain, custom, directory] =
        ["plain", "custom", "directory"].map(|format| source.pg_dump("postgres", format));
    source.stop();

    let target = cluster().without_extension().start();
    // Here both roles' old OIDs are superusers'.
    target.connect().execute(
        "DO $$ BEGIN FOR n IN 1..2000 LOOP EXECUTE format('CREATE ROLE usurper%s SUPERUSER LOGIN', n); END LOOP; END $$;
         CREATE ROLE married LOGIN; CREATE ROLE clerk LOGIN",
    );
    let [from_plain, from_custom, in_parallel, in_halves, switched_off] =
        ["plain", "custom", "parallel", "halves", "off"].map(|name| target.create_database(name));
    target.psql(&["-d", "plain", "-f", &plain]);
    work.assert_goes_on(&from_plain);
    target.pg_restore("custom", &custom, &[]);
    work.assert_goes_on(&from_custom);
    target.pg_restore("parallel", &directory, &["-j", "4"]);
    work.assert_goes_on(&in_parallel);

    let attempts = work.server.request_count();
    target.pg_restore("halves", &custom, &["--section=pre-data", "--section=data"]);
    // The workers look for all work afresh, and get to work that was submitted later.
    in_halves.execute("SELECT outlast._survey()");
    in_halves.run("df.sleep_for('20 ms') ~> 'SELECT 1'");
    await_health(&in_halves, "adoption", "being held");
    work.assert_is_held(&in_halves, attempts);
    target.pg_restore("halves", &custom, &["--section=post-data"]);
    work.assert_goes_on(&in_halves);

    let attempts = work.server.request_count();
    switched_off.execute("ALTER DATABASE off SET outlast.enabled = off");
    target.pg_restore("off", &custom, &[]);
    await_health(&switched_off, "execution", "off for this database");
    from_plain.run("df.sleep_for('20 ms') ~> 'SELECT 1'");
    work.assert_is_held(&switched_off, attempts);
    switched_off.execute("ALTER DATABASE off RESET outlast.enabled");
    work.assert_goes_on(&switched_off);
    assert_quiet(&target);
}

#[test]
fn a_remote_step_that_a_dump_caught_in_mid_commit_fails_as_unknown_and_is_not_repeated() {
    let cluster = cluster().without_extension().start();
    let (db, other) = (cluster.connect(), furnish(cluster.create_database("other")));
    db.execute("CREATE EXTENSION pg_outlast");
    let point = Armed::point(&cluster, "remote.commit", Fault::Pause);
    let id = db.value(format!("SELECT df.start({}, database => 'other')", effect("once")));
    point.victim();
    let dump = cluster.pg_dump("postgres", "custom");
    drop(point);
    assert_eq!(db.finish(&id), "completed");

    let restored = cluster.create_database("restored");
    cluster.pg_restore("restored", &dump, &[]);
    restored.wait_for("SELECT status, error->>'sqlstate' FROM df.runs", "failed|08007");
    assert_eq!(effects(&other), ["once"]);
}

#[test]
fn pg_upgrade_runs_nothing_and_keeps_work_in_flight() {
    let Some((older, newer)) = outlast_testkit::upgrade_pair() else { return };
    // An administrator may add the library to the new cluster's configuration before or after.
    for recipe in [cluster(), cluster().without_preload()] {
        let preload = |cluster: &Cluster| {
            if cluster.connect().value("SHOW shared_preload_libraries").is_empty() {
                cluster.configure("shared_preload_libraries", "pg_outlast");
                cluster.restart();
            }
        };
        let old = recipe.major(older).start();
        preload(&old);
        old.connect().execute("CREATE EXTENSION IF NOT EXISTS pg_outlast");
        let work = InFlight::start(&old);
        let new = old.pg_upgrade(newer);
        preload(&new);
        work.assert_goes_on(&new.connect());
        // Once before, and once after: pg_upgrade starts both servers, and neither sent it.
        assert_eq!(work.server.request_count(), 2);
        assert_quiet(&new);
    }
}
