//! JSON that is walked as text, against the same JSON read into a tree.

use outlast_engine::{ColumnKind, Json, Value, codec, template};
use proptest::prelude::*;
use serde_json::{Value as Tree, json};

use crate::{Names, assert_fails, awkward_text, cell, seeded};

const KEYS: &[&str] = &["a", "b", "ab", "0", "1", "rows", "row_count"];
const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "1.50",
    "1E5",
    "-2e-07",
    "12345678901234567890123",
    r#""""#,
    r#""no""#,
    r#""\u0061\/\u001F""#,
    r#""\ud83d\ude00""#,
    r#""],}\\""#,
];
const FAULTS: &[&str] = &["", ",", "\"", "]", "}", "[", ":", "\\", "0", "e", "\n", "\\ud800", "é"];

/// Valid JSON, with spaces, repeated and escaped keys, SQL results, JSON in strings, and values large enough to index.
fn document() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        6 => prop::sample::select(SCALARS).prop_map(str::to_owned),
        2 => awkward_text().prop_map(|text| json!(text).to_string()),
        1 => Just(json!("x".repeat(1100)).to_string()),
    ];
    scalar.prop_recursive(4, 40, 5, |inner| {
        let key = prop_oneof![
            8 => prop::sample::select(KEYS).prop_map(|key| format!("\"{key}\"")),
            1 => prop::sample::select(&[r#""\u0061""#, r#""a\"""#, r#""a ""#, r#""""#][..]).prop_map(str::to_owned),
        ];
        let member = (key, inner.clone()).prop_map(|(key, value)| format!("{key}\t: {value}"));
        let object = prop::collection::vec(member, 0..5).prop_map(|members| format!("{{ {}}}", members.join(",\n")));
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{} ]", items.join(" ,"))),
            3 => object.clone(),
            2 => prop::collection::vec(object, 0..3).prop_map(|rows| format!(r#"{{"rows":[{}],"row_count":1}}"#, rows.join(","))),
            2 => inner.prop_map(|text| json!(text).to_string()),
        ]
    })
}

fn paths() -> impl Strategy<Value = Vec<Vec<&'static str>>> {
    prop::collection::vec(prop::collection::vec(prop::sample::select(KEYS), 0..4), 1..20)
}

fn rows_of(tree: &Tree) -> Option<&[Tree]> {
    let object = tree.as_object().filter(|object| object.len() == 2 && object.contains_key("row_count"))?;
    let rows = object.get("rows")?.as_array()?;
    let width = |row: &Tree| row.as_object().map(|row| row.len());
    rows.iter().all(|row| width(row).is_some() && width(row) == width(&rows[0])).then_some(rows)
}

/// The value at the path, or the SQLSTATE of its absence.
fn follow(tree: &Tree, path: &[&str]) -> Result<Tree, &'static str> {
    const NO_FIELD: &str = "42703";
    let (key, rest) = match (tree, path) {
        (Tree::Null, _) => return Err("22004"),
        (_, []) => return Ok(tree.clone()),
        (_, [key, rest @ ..]) => (*key, rest),
    };
    let child = match (tree, rows_of(tree)) {
        (Tree::String(text), _) => {
            let embedded =
                serde_json::from_str(text).ok().filter(|tree: &Tree| tree.is_array() || tree.is_object());
            return follow(&embedded.ok_or(NO_FIELD)?, path);
        }
        (Tree::Array(items), _) => key.parse().ok().and_then(|index: usize| items.get(index)),
        (_, Some([])) => Some(tree.get(key).ok_or("P0002")?),
        (_, Some([row, ..])) => row.get(key).or(tree.get(key)),
        (_, None) => tree.get(key),
    };
    follow(child.ok_or(NO_FIELD)?, rest)
}

fn follow_result(tree: &Tree, path: &[&str]) -> Result<Tree, &'static str> {
    match rows_of(tree).filter(|_| path.is_empty()) {
        Some(rows) => {
            follow(rows.first().and_then(|row| row.as_object()?.values().next()).ok_or("P0002")?, path)
        }
        None => follow(tree, path),
    }
}

