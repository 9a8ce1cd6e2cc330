//! The result of a SQL step, kept as PostgreSQL printed it so that nothing is lost.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use crate::value::parse_json;

/// Cells are text output under DateStyle ISO, TimeZone UTC, IntervalStyle postgres, shortest-exact
/// floats and hex bytea.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    #[serde(rename = "c", default)]
    pub columns: Vec<Column>,
    #[serde(rename = "r", default)]
    pub rows: Vec<Vec<Option<String>>>,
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
        let mut result = json!({"rows": null, "row_count": self.rows.len()});
        result["rows"] = self.objects();
        result
    }

    /// An array with an object for each row.
    pub fn objects(&self) -> Json {
        let keys = self.keys();
        let object = |row: &Vec<Option<String>>| {
            let cells = self.columns.iter().zip(row);
            let values = cells.map(|(column, cell)| column.kind.to_json(cell.as_deref()));
            Json::Object(keys.iter().cloned().zip(values).collect::<Map<_, _>>())
        };
        self.rows.iter().map(object).collect()
    }

    /// One row as a result of its own: an item of `df.for_each`.
    pub fn row(&self, index: usize) -> Option<Self> {
        let row = self.rows.get(index)?.clone();
        Some(Self { columns: self.columns.clone(), rows: vec![row], changed: false })
    }

    /// A distinct key for each column. Of columns that share a name the last keeps it, as callers
    /// of pg_durable expect, and the others gain their position: `?column?_1`.
    pub fn keys(&self) -> Vec<String> {
        let mut taken: std::collections::BTreeMap<String, usize> =
            self.columns.iter().enumerate().map(|(at, column)| (column.name.clone(), at)).collect();
        let key = |(at, column): (usize, &Column)| {
            let mut key = column.name.clone();
            while crate::json::is_reserved(&key) || *taken.entry(key.clone()).or_insert(at) != at {
                key = format!("{key}_{}", at + 1);
            }
            key
        };
        self.columns.iter().enumerate().map(key).collect()
    }

    /// Roughly the bytes of the stored form.
    pub fn size(&self) -> usize {
        let header = self.columns.iter().map(|c| c.name.len() + c.sql_type.len() + 24);
        let cells = self.rows.iter().flatten().map(|cell| cell.as_ref().map_or(0, String::len) + 4);
        header.chain(cells).sum::<usize>() + 2 * self.rows.len()
    }
}

impl ColumnKind {
    pub fn to_json(self, cell: Option<&str>) -> Json {
        let Some(text) = cell else { return Json::Null };
        match self {
            Self::Void => Json::Null,
            Self::Bool => Json::Bool(text.starts_with('t')),
            // JSON has no NaN or infinity.
            Self::Int | Self::Float => text.parse().map_or(Json::Null, Json::Number),
            Self::Json => parse_json(text).unwrap_or_else(|| text.into()),
            _ => self.to_text(text).into(),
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
