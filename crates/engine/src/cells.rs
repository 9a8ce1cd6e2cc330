//! The cells of a SQL result, in their stored form. A vector for each row would take 15 times as much.

use std::borrow::Cow;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::{self, JsonRef, JsonType, scan};

/// What a cell and a row count for, beyond their text.
const CELL_BYTES: usize = 4;
const ROW_BYTES: usize = 2;

/// Rows of cells, each of them text or NULL.
#[derive(Clone, Debug, PartialEq)]
pub struct Cells {
    /// A JSON array of arrays of strings and nulls.
    text: String,
    rows: usize,
    size: usize,
}

impl Cells {
    pub fn push(&mut self, row: impl IntoIterator<Item = Option<impl AsRef<str>>>) {
        self.text.pop();
        if self.rows > 0 {
            self.text.push(',');
        }
        json::push_list(&mut self.text, ['[', ']'], row, |text, cell| {
            self.size += CELL_BYTES + cell.as_ref().map_or(0, |cell| cell.as_ref().len());
            match cell {
                Some(cell) => json::push_string(text, cell.as_ref()),
                None => text.push_str("null"),
            }
        });
        self.text.push(']');
        (self.rows, self.size) = (self.rows + 1, self.size + ROW_BYTES);
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = impl Iterator<Item = Option<Cow<'_, str>>>> {
        JsonRef::written(&self.text).items().map(|row| row.items().map(JsonRef::as_str))
    }

    /// What the cells count for against a limit.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        self.text.len()
    }

    /// `None` if the JSON has another shape.
    fn measured(text: String) -> Option<Self> {
        let is_array = |json: &JsonRef| json.json_type() == JsonType::Array;
        let (mut rows, mut size) = (0, 0);
        for row in Some(JsonRef::written(&text)).filter(is_array)?.items() {
            (rows, size) = (rows + 1, size + ROW_BYTES);
            for cell in Some(row).filter(is_array)?.items() {
                size += match cell.json_type() {
                    JsonType::Null => CELL_BYTES,
                    JsonType::String => CELL_BYTES + scan::content_length(cell.text()),
                    _ => return None,
                };
            }
        }
        Some(Self { text, rows, size })
    }
}

impl Default for Cells {
    fn default() -> Self {
        Self { text: "[]".into(), rows: 0, size: 0 }
    }
}

impl<Row: IntoIterator<Item = Option<Cell>>, Cell: AsRef<str>> FromIterator<Row> for Cells {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut cells = Self::default();
        rows.into_iter().for_each(|row| cells.push(row));
        cells
    }
}

impl Serialize for Cells {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        JsonRef::written(&self.text).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::measured(json::deserialize_text(deserializer)?)
            .ok_or_else(|| D::Error::custom("expected rows of text"))
    }
}