/// The size, and the depth.
fn measure(tree: &Tree) -> (usize, usize) {
    let (keys, children): (usize, Vec<&Tree>) = match tree {
        Tree::Null | Tree::Bool(_) => return (5, 0),
        Tree::Number(number) => return (number.as_str().len() + 1, 0),
        Tree::String(text) => return (text.len() + 3, 0),
        Tree::Array(items) => (0, items.iter().collect()),
        Tree::Object(members) => (members.keys().map(|key| key.len() + 3).sum(), members.values().collect()),
    };
    children.into_iter().map(measure).fold((3 + keys, 1), |all, one| (all.0 + one.0, all.1.max(one.1 + 1)))
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn text_is_accepted_rewritten_and_measured_as_a_tree_would_be(
        mut text in document(), fault in prop::option::of((any::<prop::sample::Index>(), prop::sample::select(FAULTS))),
    ) {
        if let Some((at, fault)) = fault {
            let at = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(at..text.ceil_char_boundary(at + 1), fault);
        }
        outlast_engine::json::storable(&text);
        let (json, tree) = (Json::parse(&text).ok(), serde_json::from_str::<Tree>(&text).ok());
        prop_assert_eq!(json.as_ref().map(Json::to_string), tree.as_ref().map(Tree::to_string));
        if let Some((json, tree)) = json.zip(tree) {
            prop_assert_eq!((json.root().size(), json.root().depth()), measure(&tree));
            prop_assert_eq!(Value::Json(json).row_count(), rows_of(&tree).map(<[_]>::len));
        }
    }

    #[test]
    fn a_path_finds_in_text_what_it_finds_in_a_tree(text in document(), paths in paths()) {
        let tree: Tree = serde_json::from_str(&text)?;
        let names = Names::default().value("v", Value::Json(Json::parse(&text)?)).value("r", cell("json", ColumnKind::Json, &text));
        let (mut references, mut expected) = (Vec::new(), Vec::new());
        for path in paths {
            for (start, found) in [("$v", follow_result(&tree, &path)), ("$r.c", follow(&tree, &path))] {
                let reference = [&[start], &path[..]].concat().join(".");
                let alone = template::json(&format!("[{reference}]"), &names).map_err(|failure| failure.sqlstate);
                prop_assert_eq!(alone, found.clone().map(|found| json!([found]).into()).map_err(str::to_owned), "{}", reference);
                references.push(reference + "?");
                expected.push(found.unwrap_or_default());
            }
        }
        // In one template, later paths use what earlier ones indexed.
        prop_assert_eq!(template::json(&format!("[{}]", references.join(",")), &names)?, json!(expected).into());
    }
}

#[test]
fn what_is_accepted_can_be_stored_even_if_it_is_nearly_a_key_that_the_json_library_reserves() {
    for key in [
        "$serde_json::private::RawValue",
        r"\u0024serde_json::private::RawValue",
        "$serde_json::private::Number",
    ] {
        assert!(Json::parse(&format!(r#"[{{"{key}": "1"}}]"#)).is_err());
        for text in [
            format!(r#"[{{"{key}s": "1"}}]"#),
            format!(r#"[{{"{key}\"": "1"}}]"#),
            format!(r#"{{"a": "{key}"}}"#),
        ] {
            let json = Json::parse(&text).unwrap();
            assert_eq!(codec::decode(&codec::encode(&json)), Ok(json));
        }
    }
}

#[test]
fn json_nests_127_deep_and_no_deeper() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(Json::parse(&nested(127)).unwrap().root().depth(), 127);
    assert!([128, 1_000_000].into_iter().all(|depth| Json::parse(&nested(depth)).is_err()));
}

#[test]
fn many_references_to_one_large_value_do_not_each_scan_it() {
    // A scan for each would read 60 GB.
    let count = 100_000;
    let members: Vec<String> = (0..count).map(|n| format!(r#""k{n}":{n}"#)).collect();
    let names = Names::default().json("v", json!({ "body": format!("[{{{}}}]", members.join(",")) }));
    let text: String = (0..count).map(|n| format!("$v.body.0.k{n} ")).collect();
    assert_eq!(
        template::text(&text, &names).unwrap(),
        (0..count).map(|n| format!("{n} ")).collect::<String>()
    );
}

#[test]
fn a_template_keeps_at_most_256_mb_of_results_and_of_the_json_in_them() {
    let large = Json::of(&"x".repeat((16 << 20) - 2));
    let names =
        (0..16).fold(Names::default(), |names, n| names.value(&format!("v{n}"), Value::Json(large.clone())));
    let names = names.json("small", json!({ "a": [vec![1; 1000]] }));
    let references = |count| (0..count).map(|n| format!("$v{n}.a? ")).collect::<String>();
    let sql = |text: String| template::sql(&format!("'{text}'"), &names, true).map(drop);
    assert_eq!(sql(references(15) + "$small.a.0.0"), Ok(()));
    assert_eq!(assert_fails(sql(references(16) + "$small.a.0.0?"), "refers to exceed").sqlstate, "54000");
}
