use outlast_engine::{ColumnKind, Failure, HttpBody, HttpCall, Part, template};
use outlast_graph::{Graph, GraphError, Kind, NodeId, build};
use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use serde_json::{Value as Tree, json};

use crate::{Names, assert_fails, awkward_text, cell, seeded, with};

const FORM: Option<&str> = Some("application/x-www-form-urlencoded; charset=utf-8");

pub fn call(node: Result<String, GraphError>, names: &Names) -> Result<HttpCall, Failure> {
    let graph = Graph::parse(&node?)?;
    let Kind::Http(http) = &graph.node(NodeId::ROOT).kind else { panic!("{graph:?}") };
    template::http(http, names, "key".into())
}

pub fn url(template: &str, names: &Names) -> Result<String, Failure> {
    call(build::http(template, "GET", None, None, 1), names).map(|call| call.url)
}

pub fn body(template: &str, content_type: Option<&str>, names: &Names) -> Result<String, Failure> {
    let headers = json!({"content-TYPE": content_type}).to_string();
    match call(build::http("http://a", "POST", Some(template), Some(&headers), 1), names)?.body {
        HttpBody::Bytes(bytes) => Ok(String::from_utf8(bytes).unwrap()),
        other => panic!("{other:?}"),
    }
}

fn header(name: &str, names: &Names) -> Result<String, Failure> {
    let headers = json!({name: "Bearer $v"}).to_string();
    call(build::http("http://a", "GET", None, Some(&headers), 1), names)
        .map(|mut call| call.headers.remove(0).1)
}

