//! Data stays data: whatever a step yields, the next gets the same, wherever it is written.

use outlast_testkit::http::{Request, Server};
use outlast_testkit::{Session, literal};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::{role, v};

/// Checks texts of any characters, rich in what ends, escapes or begins something in SQL, JSON or a URL.
fn for_any_text(check: impl Fn(&str)) {
    const PIECES: &[&str] = &[
        "'", "\\", "\"", "$$", "$q$", "$t", "{t}", "{", "}", "--", "/*", "*/", ";", "&a=1", "%41", "#", "?",
        "/", " ", "+", "\r\n", "\t", "\\u0000", "NULL", "é", "🦀",
    ];
    let piece = prop_oneof![3 => prop::sample::select(PIECES).prop_map(str::to_owned), 1 => "[^\\x00]"];
    let config = Config { cases: 40, max_shrink_iters: 30, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&prop::collection::vec(piece, 0..10), |pieces| {
        check(&pieces.concat());
        Ok(())
    });
    outcome.unwrap();
}

/// A step that gives the text as `$t`. It is the variable `{t}` too.
fn source(db: &Session, text: &str) -> &'static str {
    db.client().execute("SELECT df.setvar('t', $1)", &[&text]).unwrap();
    "$$SELECT df.getvar('t')$$ |=> 't'"
}

fn decode(encoded: &str) -> String {
    assert!(!encoded.contains(['&', '+', '=', '/']), "{encoded}");
    percent_encoding::percent_decode_str(encoded).decode_utf8().unwrap().into_owned()
}

fn last(server: &Server) -> Request {
    server.requests().pop().unwrap()
}

#[test]
fn any_text_survives_each_sql_context_under_either_string_syntax() {
    let reader = literal(
        "CREATE TEMP TABLE seen (f text, g text); DO $$ BEGIN INSERT INTO seen VALUES ($t, '{t}'); END $$;
         SELECT $t AS a, '$t' AS b, E'\\t{t}' AS c, $q$ $t $q$ AS d, '{sys_label}' AS e, * FROM seen",
    );
    for conforming in ["on", "off"] {
        let db = role(&format!("strings_{conforming}"));
        db.execute(format!("ALTER ROLE CURRENT_USER SET standard_conforming_strings = {conforming}"));
        for_any_text(|t| {
            assert_eq!(
                db.run(format!("{} ~> {reader}, df.getvar('t')", source(&db, t)))["rows"][0],
                json!({"a": t, "b": t, "c": format!("\t{t}"), "d": format!(" {t} "), "e": t, "f": t, "g": t})
            );
        });
    }
}

#[test]
fn any_text_survives_a_url_a_json_body_a_form_and_a_header() {
    let (db, server) = (role("any_request"), Server::ok());
    let url = server.url("/x$t/?q=$t");
    for_any_text(|text| {
        db.run(format!(
            r#"{} ~> df.http('{url}', body => '{{"a":"{{t}}","b":"<$t>","c":$t}}')"#,
            source(&db, text)
        ));
        let sent = last(&server);
        assert_eq!(sent.json(), json!({"a": text, "b": format!("<{text}>"), "c": text}));
        assert_eq!(
            [decode(&sent.path()[2..sent.path().len() - 1]), decode(&sent.query()[2..])],
            [text, text]
        );

        let line = text.replace(|c: char| c.is_ascii_control(), "");
        let headers = json!({"X-T": "<$t>", "Content-Type": "application/x-www-form-urlencoded"});
        db.run(format!("{} ~> df.http('{url}', 'PUT', 'f=$t', '{headers}')", source(&db, &line)));
        let sent = last(&server);
        assert_eq!(
            (decode(&sent.text()[2..]), sent.header("x-t")),
            (line.clone(), Some(&*format!("<{line}>")))
        );
    });
}

