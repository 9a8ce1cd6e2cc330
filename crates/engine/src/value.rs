//! What a node yields.

use serde::{Deserialize, Serialize};

use crate::json::{Json, JsonRef, JsonType};
use crate::{ColumnKind, Rows};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[serde(rename = "r")]
    Rows(Rows),
    #[serde(rename = "j")]
    Json(Json),
}

impl Value {
    pub fn null() -> Self {
        Self::Json(Json::default())
    }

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
                let cell = rows.rows.iter().next().and_then(|mut row| row.next()?);
                let kind = rows.columns.first().map_or(ColumnKind::Void, |column| column.kind);
                is_truthy(kind.to_json(cell.as_deref()).root())
            }
            Self::Json(json) => match json_rows(json.root()) {
                Some(rows) => first_cell(rows).is_some_and(is_truthy),
                None => is_truthy(json.root()),
            },
        }
    }

    /// How many rows a SQL result has; `None` for any other.
    pub fn row_count(&self) -> Option<usize> {
        match self {
            Self::Rows(rows) => Some(rows.rows.len()),
            Self::Json(json) => json_rows(json.root()).map(|rows| rows.items().count()),
        }
    }

    /// The bytes that it takes in memory.
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.rows.stored_bytes(),
            Self::Json(json) => json.text().len(),
        }
    }

    /// What it counts for against a limit: roughly the bytes of the stored form, with an escape as one.
    pub fn size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.size(),
            Self::Json(json) => json.root().size(),
        }
    }
}

impl From<serde_json::Value> for Value {
    fn from(tree: serde_json::Value) -> Self {
        Self::Json(tree.into())
    }
}

/// The array of rows of a SQL result that has become JSON, as each branch of a join does.
pub(crate) fn json_rows(json: JsonRef<'_>) -> Option<JsonRef<'_>> {
    let mut members = json.members();
    let rows = match (members.next()?, members.next()?) {
        ((rows_key, rows), (count_key, _)) | ((count_key, _), (rows_key, rows))
            if rows_key == "rows" && count_key == "row_count" =>
        {
            rows
        }
        _ => return None,
    };
    let mut widths =
        rows.items().map(|row| (row.json_type() == JsonType::Object).then(|| row.members().count()));
    let is_table = widths.next().is_none_or(|first| first.is_some() && widths.all(|width| width == first));
    (members.next().is_none() && rows.json_type() == JsonType::Array && is_table).then_some(rows)
}

fn first_cell(rows: JsonRef<'_>) -> Option<JsonRef<'_>> {
    rows.items().next()?.members().next().map(|(_, cell)| cell)
}

fn is_truthy(json: JsonRef<'_>) -> bool {
    match json.json_type() {
        JsonType::Null | JsonType::Bool => json.text() == "true",
        JsonType::Number => !is_zero(json.text()),
        JsonType::String => {
            let text = json.to_plain();
            let is_no = ["", "false", "f", "no"].iter().any(|no| text.trim().eq_ignore_ascii_case(no));
            !is_no && !is_zero(text.trim())
        }
        JsonType::Array | JsonType::Object => !matches!(json.text(), "[]" | "{}"),
    }
}

/// Looks at the digits too, since a tiny numeric rounds to a zero double.
fn is_zero(text: &str) -> bool {
    let mut mantissa = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    text.parse() == Ok(0.0_f64) && !mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
}
