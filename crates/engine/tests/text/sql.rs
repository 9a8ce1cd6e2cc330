use outlast_engine::template::{self, MAX_EXPANDED_ROWS, MAX_RENDERED_BYTES};
use outlast_engine::{ColumnKind, Failure, Value, http_value};
use serde_json::json;

use crate::{Names, assert_fails, cell, rows, tree, with};

fn render(text: &str, names: &Names) -> Result<String, Failure> {
    template::sql(text, names, true)
}

#[track_caller]
fn assert_renders(names: &Names, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(render(text, names).as_deref(), Ok(*expected));
    }
}

#[test]
fn a_result_is_a_literal_in_code_and_content_in_quotes() {
    assert_renders(
        &with("'||version()||'")
            .var("sys_label", "O'Neil")
            .var("table", "app.t")
            .json("n", 5)
            .json("b", true),
        &[
            ("SELECT $v, $n, $b", "SELECT '''||version()||''', 5, true"),
            ("SELECT 'Hi $v'", "SELECT 'Hi ''||version()||'''"),
            ("SELECT '{sys_label}' FROM {table}", "SELECT 'O''Neil' FROM app.t"),
            ("SELECT E$v, U&$v", "SELECT E '''||version()||''', U& '''||version()||'''"),
            ("SELECT '$n$b', X'$n', $n?AND$b", "SELECT '5true', X'5', 5 AND true"),
            (r#"SELECT U&"\0041$n""#, r#"SELECT "A5""#),
            ("DO $$ BEGIN PERFORM $n; END $$", "DO $$ BEGIN PERFORM 5; END $$"),
        ],
    );
}

#[test]
fn inserted_text_is_never_scanned_again() {
    let names = with("$n {b}").json("n", 1).var("a", "$n {b}").var("b", "x");
    assert_renders(&names, &[("$v, '$v {a}', {a}", "'$n {b}', '$n {b} $n {b}', $n {b}")]);
    assert_renders(&names, &[("DO $$ $v $$", "DO $$ '$n {b}' $$")]);
}

#[test]
fn innocent_text_is_left_alone() {
    let names = with(1).json("q", "x").var("red", "no");
    for text in [
        "SELECT $q$hi$q$, $1, $vv, $V, $unknown.a, '{blue}', '{red,x}'",
        "SELECT $$ SELECT $q$hi$q$ $$ -- $v {red}",
        "SELECT /* /* $v */ $v */ 'US$price?', E'\\x24v'",
        "SELECT '{red}'::text[], '{red}' :: app.colour [], CAST('{red}' AS text[])",
        "SELECT c = ANY('{red}'), j #>> '{red}', tags @> '{red}'",
        "SELECT 'unclosed $v",
        "DO $$ my $x = {a}; $$ LANGUAGE plperl",
    ] {
        assert_renders(&names, &[(text, text)]);
    }
    assert_renders(&names, &[(r#"'{"a":"{red}","b":"{red}"}'"#, r#"'{"a":"no","b":"no"}'"#)]);
    assert_renders(
        &names,
        &[("ARRAY['{red}'::text], x @> '{red}'::date", "ARRAY['no'::text], x @> 'no'::date")],
    );
    assert_renders(&Names::default().var("ids", "{1,2}"), &[("'{ids}'::int[]", "'{1,2}'::int[]")]);
}

#[test]
fn a_value_that_cannot_be_kept_as_data_fails_the_step_without_being_shown() {
    let names = with("secret\n'").var("comment", "--").var("quote", "'").var("e", "E").json("z", "secret\0");
    let cases = [
        ("SELECT {comment} $v", "run into the SQL around it"),
        ("SELECT {quote} $v {quote}", "run into the SQL around it"),
        ("DO 'BEGIN END'\n$v", "run into the SQL around it"),
        ("SELECT $v -- c\n'b'", "run into the SQL around it"),
        ("DO $$ print('$v') $$ LANGUAGE plpython3u", "other than SQL or PL/pgSQL"),
        ("CREATE FUNCTION f() RETURNS int LANGUAGE 'plperl' AS '$v'", "other than SQL or PL/pgSQL"),
        (r"SELECT E'\u00$v'", "invalid or non-UTF-8 escape"),
        ("SELECT B'$v'", "bit string"),
        ("SELECT $z", "NUL"),
        ("SELECT '$z'", "NUL"),
        ("SELECT $v.a", "has no field 'a'"),
    ];
    for (text, phrase) in cases {
        let failure = assert_fails(render(text, &names), phrase);
        assert!(!format!("{failure:?}").contains("secret"), "{failure:?}");
    }
    assert_renders(&names, &[("{e}'$v'", "E 'secret\n'''")]);
}

#[test]
fn a_body_is_code_even_when_a_variable_supplies_the_keyword() {
    assert_renders(&with("x").var("verb", "DO"), &[("{verb} $$ $v $$", "DO $$ 'x' $$")]);
}

#[test]
fn paths_descend_through_rows_objects_arrays_and_bodies() {
    let columns = [
        ("id", "int4", ColumnKind::Int),
        ("doc", "jsonb", ColumnKind::Json),
        ("gap", "text", ColumnKind::Text),
    ];
    let row = rows(&columns, &[&[Some("7"), Some(r#"{"a": [{"b": null}, "x"]}"#), None]]);
    let names = Names::default()
        .json("both", json!([tree(row.to_json()), {"slept": true}]))
        .json("child", tree(row.to_json()))
        .value("r", row)
        .value("none", rows(&columns, &[]))
        .value("h", http_value(200, &[], br#"{"items":[{"id":"a'b"}]}"#, 1));
    assert_renders(
        &names,
        &[
            ("$r, $r.id, $r.doc.a.1, $r.doc", r#"7, 7, 'x', '{"a":[{"b":null},"x"]}'"#),
            ("$r.row_count, $none.row_count, $r.rows.0.id", "1, 0, 7"),
            ("$h.ok, $h.body.items.0.id", "true, 'a''b'"),
            ("$both.0.id, $both.0.rows.0.id, $both.1, $child", r#"7, 7, '{"slept":true}', 7"#),
            (
                "$r.gap?, $r.nope?, $none?, $later?, $r.doc.a.0.b?, $h.body.x.y?",
                "NULL, NULL, NULL, NULL, NULL, NULL",
            ),
            ("'$later?', 'a$later?'", "NULL, 'a'"),
            (
                "FROM $none.*",
                r#"FROM (SELECT NULL::int4,NULL::jsonb,NULL::text WHERE false) AS "none"("id", "doc", "gap")"#,
            ),
        ],
    );
    for (text, phrase) in [
        ("$none", "$none has no rows"),
        ("$none.id", "$none has no rows"),
        ("$r.gap", "$r.gap is NULL"),
        ("$r.nope", "$r has no field 'nope'"),
        ("$r.doc.a.2", "$r.doc.a has no field '2'"),
        ("$h.*", "is not a SQL result"),
    ] {
        assert_fails(render(text, &names), phrase);
    }
    assert_eq!(*template::lookup("h.body.items", &names).unwrap(), Value::from(json!([{"id": "a'b"}])));
    assert_eq!(tree(template::lookup("h.body", &names).unwrap().to_json())["items"][0]["id"], "a'b");
    assert_eq!(template::lookup("none", &names).unwrap().row_count(), Some(0));
    assert_fails(template::lookup("nope.a", &names), "not found");
}

#[test]
fn output_is_limited() {
    let names = Names::default().var("w", &"x".repeat(MAX_RENDERED_BYTES / 4));
    assert_eq!(
        assert_fails(template::text(&"{w}".repeat(1000), &names).map(drop), "exceeds").sqlstate,
        "54000"
    );
    assert_fails(render(&format!("'{}'", "{w}".repeat(1000)), &names).map(drop), "exceeds");

    let Value::Rows(mut table) = cell("int4", ColumnKind::Int, "1") else { panic!() };
    table.rows = std::iter::repeat_n([Some("1")], MAX_EXPANDED_ROWS + 1).collect();
    assert_fails(render("$t.*", &names.value("t", Value::Rows(table))).map(drop), "limit of 10000 rows");

    let wide: serde_json::Map<_, _> = (0..1665).map(|n| (n.to_string(), n.into())).collect();
    assert_fails(
        render("$v.*", &with(json!({ "rows": [wide], "row_count": 1 }))).map(drop),
        "limit of 1664 columns",
    );

    let deep = (0..100).fold("$v".to_owned(), |body, level| format!("DO $t{level}$ {body} $t{level}$"));
    assert_fails(render(&deep, &with(1)), "nest more than");
}
