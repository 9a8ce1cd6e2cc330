//! A step that writes through postgres_fdw. The other server commits first, and the two commits are not one.

use outlast_testkit::{Cluster, literal};
use outlast_tests::faults::{Armed, Fault};

#[test]
fn a_foreign_write_is_repeated_only_by_a_crash_between_the_two_commits() {
    let (near, far) = (Cluster::start(), Cluster::builder().without_preload().start());
    let far_db = far.connect();
    // A commit there waits while the test holds the advisory lock.
    far_db.execute(
        "CREATE TABLE t (tag text);
         CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
             $$BEGIN ASSERT NEW.tag <> 'refused'; PERFORM pg_advisory_xact_lock(1); RETURN NULL; END$$;
         CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate()",
    );
    near.connect().execute(format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname 'postgres');
         CREATE USER MAPPING FOR postgres SERVER far OPTIONS (user 'postgres', password {});
         CREATE FOREIGN TABLE there (tag text) SERVER far OPTIONS (table_name 't');
         CREATE TABLE t (tag text)",
        far.port(),
        literal(far.password())
    ));
    let start = |tag: &str| {
        near.connect()
            .start(format!("$$INSERT INTO t VALUES ('{tag}'); INSERT INTO there VALUES ('{tag}')$$"))
    };
    let ends_with = |id: &str, tag: &str| {
        let (near_db, count) = (near.connect(), format!("SELECT count(*) FROM t WHERE tag = '{tag}'"));
        format!("{}: {} here, {} there", near_db.finish(id), near_db.int(&count), far_db.int(&count))
    };

    assert_eq!(ends_with(&start("refused"), "refused"), "failed: 0 here, 0 there");

    for point in ["executor.commit", "executor.committed"] {
        let pause = Armed::point(&near, point, Fault::Pause);
        let id = start(point);
        pause.victim();
        near.kill_and_restart();
        assert_eq!(ends_with(&id, point), "completed: 1 here, 1 there");
    }

    far_db.execute("SELECT pg_advisory_lock(1)");
    let id = start("between");
    far_db.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query ^@ 'COMMIT'",
        1,
    );
    near.kill();
    far_db.execute("SELECT pg_advisory_unlock(1)");
    far_db.wait_for("SELECT count(*) FROM t WHERE tag = 'between'", 1);
    near.start_again();
    assert_eq!(ends_with(&id, "between"), "completed: 1 here, 2 there");
}
