//! Indexes that an administrator adds to tables which the engine writes below SQL.

use outlast_testkit::Session;
use outlast_tests::workload::{self, Workload};

use crate::{add_user, finish_and_audit, under_load};

/// Each index's table and definition, and a condition that it can answer.
const INDEXES: &[(&str, &str, &str)] = &[
    ("outlast.instance", "USING hash (label)", "label = 'saga'"),
    ("outlast.instance", "USING spgist (label)", "label ^@ 're'"),
    ("outlast.instance", "USING gist (label gist_trgm_ops)", "label LIKE '%each%'"),
    (
        "outlast.instance",
        "USING gin (string_to_array(label, '_'))",
        "string_to_array(label, '_') @> '{each}'",
    ),
    ("outlast.instance", "(shout(label) DESC NULLS LAST) INCLUDE (owner)", "shout(label) = 'CHAIN'"),
    (
        "outlast.instance",
        "(number) WHERE label <> 'saga' AND queue IS NULL",
        "label <> 'saga' AND queue IS NULL",
    ),
    (
        "outlast.instance",
        "(number) WHERE label IN ('call', 'retry') OR depth > 0",
        "label IN ('call', 'retry') OR depth > 0",
    ),
    (
        "outlast.cursor",
        "USING brin (updated_at)",
        "updated_at >= (SELECT max(updated_at) FROM outlast.cursor)",
    ),
    ("outlast.cursor", "USING gist (instance, started_at)", "instance > 0::bigint"),
    ("outlast.cursor", "((records + 1)) WHERE NOT paused", "records + 1 > 0 AND NOT paused"),
    ("outlast.journal", "USING bloom (node)", "node = 1"),
    ("outlast.journal", "(length(record))", "length(record) > 0"),
    (
        "outlast.ending",
        "USING gin (to_tsvector('simple', output))",
        "to_tsvector('simple', output) @@ 'rows'",
    ),
    ("outlast.ending", "USING brin (ended_at)", "ended_at < now()"),
    ("net.http_request_queue", "USING gin (headers)", "headers ? 'Content-Type'"),
    ("net.http_request_queue", "(lower(url))", "lower(url) > ''"),
    ("net._http_response", "USING hash (status_code)", "status_code = 200"),
];

fn prepare(db: &Session) {
    db.execute(
        "CREATE EXTENSION pg_trgm; CREATE EXTENSION btree_gist; CREATE EXTENSION bloom; CREATE EXTENSION amcheck;
         CREATE TABLE nothing ();
         -- A query in an index's function needs a snapshot.
         CREATE FUNCTION shout(word text) RETURNS text IMMUTABLE LANGUAGE plpgsql
             AS $$ BEGIN PERFORM FROM public.nothing; RETURN upper(word); END $$",
    );
}

/// The index must give the rows that a scan of its table does.
#[track_caller]
fn assert_is_complete(db: &Session, index: &str, table: &str, condition: &str) {
    let query = format!("SELECT ctid FROM {table} WHERE {condition} ORDER BY 1");
    db.execute("BEGIN; SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off");
    let scanned = db.lines(&query);
    db.execute("SET LOCAL enable_bitmapscan = on; SET LOCAL enable_seqscan = off");
    // Until the rollback, the planner has no other.
    db.execute(format!(
        "WITH hidden AS (UPDATE pg_index SET indisvalid = false WHERE indrelid = '{table}'::regclass
                         AND indexrelid <> (SELECT oid FROM pg_class WHERE relname = '{index}'))
         SELECT; ALTER TABLE {table} SET (autovacuum_enabled = off)"
    ));
    let plan = db.lines(format!("EXPLAIN {query}")).concat();
    assert!(plan.contains(&format!("on {index} ")), "{plan}");
    assert!(!scanned.is_empty() && db.lines(&query) == scanned, "{index} on {table} for {condition}");
    db.execute("ROLLBACK");
}

#[test]
fn indexes_of_every_kind_get_every_row_also_when_built_under_load() {
    let workload = Workload::new(workload::cluster());
    let db = workload.cluster.connect();
    prepare(&db);
    db.execute(
        "CREATE UNIQUE INDEX ON outlast.instance (number);
         ALTER TABLE outlast.journal ADD UNIQUE (sequence, instance) DEFERRABLE INITIALLY DEFERRED;
         ALTER TABLE outlast.ending ADD EXCLUDE USING gist (instance WITH =)",
    );
    under_load(&workload, |cluster| {
        let db = cluster.connect();
        for (n, (table, definition, _)) in INDEXES.iter().enumerate() {
            db.execute(format!("CREATE INDEX CONCURRENTLY added_{n} ON {table} {definition}"));
        }
        db.execute("REINDEX TABLE CONCURRENTLY outlast.cursor");
    });
    workload.submit();
    finish_and_audit(&workload);

    // Rows for the tables that are empty once work has finished.
    db.start("'SELECT 1' ~> df.sleep(86400)");
    db.wait_for("SELECT waiting_for FROM df.waiting", "sleep");
    let url = workload.server.url("/");
    db.execute(format!(
        "SELECT net.http_request('POST', '{url}', body => '{{}}', not_before => now() + '1 h')"
    ));
    for (n, (table, _, condition)) in INDEXES.iter().enumerate() {
        assert_is_complete(&db, &format!("added_{n}"), table, condition);
    }
    db.execute(
        "SELECT bt_index_check(c.oid, heapallindexed => true) FROM pg_class AS c JOIN pg_am AS am ON am.oid = relam
         WHERE amname = 'btree' AND relnamespace::regnamespace::text IN ('outlast', 'net')",
    );
}

/// From PostgreSQL 16 on, such an update stays on its page and is in no other index.
#[test]
fn a_brin_index_follows_an_update_of_only_its_own_column() {
    let cluster = workload::cluster().start();
    let db = cluster.connect();
    let id = db.start("df.wait_for_signal('one') ~> df.wait_for_signal('two')");
    db.wait_for("SELECT detail FROM df.waiting", "one");
    db.execute("CREATE INDEX summary ON outlast.cursor USING brin (updated_at)");
    db.execute(format!("SELECT df.signal('{id}', 'one')"));
    db.wait_for("SELECT detail FROM df.waiting", "two");
    assert_is_complete(
        &db,
        "summary",
        "outlast.cursor",
        "updated_at >= (SELECT max(updated_at) FROM outlast.cursor)",
    );
}

#[test]
fn an_indexs_function_works_for_a_role_with_no_right_to_it() {
    let cluster = workload::cluster().start();
    let (db, user) = (cluster.connect(), add_user(&cluster, "app"));
    prepare(&db);
    db.execute(
        "CREATE INDEX ON outlast.instance (shout(label)); CREATE INDEX ON outlast.ending (shout(status))",
    );
    assert_eq!(user.run("'SELECT 1 AS n'")["rows"][0]["n"], 1);
}
