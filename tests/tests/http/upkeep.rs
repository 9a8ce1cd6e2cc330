//! Expiry, and what admins hang on the tables.

use crate::{DISPATCHER, builder, drain, fetch, get, response, server, start, start_with};

const IDS: &str = "SELECT id FROM net._http_response ORDER BY id";

#[test]
fn responses_expire_while_idle_and_the_tables_statistics_move() {
    let (cluster, db) =
        start_with(builder().set("pg_net.database_name", "other").set("pg_net.username", "nobody"));
    let (server, _) = server();
    fetch(&db, &server.url("/"), "id");
    db.execute(format!("SELECT pg_terminate_backend(pid) {DISPATCHER}"));
    cluster.reload_with("pg_net.ttl", "2 seconds");
    db.wait_for(IDS, "");
    get(&db, &server.url("/"));
    let statistics = "SELECT n_tup_ins, n_tup_del FROM pg_stat_user_tables WHERE relname IN ('_http_response', 'http_request_queue')";
    db.wait_for(statistics, "2|2\n2|2");
}

#[test]
fn a_trigger_sees_each_response_and_its_failure_holds_up_nothing() {
    let (cluster, db) = start();
    let (server, gate) = server();
    db.execute(
        "CREATE TABLE seen (id bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
             IF NEW.id IN (2, 4) THEN RAISE 'trigger says no'; END IF;
             INSERT INTO public.seen VALUES (NEW.id);
             RETURN NEW;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON net._http_response INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    );
    db.execute(format!(
        "SELECT net.http_get('{}', timeout_milliseconds => 120000) FROM generate_series(1, 5)",
        server.url("/held")
    ));
    server.wait_for(5);
    gate.open();
    drain(&db);
    assert_eq!(db.lines(IDS), ["1", "2", "3", "4", "5"]);
    assert_eq!(db.lines("SELECT id FROM seen ORDER BY id"), ["1", "3", "5"]);
    assert_eq!((server.request_count(), cluster.log_lines(&["trigger says no"]).len()), (5, 1));
}

#[test]
fn a_foreign_key_keeps_only_the_rows_that_it_refers_to() {
    let (cluster, db) = start();
    let (server, gate) = server();
    db.execute(
        "CREATE UNIQUE INDEX ON net._http_response (id);
         CREATE TABLE keep (response bigint REFERENCES net._http_response (id), request bigint REFERENCES net.http_request_queue)",
    );
    let ids = [0; 3].map(|_| get(&db, &server.url("/held")));
    db.execute("INSERT INTO keep (request) VALUES (1)");
    gate.open();
    assert_eq!(ids.map(|id| response(&db, id, "content")), ["held"; 3]);
    db.execute("INSERT INTO keep (response) VALUES (2)");
    cluster.reload_with("pg_net.ttl", "200 ms");
    db.wait_for(IDS, "2");
    cluster.restart();
    let db = cluster.connect();
    get(&db, &server.url("/"));
    db.wait_for("SELECT id FROM net.http_request_queue", "1");
    db.wait_for(IDS, "2");
    assert_eq!((server.request_count(), cluster.log_lines(&["keep_response_fkey"]).len()), (4, 1));
    db.execute("DELETE FROM keep");
    db.wait_for(IDS, "");
}
