//! Data stays data: whatever a step yields, the next gets the same, wherever it is written.

use outlast_testkit::http::{Request, Server};
use outlast_testkit::{Session, literal};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::{role, v};

/// Texts of any characters, rich in what ends, escapes or begins something in SQL, JSON or a URL.
pub fn any_text() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "'", "\\", "\"", "$$", "$q$", "$t", "{t}", "{", "}", "--", "/*", "*/", ";", "&a=1", "%41", "#", "?",
        "/", " ", "+", "\r\n", "\t", "\\u0000", "NULL", "é", "🦀", ",", ")",
    ];
    let piece = prop_oneof![3 => prop::sample::select(PIECES).prop_map(str::to_owned), 1 => "[^\\x00]"];
    prop::collection::vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

pub fn for_any<S: Strategy>(cases: u32, values: S, check: impl Fn(S::Value)) {
    let config = Config { cases, max_shrink_iters: 30, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&values, |value| {
        check(value);
        Ok(())
    });
    outcome.unwrap();
}

fn for_any_text(check: impl Fn(&str)) {
    for_any(40, any_text(), |text| check(&text));
}

/// A step that gives the text as `$t`. It is the variable `{t}` too.
fn source(db: &Session, text: &str) -> &'static str {
    db.client().execute("SELECT df.setvar('t', $1)", &[&text]).unwrap();
    "$$SELECT df.getvar('t')$$ |=> 't'"
}

pub fn decode(encoded: &str) -> String {
    assert!(!encoded.contains(['&', '+', '=', '/']), "{encoded}");
    percent_encoding::percent_decode_str(encoded).decode_utf8().unwrap().into_owned()
}

pub fn last(server: &Server) -> Request {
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
