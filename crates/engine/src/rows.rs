//! The result of a SQL step, kept as PostgreSQL printed it so that nothing is lost.

use serde::{Deserialize, Serialize};

use crate::Cells;
use crate::json::{Json, RESERVED_KEYS, push_list, push_string};

/// Cells are text output under DateStyle ISO, TimeZone UTC, IntervalStyle postgres, shortest-exact
/// floats and hex bytea.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    #[serde(rename = "c", default)]
    pub columns: Vec<Column>,
    #[serde(rename = "r", default)]
    pub rows: Cells,
    /// Whether the step wrote rows.
    #[serde(rename = "w", default, skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    #[serde(rename = "n")]
    pub name: String,
    /// Qualified and quoted, ready to follow `::`.
    #[serde(rename = "t")]
    pub sql_type: String,
    #[serde(rename = "k")]
    pub kind: ColumnKind,
}

/// What decides a column's JSON form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnKind {
    Bool,
    Int,
    Float,
    Numeric,
    Text,
    Timestamptz,
    Timestamp,
    Date,
    Json,
    Void,
    Other,
}

impl Rows {
    /// `{"rows": [{"column": value}], "row_count": N}`.
    pub fn to_json(&self) -> Json {
        let mut text = String::from(r#"{"rows":"#);
        self.push_objects(&mut text);
        Json::written(text + &format!(r#","row_count":{}}}"#, self.rows.len()))
    }

    /// An array with an object for each row.
    pub fn objects(&self) -> Json {
        let mut text = String::new();
        self.push_objects(&mut text);
        Json::written(text)
    }

    fn push_objects(&self, out: &mut String) {
        let keys: Vec<Json> = self.keys().iter().map(Json::of).collect();
        push_list(out, ['[', ']'], self.rows.iter(), |out, row| {
            push_list(
                out,
                ['{', '}'],
                keys.iter().zip(&self.columns).zip(row),
                |out, ((key, column), cell)| {
                    out.extend([key.text(), ":"]);
                    column.kind.push_json(out, cell.as_deref());
                },
            );
        });
    }

    /// A distinct key for each column. Of columns that share a name the last keeps it, as callers
    /// of pg_durable expect, and the others gain their position: `?column?_1`.
    pub fn keys(&self) -> Vec<String> {
        let mut taken: std::collections::BTreeMap<String, usize> =
            self.columns.iter().enumerate().map(|(at, column)| (column.name.clone(), at)).collect();
        let key = |(at, column): (usize, &Column)| {
            let mut key = column.name.clone();
            while RESERVED_KEYS.contains(&&*key) || *taken.entry(key.clone()).or_insert(at) != at {
                key = format!("{key}_{}", at + 1);
            }
            key
        };
        self.columns.iter().enumerate().map(key).collect()
    }

    /// Roughly the bytes of the stored form.
    pub fn size(&self) -> usize {
        let header = self.columns.iter().map(|c| c.name.len() + c.sql_type.len() + 24);
        header.sum::<usize>() + self.rows.size()
    }
}

impl ColumnKind {
    pub fn to_json(self, cell: Option<&str>) -> Json {
        let mut text = String::new();
        self.push_json(&mut text, cell);
        Json::written(text)
    }

    fn push_json(self, out: &mut String, cell: Option<&str>) {
        match (self, cell) {
            (_, None) | (Self::Void, _) => out.push_str("null"),
            (Self::Bool, Some(text)) => out.push_str(&self.to_text(text)),
            // JSON has no NaN or infinity.
            (Self::Int | Self::Float, Some(text)) => {
                out.push_str(text.parse().as_ref().map_or("null", serde_json::Number::as_str))
            }
            (Self::Json, Some(text)) => match Json::parse(text) {
                Ok(json) => out.push_str(json.text()),
                Err(_) => push_string(out, text),
            },
            (_, Some(text)) => push_string(out, &self.to_text(text)),
        }
    }

    /// A cell as users see it. PostgreSQL reads each of these forms back as the same value.
    pub(crate) fn to_text(self, cell: &str) -> std::borrow::Cow<'_, str> {
        let iso = match self {
            Self::Bool => return if cell.starts_with('t') { "true" } else { "false" }.into(),
            Self::Timestamp => iso_timestamp(cell),
            Self::Timestamptz => cell.strip_suffix("+00").and_then(iso_timestamp).map(|text| text + "+00:00"),
            _ => None,
        };
        iso.map_or(cell.into(), Into::into)
    }
}

/// ISO 8601 with 0, 3 or 6 fractional digits; `None` for infinities and years BC or past 9999.
fn iso_timestamp(text: &str) -> Option<String> {
    let (date, time) = text.split_once(' ')?;
    if date.len() != 10 || time.contains(' ') {
        return None;
    }
    let digits = time.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some(format!("{date}T{time}{}", "0".repeat(digits.next_multiple_of(3) - digits)))
}