fn fields(text: &str) -> Vec<String> {
    let decode =
        |field: &str| percent_decode_str(&field.replace('+', " ")).decode_utf8().unwrap().into_owned();
    text.split(['/', '?', '#', '&', '=']).map(decode).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_comes_back_unchanged_from_every_http_context(value in awkward_text()) {
        let (names, value) = (with(value.as_str()).var("w", &value), value.as_str());
        let path = format!("x{value}");
        prop_assert_eq!(fields(&url("http://a/x$v?q=$v&r", &names)?), ["http:", "", "a", &path, "q", value, "r"]);
        prop_assert_eq!(fields(&body("a=$v&b={w}", FORM, &names)?), ["a", value, "b", value]);

        let rendered: Tree = serde_json::from_str(&body(r#"{"a":$v,"b":"\"$v\\","c":["{w}"]}"#, None, &names)?)?;
        prop_assert_eq!(rendered, json!({"a": value, "b": format!("\"{value}\\"), "c": [value]}));
        prop_assert_eq!(body("<$v>", Some("text/xml"), &names)?, format!("<{value}>"));

        let expected = (!value.contains(['\r', '\n'])).then(|| format!("Bearer {value}"));
        prop_assert_eq!(header("A", &names).ok(), expected);
    }
}

#[test]
fn a_urls_leading_result_and_its_variables_are_not_encoded() {
    let names =
        with(json!({"link": "https://a/b?c=d"})).json("id", "x/y").var("path", "p/q").var("sys_label", "a b");
    assert_eq!(url("$v.link&e=$id", &names).unwrap(), "https://a/b?c=d&e=x%2Fy");
    assert_eq!(
        url("http://a/{path}/{sys_label}?$filter=$later?&n", &names).unwrap(),
        "http://a/p/q/a%20b?$filter=&n"
    );
    assert_eq!(url("http://a/$later??n=$id?", &names).unwrap(), "http://a/?n=x%2Fy");
}

#[test]
fn a_result_cannot_move_a_request_to_another_path_or_host() {
    for (template, value) in
        [("http://a/b/$v/c", ".."), ("http://a/$v", "."), ("http://a/.$v?x=1", "."), ("http://a/..$v", "")]
    {
        assert_fails(url(template, &with(value)), "segment");
    }
    assert_fails(url("http://a.example$v", &with(".other.example")), "host");
    assert_fails(url("$v", &with("http://a/\r\nX: y")), "control character");
    assert_eq!(url("http://$v/../a$v?b=$v", &with("..")).unwrap(), "http://../../a..?b=..");
}

#[test]
fn a_json_body_gets_json_values() {
    let names = with(json!({"a": [1]}))
        .value("price", cell("numeric", ColumnKind::Numeric, "1.50"))
        .value("nan", cell("float8", ColumnKind::Float, "NaN"))
        .json("text", r#"{"k": 1}"#)
        .var("count", "3")
        .var("sneaky", r#"1, "admin": true"#)
        .var("sys_instance_id", "12345678");
    let rendered = |template| body(template, Some("application/vnd.api+json"), &names).unwrap();
    assert_eq!(rendered("[$v, $price, $nan, $price.*]"), r#"[{"a":[1]}, 1.50, null, [{"c":"1.50"}]]"#);
    assert_eq!(
        rendered(r#"[$later?, "$later?", "a$later?", "$v", "$schema"]"#),
        r#"[null, null, "a", "{\"a\":[1]}", "$schema"]"#
    );
    assert_eq!(
        rendered("[{count}, {sneaky}, {sys_instance_id}]"),
        r#"[3, "1, \"admin\": true", "12345678"]"#
    );
    assert_eq!(rendered("[$text]"), r#"["{\"k\": 1}"]"#);
    assert_eq!(rendered(" $text"), r#" {"k": 1}"#);
}

#[test]
fn with_no_content_type_only_a_body_that_starts_as_json_is_escaped() {
    let names = with("a\"b").var("w", "c");
    for template in ["{w} $v", "[INFO] $v", "{ user(id: $v) }", "$v"] {
        assert_eq!(body(template, None, &names).unwrap(), template.replace("$v", "a\"b").replace("{w}", "c"));
    }
    assert_eq!(body(" [$v]", None, &names).unwrap(), r#" ["a\"b"]"#);
}

#[test]
fn a_bad_header_is_named_and_its_value_is_not() {
    let failures = [
        assert_fails(
            header("Authorization", &with("secret\n")),
            "header \"Authorization\" contains a CR, LF",
        ),
        assert_fails(header("X-Key: secret", &with(1)), "\"X-Key\" is invalid"),
    ];
    assert!(!format!("{failures:?}").contains("secret"));
}

#[test]
fn a_part_takes_base64_or_one_reference_to_it() {
    let send = |name: &str, data: &str| {
        let parts =
            json!([{"name": name, "filename": "{w}", "content_type": "a/b", "data_b64": data}]).to_string();
        let node =
            build::http_multipart("http://a", "POST", Some(&parts), Some(r#"{"Content-Type":"x"}"#), 1);
        call(node, &with("AAH/\nQQ==").var("w", "f.bin"))
    };
    let sent = send("f", "$v").unwrap();
    let part = Part {
        name: "f".into(),
        filename: Some("f.bin".into()),
        content_type: Some("a/b".into()),
        data: vec![0, 1, 255, 65],
    };
    assert_eq!((&sent.body, sent.headers.len()), (&HttpBody::Multipart(vec![part]), 0));
    assert_eq!(serde_json::from_value::<HttpCall>(json!(sent)).unwrap(), sent);
    assert_fails(send("f", "QQ$v"), "whole-value reference");
    assert_fails(send("f", "{w}"), "Invalid base64 in part 'f'");
    assert_fails(send("$v", "QQ=="), "contains a CR, LF");
}

#[test]
fn a_break_value_is_json_if_it_can_be_and_a_childs_input_must_be() {
    let names = with(json!({"total": 5, "who": "a\"b"}));
    let value = |template| crate::tree(template::json_or_text(template, &names).unwrap());
    assert_eq!(value("$v.total"), json!(5));
    assert_eq!(value(r#"{"w": $v.who}"#), json!({"w": "a\"b"}));
    assert_eq!(value("done by $v.who"), json!("done by a\"b"));
    assert_eq!(template::json(r#"{"t": $v.total}"#, &names), Ok(json!({"t": 5}).into()));
    assert_fails(template::json(r#"{"t": $typo}"#, &names), "not valid JSON");
}
