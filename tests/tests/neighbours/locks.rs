//! One role's LOCK on a table that all share.

use outlast_testkit::http::Server;
use outlast_testkit::wait_until;
use outlast_tests::workload::cluster;

use crate::add_user;

#[test]
fn a_senders_lock_cannot_stall_other_roles() {
    let (cluster, server) = (cluster().start(), Server::ok());
    let [sender, other] = ["sender", "other"].map(|role| add_user(&cluster, role));
    sender.execute(
        "CREATE TEMP TABLE own (); CREATE TEMP VIEW replies AS TABLE net._http_response;
         CREATE TEMP VIEW report AS TABLE replies",
    );
    for tables in ["net._http_response", "net.http_dead_letters", "df.vars", "own, report"] {
        for mode in ["", "IN EXCLUSIVE MODE", "IN SHARE MODE", "IN SHARE UPDATE EXCLUSIVE MODE"] {
            let error = sender.error(format!("BEGIN; LOCK {tables} {mode}"));
            assert_eq!(error.detail, "The lock would hold up the work of every other role.", "{error}");
            assert_eq!(error.code, "42501");
            sender.execute("ROLLBACK");
        }
    }
    assert_eq!(sender.error("BEGIN; LOCK missing").code, "42P01");

    sender.execute("ROLLBACK; BEGIN; LOCK own; LOCK net._http_response, df.vars IN ROW EXCLUSIVE MODE");
    let id = other.int(format!("SELECT net.http_get('{}')", server.url("/")));
    other.wait_for(format!("SELECT status_code FROM net._http_response WHERE id = {id}"), 200);

    sender.execute("COMMIT");
    cluster.connect().execute("SELECT net.grant_usage('sender', with_grant => true)");
    sender.execute("BEGIN; LOCK net._http_response; COMMIT");
}

#[test]
fn a_transaction_that_begins_with_lock_still_takes_its_snapshot_afterwards() {
    let cluster = cluster().start();
    let (db, reader) = (cluster.connect(), add_user(&cluster, "reader"));
    db.execute("CREATE TABLE t (); CREATE VIEW v AS TABLE t; GRANT ALL ON v TO reader");
    db.execute("BEGIN; INSERT INTO t DEFAULT VALUES");
    std::thread::scope(|scope| {
        let count = scope.spawn(move || {
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ");
            reader.execute("LOCK v");
            reader.int("SELECT count(*) FROM v")
        });
        wait_until("the LOCK to wait", || db.int("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1);
        db.execute("COMMIT");
        assert_eq!(count.join().unwrap(), 1);
    });
}