const VALUES: &[&str] = &[
    r#"ARRAY['a"b', NULL, 'c\']"#,
    "'[2:3][0:0]={{1},{-2}}'::int[]",
    "numrange(1.5, 2)",
    "tstzrange('2031-04-05 06:07+02', NULL)",
    "int4multirange(int4range(1, 2), int4range(5, 9))",
    r"'\x00ff275c'::bytea",
    "'it''s'::mood",
    "(-4)::small",
    "ROW('x,\"y', '{1}')::pair",
    "1.50",
    "-123456789012345678901234567890.000000000000000000001",
    "'NaN'::numeric",
    "'-Infinity'::numeric",
    "'NaN'::float8",
    "'-0'::float8",
    "0.1::float8 + 0.2",
    "0.1::float4",
    "'-9223372036854775808'::int8",
    "'2031-04-05 06:07:08.9+02'::timestamptz",
    "'0044-03-15 BC'::timestamp",
    "'2031-04-05'::date",
    "'06:07:08+05:30'::timetz",
    "'-1 day 2 hours'::interval",
    "'-1 day -2 hours'::interval",
    "'[0.12345678901234567890123]'::jsonb",
    "'{\"a\": {\"b\": \"it''s\"}}'::jsonb",
    "'a'::char(3)",
    "B'101'",
    "'10.1.0.0/16'::cidr",
    "point(1.5, -2)",
    "'-1.5'::money",
    "gen_random_uuid()",
    "true",
];

/// A table `t` of one row with a column for each of [`VALUES`], under settings that print them ambiguously.
fn every_type(name: &str) -> Session {
    let db = role(name);
    let columns: Vec<_> = VALUES.iter().enumerate().map(|(at, value)| format!("{value} AS c{at}")).collect();
    db.execute(format!(
        "CREATE TYPE mood AS ENUM ('it''s'); CREATE DOMAIN small AS int; CREATE TYPE pair AS (a text, b int[]);
         CREATE TABLE t AS SELECT {}; CREATE TABLE copy (LIKE t)",
        columns.join(", ")
    ));
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
        "TimeZone = 'Asia/Kolkata'",
    ] {
        db.execute(format!("ALTER ROLE CURRENT_USER SET {setting}"));
    }
    db
}

/// The template once for each column, with `@` for the reference.
fn each_column(template: &str, separator: &str) -> String {
    (0..VALUES.len())
        .map(|at| template.replace('@', &format!("$r.c{at}")))
        .collect::<Vec<_>>()
        .join(separator)
}

#[test]
fn every_type_survives_each_sql_context() {
    let db = every_type("types_in_sql");
    let insert = |template| format!("INSERT INTO copy VALUES ({})", each_column(template, ", "));
    for statement in [
        insert("@"),
        insert("'@'"),
        insert("E'@'"),
        insert("$q$@$q$"),
        format!("DO $$ BEGIN {}; END $$", insert("@")),
        "INSERT INTO copy SELECT * FROM $r.*".to_owned(),
    ] {
        db.run(format!("'TABLE t' |=> 'r' ~> 'TRUNCATE copy' ~> {}", literal(&statement)));
        assert_eq!(db.rows("TABLE copy"), db.rows("TABLE t"), "{statement}");
    }
}

#[test]
fn every_type_survives_a_url_a_json_body_and_a_header() {
    let (db, server) = (every_type("types_in_http"), Server::ok());
    let (url, body) = (server.url(&format!("/?{}", each_column("@", "&"))), each_column("\"@\"", ","));
    db.run(format!(
        r#"'TABLE t' |=> 'r' ~> df.http('{url}', 'POST', '[{body}]', '{{"X-All": "{}"}}')"#,
        each_column("@", "|")
    ));
    let sent = last(&server);
    for texts in [
        sent.query().split('&').map(decode).collect::<Vec<_>>(),
        serde_json::from_value(sent.json()).unwrap(),
        sent.header("x-all").unwrap().split('|').map(str::to_owned).collect(),
    ] {
        let values = texts.iter().map(literal).collect::<Vec<_>>().join(", ");
        assert_eq!(db.rows(format!("INSERT INTO copy VALUES ({values}) RETURNING *")), db.rows("TABLE t"));
    }
}

