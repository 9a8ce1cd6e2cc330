//! What a node yields.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::{ColumnKind, Rows};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[serde(rename = "r")]
    Rows(Rows),
    #[serde(rename = "j")]
    Json(Json),
}

impl Value {
    pub const NULL: Self = Self::Json(Json::Null);

    /// The form that `df.result` shows.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Rows(rows) => rows.to_json(),
            Self::Json(json) => json.clone(),
        }
    }

    /// As a condition: tests the first column of the first row, or the whole of any other result.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Rows(rows) => {
                let cell = rows.rows.first().and_then(|row| row.first()?.as_deref());
                let kind = rows.columns.first().map_or(ColumnKind::Void, |column| column.kind);
                is_truthy(&kind.to_json(cell))
            }
            Self::Json(json) => match json_rows(json) {
                Some(rows) => first_cell(rows).is_some_and(is_truthy),
                None => is_truthy(json),
            },
        }
    }

    /// How many rows a SQL result has; `None` for any other.
    pub fn row_count(&self) -> Option<usize> {
        match self {
            Self::Rows(rows) => Some(rows.rows.len()),
            Self::Json(json) => json_rows(json).map(<[Json]>::len),
        }
    }

    /// Roughly the bytes of the stored form.
    pub fn size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.size(),
            Self::Json(json) => json_size(json),
        }
    }
}

/// The rows of a SQL result that has become JSON, as each branch of a join does.
pub(crate) fn json_rows(json: &Json) -> Option<&[Json]> {
    let object = json.as_object().filter(|o| o.len() == 2 && o.contains_key("row_count"))?;
    let rows = object.get("rows")?.as_array()?;
    let width = |row: &Json| row.as_object().map(Map::len);
    let is_table = rows.iter().all(|row| width(row).is_some() && width(row) == width(&rows[0]));
    is_table.then_some(rows)
}

pub(crate) fn first_cell(rows: &[Json]) -> Option<&Json> {
    rows.first()?.as_object()?.values().next()
}

pub(crate) fn parse_json(text: &str) -> Option<Json> {
    crate::json::parse(text).ok()
}

fn is_truthy(json: &Json) -> bool {
    match json {
        Json::Null => false,
        Json::Bool(value) => *value,
        Json::Number(number) => !is_zero(number.as_str()),
        Json::String(text) => {
            let text = text.trim();
            let is_no = ["", "false", "f", "no"].iter().any(|no| text.eq_ignore_ascii_case(no));
            !is_no && !is_zero(text)
        }
        Json::Array(items) => !items.is_empty(),
        Json::Object(fields) => !fields.is_empty(),
    }
}

/// Looks at the digits too, since a tiny numeric rounds to a zero double.
fn is_zero(text: &str) -> bool {
    let mut mantissa = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    text.parse() == Ok(0.0_f64) && !mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
}

pub(crate) fn json_size(json: &Json) -> usize {
    let mut pending = vec![json];
    let mut size = 0;
    while let Some(json) = pending.pop() {
        size += match json {
            Json::Null | Json::Bool(_) => 5,
            Json::Number(number) => number.as_str().len() + 1,
            Json::String(text) => text.len() + 3,
            Json::Array(items) => {
                pending.extend(items);
                3
            }
            Json::Object(fields) => {
                pending.extend(fields.values());
                3 + fields.keys().map(|key| key.len() + 3).sum::<usize>()
            }
        };
    }
    size
}
