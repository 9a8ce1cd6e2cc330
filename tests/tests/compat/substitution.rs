//! References are replaced in one pass that knows where it is.

use serde_json::json;

use crate::{SHARED, assert_fails, role, v};

#[test]
fn a_result_inside_a_literal_is_content_and_not_code() {
    let db = role("in_literal");
    assert_eq!(v(&db, "$$SELECT '||version()||'$$ |=> 'u' ~> $$SELECT 'Hi $u' AS v$$"), "Hi ||version()||");
}

#[test]
fn labels_and_variables_are_escaped_and_never_scanned_again() {
    let db = role("rescans");
    db.execute("SELECT df.setvar('a', '{b} $n'), df.setvar('b', 'no')");
    assert_eq!(v(&db, "$$SELECT '{sys_label}' AS v$$, 'O''Neil'"), "O'Neil");
    assert_eq!(v(&db, "'SELECT 1' |=> 'n' ~> $$SELECT '{a}' AS v$$"), "{b} $n");
    assert_eq!(v(&db, "$$SELECT '{a}'$$ |=> 'n' ~> $$SELECT $n || '{b}' AS v$$"), "{b} $nno");
}

#[test]
fn a_negative_number_does_not_begin_a_comment() {
    assert_eq!(v(&role("negative"), "'SELECT -3' |=> 'n' ~> 'SELECT 10-$n AS v'"), 13);
}

#[test]
fn text_that_only_looks_like_a_reference_is_left_alone() {
    let db = role("innocent");
    db.execute("SELECT df.setvar('red', 'no')");
    assert_eq!(v(&db, "'SELECT 1' |=> 'q' ~> 'SELECT $q$hi$q$ AS v'"), "hi");
    assert_eq!(v(&db, "$$SELECT ('{red}'::text[])[1] AS v$$"), "red");
    assert_eq!(v(&db, "$$SELECT 'US$price? {blue} $1' AS v$$"), "US$price? {blue} $1");
    assert_eq!(v(&db, "'SELECT NULL' |=> 'n' ~> 'SELECT 1 AS v /* $n */ -- $n.x'"), 1);
}

#[test]
fn all_rows_keep_their_columns_and_types_even_when_there_are_none() {
    let db = role("all_rows");
    let rows = |filter| format!("$$SELECT 1.50 AS id, date '2031-04-05' AS d WHERE {filter}$$ |=> 'r'");
    let types = "'SELECT concat(count(id), pg_typeof(sum(id)), pg_typeof(max(r.d))) AS v FROM $r.*'";
    assert_eq!(v(&db, format!("{} ~> {types}", rows("false"))), "0numericdate");
    assert_eq!(v(&db, format!("{} ~> {types}", rows("true"))), "1numericdate");
}

#[test]
fn a_break_gives_the_value_that_it_refers_to() {
    let db = role("break_values");
    assert_eq!(db.run("df.loop('SELECT 7 AS total' |=> 'r' ~> df.break('$r.total'))"), json!(7));
    assert_eq!(db.run("@> df.break('done')"), json!("done"));
    assert_eq!(db.run(r#"@> df.break('{"a": [1]}')"#), json!({"a": [1]}));
    assert_eq!(db.run("@> df.break()"), json!(null));
}

#[test]
fn a_missing_value_fails_the_step_unless_it_is_optional() {
    let db = role("missing");
    let named = r#"'SELECT 1 AS a WHERE false' |=> 'none' ~> ($$SELECT NULL AS a, '{"k": [5]}'::jsonb AS j$$ |=> 'r')"#;
    assert_eq!(
        v(
            &db,
            format!("{named} ~> 'SELECT num_nulls($none?, $none.a?, $r?, $r.b?, $r.j.k.1?) + $r.j.k.0 AS v'")
        ),
        10
    );
    for (reference, sqlstate, phrase) in [
        ("$none", "P0002", "has no rows"),
        ("$r.a", "22004", "is NULL"),
        ("$r.b", "42703", "has no field"),
        ("$R", "42601", "syntax error"),
    ] {
        assert_fails(&db, format!("{named} ~> 'SELECT {reference}'"), sqlstate, phrase);
    }
}

#[test]
fn a_result_without_rows_is_its_json_text() {
    let db = role("whole_values");
    let join = "('SELECT 1 AS a' & 'SELECT 2 AS a') |=> 'j'";
    assert_eq!(v(&db, format!("{join} ~> $$SELECT $j::jsonb #>> '{{1,rows,0,a}}' AS v$$")), "2");
}

#[test]
fn variables_are_per_role_transactional_and_fixed_at_the_start() {
    let db = role("variables");
    db.execute("CREATE TABLE t AS SELECT 'here' AS v");
    assert_eq!(
        db.lines("SELECT df.setvar('tbl', 't'), df.setvar('sys_label', 'no'), df.setvar('a b', '')"),
        ["OK|OK|OK"]
    );
    db.execute("BEGIN; SELECT df.clearvars(); ROLLBACK");
    let id = db.start(
        "df.wait_for_signal('go') ~> $$SELECT v || '<{sys_label}>{sys_instance_id}' AS v FROM {tbl}$$",
    );
    db.execute("SELECT df.unsetvar('tbl')");
    assert_eq!(db.lines("SELECT df.getvar('tbl'), df.getvar('sys_label')"), ["NULL|no"]);
    db.execute(format!("SELECT df.signal('{id}', 'go')"));
    assert_eq!(db.result(&id)["rows"][0]["v"], format!("here<>{id}"));

    // A superuser sees the rows, but they are not its variables.
    let admin = SHARED.connect();
    assert_eq!(admin.lines("SELECT df.clearvars(), df.getvar('sys_label')"), ["OK|NULL"]);
    assert_eq!(admin.int("SELECT count(*) FROM df.vars WHERE owner = 'variables'::regrole"), 2);
}

#[test]
fn a_body_in_another_language_takes_no_values() {
    let db = role("languages");
    let body = |text| format!("'SELECT 1' |=> 'n' ~> 'DO LANGUAGE plperl $$ print {text} $$'");
    assert_fails(&db, body("$n"), "0A000", "a language other than SQL or PL/pgSQL");
    // It reaches the server, which lacks the language.
    assert_fails(&db, body("$other"), "42704", "plperl");
}
