//! Rendered SQL, judged by a real PostgreSQL.

use outlast_engine::{ColumnKind, check, template};
use outlast_testkit::{Cluster, Installation, Session};
use proptest::test_runner::TestRunner;

use crate::{Names, awkward_text, cell, rows, seeded, with};

fn plain_server() -> Cluster {
    Cluster::builder().installation(Installation::chosen().unwrap()).without_preload().start()
}

#[track_caller]
fn evaluate(db: &Session, text: &str, names: &Names) -> String {
    db.lines(template::sql(text, names, true).unwrap()).join("\n")
}

/// Expressions, and their values with `@` for the substituted text.
const EXPRESSIONS: &[(&str, &str)] = &[
    ("$v", "@"),
    ("text$v", "@"),
    ("'<$v>'", "<@>"),
    ("'it''s {w}$v$v'", "it's @@@"),
    ("text'$v'", "@"),
    ("(N'<$v>')::text", "<@>"),
    (r"E'\'$v\\'", r"'@\"),
    (r"E'\x4$v\1$v'", "\x04@\x01@"),
    (r"E'\ud83d\ude00\303\251$v'", "😀é@"),
    ("E'a' -- it's $v\n  '\\'$v'\n'x'", "a'@x"),
    (r"U&'\0041\+000042\\$v'", r"AB\@"),
    ("U&'!0041!!$v' /* c */ UESCAPE '!'", "A!@"),
    ("$$<$v>$$", "<@>"),
    ("$q$ $v $q$", " @ "),
    ("$q${w}$q$", "@"),
    ("$q$.$q{w}$q$", ".$q@"),
    ("$q$.${w}$ $q$", ".$@$ "),
    ("$q$.{w}q$ $q$", ".@q$ "),
    ("/* ' /* $v */ \" */ $v -- ' $v\n", "@"),
    ("(SELECT $v AS \"it's \"\" $$\")", "@"),
];

/// The expression as a statement, and within bodies quoted in each way. Each sets `test.out`.
fn statements(expression: &str) -> Vec<String> {
    let call = format!("set_config('test.out', {expression}, false)");
    let block = format!("BEGIN PERFORM {call}; END");
    let escaped = |code: &str| format!("E'{}'", code.replace('\\', r"\\").replace('\'', r"\'"));
    let mut statements = vec![
        format!("SELECT {call}"),
        format!("DO $q0$ {block} $q0$"),
        format!("do language plpgsql {}", escaped(&block)),
        format!("DO $q1$ BEGIN DO {}; END $q1$ LANGUAGE plpgsql", escaped(&block)),
        format!(
            "CREATE OR REPLACE FUNCTION f(language text) RETURNS text AS $q0$ SELECT {call} $q0$ LANGUAGE sql; SELECT f('')"
        ),
    ];
    statements.extend((!block.contains('\\')).then(|| format!("DO '{}'", block.replace('\'', "''"))));
    statements
}

#[test]
fn any_text_comes_back_unchanged_from_every_sql_context() {
    let cluster = plain_server();
    let db = cluster.connect();
    db.execute("SET escape_string_warning = off; SET synchronous_commit = off");
    for standard in [true, false] {
        db.execute(format!("SET standard_conforming_strings = {standard}"));
        // The server takes U&'' only with standard strings.
        let mut expressions: Vec<_> =
            EXPRESSIONS.iter().filter(|(text, _)| standard || !text.starts_with("U&")).collect();
        expressions.push(if standard { &(r"'\' || '\$v'", r"\\@") } else { &(r"'\'$v\\'", r"'@\") });
        let outcome = TestRunner::new(seeded(30)).run(&awkward_text(), |value| {
            let names = with(value.as_str()).var("w", &value);
            for (expression, expected) in &expressions {
                for statement in statements(expression) {
                    let rendered = template::sql(&statement, &names, standard).unwrap();
                    let got = db.value(format!("SET test.out = 'unset'; {rendered}\n; SHOW test.out"));
                    assert_eq!(got, expected.replace('@', &value), "{statement}\n{rendered}");
                }
            }
            let select =
                template::sql(r#"SELECT row_to_json(t) FROM (SELECT 1 AS "<$v>") t"#, &names, standard);
            assert_eq!(db.json(select.unwrap()), serde_json::json!({format!("<{value}>"): 1}));
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn every_type_comes_back_unchanged_alone_and_in_a_table() {
    use ColumnKind::{Bool, Date, Float, Int, Json, Numeric, Other, Text, Timestamp, Timestamptz};
    let cluster = plain_server();
    let db = cluster.connect();
    db.execute("SET TimeZone = UTC; CREATE TYPE pair AS (a int, b text); CREATE DOMAIN positive AS int CHECK (VALUE > 0)");
    let cases: &[(&str, ColumnKind, &[&str])] = &[
        ("bool", Bool, &["t", "f"]),
        ("int8", Int, &["-9223372036854775808", "9223372036854775807", "0"]),
        (
            "float8",
            Float,
            &["-0", "NaN", "Infinity", "-Infinity", "5e-324", "-1.7976931348623157e+308", "0.1"],
        ),
        ("float4", Float, &["3.4028235e+38", "0.1"]),
        ("numeric", Numeric, &["1.50", "-0.000000000000000000000000000001", "NaN"]),
        ("text", Text, &["", "NULL", r"a\'b"]),
        ("bpchar", Other, &["ab  "]),
        ("timestamptz", Timestamptz, &["2031-04-05 06:07:08.12+00", "infinity", "0044-03-15 12:00:00+00 BC"]),
        ("timestamp", Timestamp, &["2031-04-05 06:07:08.1234", "12345-01-01 00:00:00"]),
        ("date", Date, &["2031-04-05"]),
        ("jsonb", Json, &[r#"{"a": [0.12345678901234567890123, "it's \\"]}"#]),
        ("bytea", Other, &[r"\x00ff"]),
        ("text[]", Other, &[r#"{"a b",NULL,"\""}"#]),
        ("int4range", Other, &["[1,5)"]),
        ("interval", Other, &["-1 days +02:00:00"]),
        ("pair", Other, &[r#"(1,"a ""b""")"#]),
        ("positive", Int, &["7"]),
    ];
    for (sql_type, kind, texts) in cases {
        for text in *texts {
            let names = Names::default().value("v", cell(sql_type, *kind, text));
            let same = format!("SELECT $v::{sql_type}, c, pg_typeof(c) = '{sql_type}'::regtype FROM $v.*");
            assert_eq!(evaluate(&db, &same, &names), format!("{text}|{text}|t"));
        }
    }

    let columns = [("a", "numeric", Numeric), ("a", "date", Date), ("x\"y", "pg_catalog.record", Other)];
    let table = |cells| Names::default().value("t", rows(&columns, cells));
    let full = table(&[&[None, None, None], &[Some("1.0"), Some("2031-01-01"), Some("(1,2)")]]);
    assert_eq!(
        evaluate(&db, r#"SELECT a_1, a + 1, "x""y" FROM $t.*"#, &full),
        "NULL|NULL|NULL\n1.0|2031-01-02|(1,2)"
    );
    assert_eq!(evaluate(&db, "SELECT count(*), pg_typeof(max(t.a)) FROM $t.*", &table(&[])), "0|date");
    assert_eq!(
        evaluate(&db, "SELECT count(*) FROM $t.*", &Names::default().value("t", rows(&[], &[&[], &[]]))),
        "2"
    );
    let branch =
        with(serde_json::json!([{"rows": [{"n": 1, "j": [1]}, {"n": 2, "j": "x"}], "row_count": 2}]));
    assert_eq!(evaluate(&db, "SELECT n + 1, j FROM $v.0.*", &branch), "2|[1]\n3|\"x\"");
}

#[test]
fn numbers_and_stand_ins_are_accepted_wherever_a_value_is() {
    let cluster = plain_server();
    let db = cluster.connect();
    let names = with(-3)
        .json("n", 2)
        .json("s", "1 day")
        .var("w", "-3")
        .value("t", cell("int4", ColumnKind::Int, "1"));
    assert_eq!(evaluate(&db, "SELECT 10-$v, $v::text, $v^2, 1!=$v, 10-{w}, 6&$n", &names), "13|-3|9|t|13|2");
    for statement in [
        "CREATE SEQUENCE s INCREMENT BY $v",
        "CREATE TABLE part_$n (a varchar($n))",
        "SELECT interval $s, $t.c::int FROM $t.* WHERE $later? IS NULL LIMIT $n",
    ] {
        evaluate(&db, statement, &names);
        // The server parses all of a script before it runs any, so only bad syntax comes first.
        let script = format!("SELECT 1/0; {}", check::placeholder_sql(statement).unwrap());
        assert_eq!(db.error(script).code, "22012");
    }
    db.execute("TABLE part_2");
    assert_eq!(
        db.error(format!("SELECT 1/0; {}", check::placeholder_sql("SELEC $v").unwrap())).code,
        "42601"
    );
}