#[test]
fn json_passes_between_steps_unchanged() {
    let db = role("json_cells");
    for (value, sql_type) in [
        (r#"{"b": 1,  "a": 1e2, "b": 3}"#, "json"),
        (r#"{"rows": [{"a": 1}], "row_count": 1}"#, "jsonb"),
        (r#"{"$serde_json::private::Number": "1"}"#, "jsonb"),
        (r#""a string""#, "jsonb"),
        ("null", "jsonb"),
        ("1.0", "jsonb"),
    ] {
        let step = format!("$q$SELECT '{value}'::{sql_type} AS j$q$ |=> 'r'");
        assert_eq!(v(&db, format!("{step} ~> 'SELECT j::text AS v FROM $r.*'")), value);
        if value.starts_with('{') {
            assert_eq!(
                v(
                    &db,
                    format!(
                        "{step} ~> 'SELECT $r.j::jsonb = j::jsonb AND $r::jsonb = j::jsonb AS v FROM $r.*'"
                    )
                ),
                true,
                "{value}"
            );
        }
    }
}

#[test]
fn results_keep_pg_durables_json_forms() {
    let db = role("forms");
    let id = db.start(
        "$$SELECT true AS a, 2::int2 AS b, 0.5::float8 AS c, 'NaN'::float8 AS d, 1.50 AS e, 'x'::name AS f,
             '2031-04-05 08:07:08+02'::timestamptz AS g, '2031-04-05 06:07:08.5'::timestamp AS h, '2031-04-05'::date AS i,
             '[1]'::json AS j, pg_sleep(0) AS k, NULL AS l$$",
    );
    let row = json!({"a": true, "b": 2, "c": 0.5, "d": null, "e": "1.50", "f": "x", "g": "2031-04-05T06:07:08+00:00",
        "h": "2031-04-05T06:07:08.500", "i": "2031-04-05", "j": [1], "k": null, "l": null});
    assert_eq!(db.result(&id), json!({"rows": [row], "row_count": 1}));
    assert_eq!(db.value(format!("SELECT r = r::jsonb::text FROM df.result('{id}') AS r")), "t");
    assert_eq!(
        db.run("'CREATE TABLE t (n int)' ~> 'INSERT INTO t VALUES (1)'"),
        json!({"rows": [], "row_count": 0})
    );
}

#[test]
fn a_result_loses_no_array_no_column_and_no_digit() {
    let db = role("lossless");
    db.execute("CREATE TABLE t (tags text[])");
    assert_eq!(v(&db, "$$INSERT INTO t VALUES ('{a,b}') RETURNING tags AS v$$"), "{a,b}");
    assert_eq!(db.run("'SELECT 1, 2'")["rows"], json!([{"?column?_1": 1, "?column?": 2}]));
    let id = db.start("$$SELECT '[0.12345678901234567890123]'::jsonb$$");
    db.result(&id);
    assert!(db.value(format!("SELECT df.result('{id}')")).contains("0.12345678901234567890123"));
}

#[test]
fn json_that_jsonb_cannot_hold_breaks_no_view() {
    let db = role("odd_json");
    for json in [r#"["\u0000"]"#, r#"["\ud800"]"#, "[1e1000000]", "[1e-1000000]"] {
        let id = db.start(format!("$$SELECT '{json}'::json$$ & df.wait_for_signal('s')"));
        db.execute(format!("SELECT df.signal('{id}', 's', '{json}')"));
        assert_eq!(db.result(&id)[0]["row_count"], 1);
        for view in
            ["df.runs", "df.nodes", &format!("df.history('{id}')"), &format!("df.instance_nodes('{id}')")]
        {
            assert!(!db.rows(format!("SELECT * FROM {view}")).is_empty());
        }
    }
}

#[test]
fn keys_that_the_json_library_reserves_are_not_interpreted() {
    let db = role("reserved_keys");
    let column = r#"'SELECT 1 AS "$serde_json::private::Number"'"#;
    assert_eq!(
        v(
            &db,
            format!(
                "({column} & 'SELECT 2' |=> 'j') ~> df.sleep_for('1 ms') ~> 'SELECT $j.0.row_count AS v'"
            )
        ),
        1
    );
    let text = r#"{"\u0024serde_json::private::RawValue": "{\"a\": 1}"}"#;
    let id = db.start("df.wait_for_signal('s')");
    assert_eq!(db.error(format!("SELECT df.send('{id}', 's', '{text}')")).code, "22023");
    db.execute(format!("SELECT df.signal('{id}', 's', '{text}')"));
    assert_eq!(db.result(&id)["data"], text);
}
