use outlast_engine::{ColumnKind, Failure, HttpFailure, Value, http_value};
use outlast_graph::NodeId;
use serde_json::json;

use crate::{cell, rows, tree};

#[test]
fn cells_take_the_json_form_that_callers_expect() {
    use ColumnKind::{Bool, Float, Int, Json, Numeric, Other, Timestamp, Timestamptz, Void};
    let cases = [
        (Bool, "f", "false"),
        (Int, "-9223372036854775808", "-9223372036854775808"),
        (Float, "1e+30", "1e+30"),
        (Float, "NaN", "null"),
        (Numeric, "1.50", r#""1.50""#),
        (Timestamptz, "2031-04-05 06:07:08+00", r#""2031-04-05T06:07:08+00:00""#),
        (Timestamptz, "2031-04-05 06:07:08.1+00", r#""2031-04-05T06:07:08.100+00:00""#),
        (Timestamp, "2031-04-05 06:07:08.1234", r#""2031-04-05T06:07:08.123400""#),
        (Timestamp, "-infinity", r#""-infinity""#),
        (Json, "[0.12345678901234567890123]", "[0.12345678901234567890123]"),
        (Void, "", "null"),
        (Other, "{1,2}", r#""{1,2}""#),
    ];
    for (kind, text, expected) in cases {
        assert_eq!(
            cell("t", kind, text).to_json().to_string(),
            format!(r#"{{"rows":[{{"c":{expected}}}],"row_count":1}}"#)
        );
    }
}

#[test]
fn columns_that_share_a_name_are_all_kept() {
    let columns = ["a", "a_1", "a"].map(|name| (name, "int4", ColumnKind::Int));
    let value = rows(&columns, &[&[Some("1"), Some("2"), Some("3")]]);
    assert_eq!(tree(value.to_json())["rows"][0].to_string(), r#"{"a_1_1":1,"a_1":2,"a":3}"#);
}

#[test]
fn truth_follows_pg_durable() {
    let text = |text| cell("text", ColumnKind::Text, text);
    assert!(["", " FALSE ", "f", "No", "0", "-0.00", "0e5"].into_iter().all(|word| !text(word).is_true()));
    assert!(["off", "n", "true", "0x", "1e-999", "NaN"].into_iter().all(|word| text(word).is_true()));
    let falsy = [json!(null), json!(false), json!(0.0), json!([]), json!({}), tree(text("f").to_json())];
    assert!(falsy.into_iter().all(|json| !Value::from(json).is_true()));
    assert!(!rows(&[("c", "bool", ColumnKind::Bool)], &[]).is_true());
    assert!(http_value(404, &[], b"", 1).is_true());
}

#[test]
fn a_reply_is_text_when_it_can_be_and_loses_no_byte_otherwise() {
    let reply = |content_type: &str, body: &[u8]| {
        let headers = [("Content-Type".into(), "x".into()), ("CONTENT-TYPE".into(), content_type.into())];
        tree(http_value(201, &headers, body, 12).to_json())
    };
    assert_eq!(
        reply("a/b", b"hi").to_string(),
        r#"{"status":201,"body":"hi","encoding":"text","headers":{"content-type":"a/b"},"ok":true,"duration_ms":12}"#
    );
    assert_eq!(reply("application/ld+json; x=y", b"\xff")["body"], "\u{fffd}");
    assert_eq!(reply("image/png", b"\xff")["body"], "/w==");
    assert_eq!(reply("text/plain", b"a\0b")["body"], "YQBi");
}

#[test]
fn stored_encodings_do_not_change() {
    let http = HttpFailure { status: 503, body: "b".into(), retry_after: Some("1".into()) };
    let failure = Failure::new("08006", "m")
        .with_detail("d")
        .with_hint("h")
        .with_http(http)
        .at(NodeId(2))
        .at(NodeId(1));
    let stored = (failure, cell("t", ColumnKind::Int, "1"), Value::null());
    let text = r#"[{"c":"08006","m":"m","d":"d","h":"h","n":2,"r":{"s":503,"b":"b","a":"1"}},{"r":{"c":[{"n":"c","t":"t","k":"int"}],"r":[["1"]]}},{"j":null}]"#;
    assert_eq!(serde_json::to_string(&stored).unwrap(), text);
    assert_eq!(serde_json::from_str::<(Failure, Value, Value)>(text).unwrap(), stored);
}

#[test]
fn only_what_jsonb_cannot_hold_is_changed_for_it() {
    use outlast_engine::json::storable;
    let kept = r#"{"1e999999\"": [-1.5e+10, 1e131071, 1e-16383, "\\u0000", false, "é\\"]}"#;
    assert_eq!(storable(kept), kept);
    assert_eq!(
        storable(r#"[1e131072,-0.1E-16383,1e99999999999,"\\\u0000"]"#),
        "[\"1e131072\",\"-0.1E-16383\",\"1e99999999999\",\"\\\\\u{fffd}\"]"
    );
}

proptest::proptest! {
    #[test]
    fn any_text_can_be_scanned_as_json(text in r#"["\\$:eE1é🦀.{-]{0,12}"#) {
        let _ = outlast_engine::json::storable(&text);
        }
}
