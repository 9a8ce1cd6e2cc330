use outlast_engine::cron::Recurrence;
use outlast_engine::{ColumnKind, check, template};
use outlast_graph::Graph;
use proptest::prelude::*;

use crate::http::{body, url};
use crate::{Names, awkward_text, cell, seeded, with};

const TEMPLATE_PIECES: &[&str] = &[
    "'",
    "'",
    "E'",
    "U&'",
    "U&\"",
    "N'",
    "x'",
    "\"",
    "\\",
    "\\u",
    "\\ud800",
    "\\x",
    "\\+",
    "\\377",
    "00",
    "$",
    "$$",
    "$q$",
    "$v",
    "$v",
    "$t",
    "$later?",
    ".*",
    ".a",
    ".0",
    "?",
    "{w}",
    "{",
    "}",
    "[",
    "--",
    "/*",
    "*/",
    "\n",
    " ",
    ";",
    "::",
    "DO ",
    " AS ",
    "CREATE FUNCTION ",
    " LANGUAGE ",
    " UESCAPE ",
    "'!'",
    "!",
    "/",
    "://",
    "..",
    "é",
    "a",
    "\0",
];
const CRON_FIELDS: &[&str] = &[
    "*", "*", "*", "1", "?", "0", "7", "L", "LW", "5L", "15W", "1#2", "#", "-", "*/0", "*/99999", "5-1", "/",
    ",", "1-", "MON", "+1", "2030", "65536", "@daily", "L-3", "é",
];

fn soup(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(pieces), 0..most)
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn no_template_panics_and_one_with_nothing_bound_is_unchanged(
        pieces in soup(TEMPLATE_PIECES, 14), value in awkward_text(), standard: bool,
    ) {
        let text = pieces.concat();
        let names = with(value.as_str()).var("w", &value).value("t", cell("text", ColumnKind::Json, &value));
        drop(template::sql(&text, &names, standard));
        drop(template::json_or_text(&text, &names));
        drop(template::lookup(&text, &names));
        drop(url(&format!("$v{text}"), &names));
        drop(url(&format!("http://{text}"), &names));
        drop(body(&text, None, &names));
        check::placeholder_sql(&text);
        check::findings(&Graph::parse(&text)?, &[]);
        if !text.contains(['?', '\0']) {
            prop_assert_eq!(template::sql(&text, &Names::default(), standard)?, text);
        }
    }

    #[test]
    fn no_cron_expression_panics_and_ticks_move_forward(fields in soup(CRON_FIELDS, 8), now in 0..4_000_000_000_000_000_i64) {
        if let Ok(schedule) = Recurrence::parse(&fields.join(" "), crate::zone("Australia/Lord_Howe")) {
            prop_assert!(schedule.next_after(now).is_none_or(|next| next > now));
        }
    }
}
