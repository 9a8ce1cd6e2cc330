//! A value of any type is the same after it has passed through any place in a later step.

use outlast_testkit::http::Server;
use outlast_testkit::{Session, literal};
use proptest::prelude::*;

use crate::data::{any_text, decode, for_any, last};
use crate::role;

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

/// Expressions of common types, made from arbitrary text, digits and bits.
fn any_values() -> impl Strategy<Value = Vec<String>> {
    let parts = (
        any_text(),
        any_text(),
        "-?[0-9]{1,40}\\.[0-9]{0,40}",
        prop::num::f64::ANY,
        any::<i64>(),
        any::<i32>(),
    );
    parts.prop_map(|(a, b, digits, float, long, int)| {
        // A header can't hold control characters.
        let [a, b] = [a, b].map(|text| literal(text.replace(|c: char| c.is_ascii_control(), "")));
        let span = format!("interval '1 s' * {int} / 7");
        vec![
            format!("ARRAY[[{a}, NULL], [{b}, '']]"),
            format!("ROW({a}, ARRAY[{int}, NULL]::int[])::pair"),
            format!("ARRAY[ROW({b}, NULL)::pair]"),
            format!("convert_to({a}, 'UTF8') || int8send('{long}')"),
            format!("jsonb_build_object({a}, ARRAY[{b}], 'n', {digits})"),
            format!("{digits}::numeric"),
            format!("numrange(least({digits}, {int}), greatest({digits}, {int}), '(]')"),
            format!("'{float:e}'::float8"),
            format!("'{long}'::int8"),
            format!("({int})::small"),
            format!("timestamptz 'epoch' + {span}"),
            format!("{span} - interval '1 month'"),
        ]
    })
}

/// A role whose settings print values ambiguously.
fn role_with_types(name: &str) -> Session {
    let db = role(name);
    db.execute("CREATE TYPE mood AS ENUM ('it''s'); CREATE DOMAIN small AS int; CREATE TYPE pair AS (a text, b int[])");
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

/// Checks the fixed values and then arbitrary ones. Each time, `t` has them as one row, and `copy` is empty.
fn for_each_row(db: &Session, check: impl Fn(usize)) {
    let check = |values: Vec<String>| {
        let columns: Vec<_> =
            values.iter().enumerate().map(|(at, value)| format!("{value} AS c{at}")).collect();
        db.execute(format!(
            "DROP TABLE IF EXISTS t, copy; CREATE TABLE t AS SELECT {}; CREATE TABLE copy (LIKE t)",
            columns.join(", ")
        ));
        check(values.len());
    };
    check(VALUES.iter().map(ToString::to_string).collect());
    for_any(20, any_values(), check);
}

/// The template once for each column, with `@` for the reference.
fn each_column(width: usize, template: &str, separator: &str) -> String {
    (0..width).map(|at| template.replace('@', &format!("$r.c{at}"))).collect::<Vec<_>>().join(separator)
}

#[test]
fn every_type_survives_each_sql_context() {
    let db = role_with_types("types_in_sql");
    for_each_row(&db, |width| {
        let insert = |template| format!("INSERT INTO copy VALUES ({})", each_column(width, template, ", "));
        let statements = [
            insert("@"),
            insert("'@'"),
            insert("E'@'"),
            insert("$q$@$q$"),
            format!("DO $$ BEGIN {}; END $$", insert("@")),
            "INSERT INTO copy SELECT * FROM $r.*".to_owned(),
        ];
        db.run(format!("'TABLE t' |=> 'r' ~> {}", statements.map(literal).join(" ~> ")));
        assert_eq!(db.rows("TABLE copy"), vec![db.rows("TABLE t").remove(0); 6]);
    });
}

#[test]
fn every_type_survives_a_url_a_json_body_and_a_header() {
    let (db, server) = (role_with_types("types_in_http"), Server::ok());
    for_each_row(&db, |width| {
        let (query, body) = (each_column(width, "@", "&"), each_column(width, "\"@\"", ","));
        let headers: serde_json::Value =
            (0..width).map(|at| (format!("x-{at}"), format!("<$r.c{at}>"))).collect();
        db.run(format!(
            "'TABLE t' |=> 'r' ~> df.http('{}?{query}', 'POST', '[{body}]', '{headers}')",
            server.url("/")
        ));
        let sent = last(&server);
        let header =
            |at| sent.header(&format!("x-{at}")).map(|text| text[1..text.len() - 1].to_owned()).unwrap();
        for texts in [
            sent.query().split('&').map(decode).collect::<Vec<_>>(),
            serde_json::from_value(sent.json()).unwrap(),
            (0..width).map(header).collect(),
        ] {
            let values = texts.iter().map(literal).collect::<Vec<_>>().join(", ");
            assert_eq!(
                db.rows(format!("INSERT INTO copy VALUES ({values}) RETURNING *")),
                db.rows("TABLE t")
            );
        }
    });
}
