//! What is past a limit is refused before anything large is made of it.

use outlast_testkit::Session;

use crate::{MB, start};

#[track_caller]
fn assert_refused(db: &Session, call: &str, phrase: &str) {
    let error = db.error(format!("SELECT {call}"));
    assert!(error.code == "54000" && error.message.contains(phrase), "{call}: {error:?}");
}

#[test]
fn inputs_and_signals_past_the_limit_are_refused() {
    let (cluster, db) = start();
    db.execute("SELECT df.define('w', df.wait_for_signal('s'))");
    let id = db.value("SELECT df.submit('w')");
    let limit = "outlast.max_result_size";
    // A few kilobytes of jsonb that print as 50 MB, and a string that is one byte too long.
    let numbers = "('[' || repeat('1e131071,', 400) || '0]')::jsonb".to_owned();
    for json in [numbers, format!("to_jsonb(repeat('x', {}))", 16 * MB - 1)] {
        assert_refused(&db, &format!("df.submit('w', {json})"), limit);
        assert_refused(&db, &format!("df.send('{id}', 's', {json})"), limit);
    }
    db.execute(format!("SELECT df.submit('w', to_jsonb(repeat('x', {})))", 16 * MB - 2));

    // The caller's own copy takes half of the address space, and a second would not fit.
    db.execute("CREATE FUNCTION huge() RETURNS text RETURN repeat(repeat('x', 1000000), 1000)");
    assert_refused(&db, &format!("df.signal('{id}', 's', huge())"), limit);
    assert_refused(&db, "df.start(huge())", "longer than");
    cluster.assert_no_crash();
}

#[test]
fn graphs_whose_parts_would_take_far_more_than_their_text_are_refused() {
    let (cluster, db) = start();
    let nested = "'[' || repeat('[[[[[[[]]]]]]],', 1000000) || '0]'";
    let config =
        format!(r#"'{{"url": "http://x/", "method": "GET", "headers": {{"a": ' || {nested} || '}}}}'"#);
    assert_refused(
        &db,
        &format!("df.start(json_build_object('node_type', 'HTTP', 'query', {config})::text)"),
        "JSON values",
    );
    let parts = "('[' || repeat('[],', 100000) || '0]')::jsonb";
    assert_refused(&db, &format!("df.http_multipart('http://x/', 'POST', {parts})"), "JSON values");
    assert_refused(&db, "df.start('SELECT ' || repeat('$a', 1000001))", "references");
    // Each of these bytes becomes an escape of six, and then of seven.
    assert_refused(&db, &format!("df.fail(repeat(chr(1), {}))", 200 * MB), "maximum size");
    cluster.assert_no_crash();
}

#[test]
fn variables_past_the_limit_are_refused_unread() {
    let (cluster, db) = start();
    db.execute(format!("SELECT df.setvar('v', repeat('x', {}))", 64 * MB + 1));
    assert_refused(&db, "df.start('SELECT {v}')", "variables exceed");
    assert_eq!(db.run("'SELECT 1'")["row_count"], 1);
    cluster.assert_no_crash();
}

#[test]
fn parameters_and_forms_with_too_many_keys_are_refused() {
    let (cluster, db) = start();
    db.execute(
        "CREATE TABLE wide AS SELECT jsonb_object_agg(n, 0) AS keys FROM generate_series(0, 1000000) AS n",
    );
    for name in ["params", "form_body"] {
        let call = format!("net.http_request('POST', 'http://127.0.0.1:1/', {name} => keys) FROM wide");
        assert_refused(&db, &call, "more than 1000000 keys");
    }
    cluster.assert_no_crash();
}
