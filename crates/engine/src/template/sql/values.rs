//! A value as a SQL expression.

use std::borrow::Cow;
use std::collections::HashMap;

use super::quoting::{identifier, string};
use crate::json::{JsonRef, JsonType};
use crate::template::resolve::Resolved;
use crate::template::{MAX_EXPANDED_ROWS, check_size};
use crate::value::json_rows;
use crate::{Column, ColumnKind, Failure, Rows, Value, sqlstate};

/// PostgreSQL's limit on a target list.
const MAX_COLUMNS: usize = 1664;

/// Numbers and booleans are bare. The rest are untyped literals, which coerce to where they go.
pub fn expression(value: &Resolved, name: &str) -> Result<String, Failure> {
    Ok(match value {
        Resolved::Table(value) if value.row_count() > Some(MAX_EXPANDED_ROWS) => {
            let message = format!("${name}.* exceeds the limit of {MAX_EXPANDED_ROWS} rows");
            return Err(Failure::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Use df.for_each, or keep the rows in a table."));
        }
        Resolved::Table(value) => match &**value {
            Value::Rows(rows) => table(rows, name)?,
            Value::Json(json) => table(
                &json_rows(json.root()).map_or_else(|| Ok(Rows::default()), |rows| rows_of(rows, name))?,
                name,
            )?,
        },
        Resolved::Cell(text, column) => match column.kind {
            ColumnKind::Bool => value.to_text().into(),
            ColumnKind::Int | ColumnKind::Float if is_plain_number(text) => text.clone(),
            ColumnKind::Float => typed(Some(text), column),
            _ => string(&value.to_text()),
        },
        Resolved::Null => value.to_text().into(),
        Resolved::Json(json) => match json.root().json_type() {
            JsonType::Bool | JsonType::Number => json.to_string(),
            _ => string(&value.to_text()),
        },
    })
}

/// NaN, the infinities and negative zero have no bare form.
fn is_plain_number(text: &str) -> bool {
    text != "-0" && text.parse::<serde_json::Number>().is_ok()
}

fn typed(cell: Option<&str>, column: &Column) -> String {
    // An anonymous record has no input function, so its text is all that can be passed on.
    let is_record = column
        .sql_type
        .replace('"', "")
        .strip_prefix("pg_catalog.")
        .is_some_and(|name| matches!(name, "record" | "record[]" | "_record"));
    let sql_type = if is_record { "pg_catalog.text" } else { &column.sql_type };
    format!("{}::{sql_type}", cell.map_or_else(|| "NULL".into(), string))
}

fn table(rows: &Rows, name: &str) -> Result<String, Failure> {
    let (count, alias) = (rows.rows.len(), identifier(name));
    if rows.columns.is_empty() {
        return Ok(format!("(SELECT FROM pg_catalog.generate_series(1, {count})) AS {alias}"));
    }
    let cells = |row: &mut dyn Iterator<Item = Option<Cow<str>>>| {
        rows.columns
            .iter()
            .map(|column| typed(row.next().flatten().as_deref(), column))
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut source = if count == 0 {
        format!("SELECT {} WHERE false", cells(&mut std::iter::empty()))
    } else {
        String::new()
    };
    for mut row in rows.rows.iter() {
        source += if source.is_empty() { "VALUES" } else { "," };
        source += &format!(" ({})", cells(&mut row));
        check_size(source.len())?;
    }
    let names: Vec<String> = rows.keys().iter().map(|key| identifier(key)).collect();
    Ok(format!("({source}) AS {alias}({})", names.join(", ")))
}

/// Rows that have passed through JSON, typed by what JSON still tells.
fn rows_of(objects: JsonRef<'_>, name: &str) -> Result<Rows, Failure> {
    let keys: Vec<_> = objects
        .items()
        .take(1)
        .flat_map(JsonRef::members)
        .map(|(key, _)| key)
        .take(MAX_COLUMNS + 1)
        .collect();
    if keys.len() > MAX_COLUMNS {
        let message = format!("${name}.* exceeds the limit of {MAX_COLUMNS} columns");
        return Err(Failure::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
    }
    let table = objects.items().map(|row| {
        let mut cells: HashMap<_, _> =
            row.members().filter(|(_, cell)| cell.json_type() != JsonType::Null).collect();
        keys.iter().map(move |key| cells.remove(key))
    });
    let mut kinds = vec![None; keys.len()];
    for (column, cell) in table.clone().flat_map(Iterator::enumerate) {
        let Some(cell) = cell else { continue };
        let own = match cell.json_type() {
            JsonType::String => ColumnKind::Text,
            JsonType::Bool => ColumnKind::Bool,
            JsonType::Number if cell.text().parse::<i64>().is_ok() => ColumnKind::Int,
            JsonType::Number => ColumnKind::Numeric,
            JsonType::Null | JsonType::Array | JsonType::Object => ColumnKind::Json,
        };
        kinds[column] = Some(match (kinds[column].unwrap_or(own), own) {
            (others, own) if others == own => own,
            (ColumnKind::Int | ColumnKind::Numeric, ColumnKind::Int | ColumnKind::Numeric) => {
                ColumnKind::Numeric
            }
            _ => ColumnKind::Json,
        });
    }
    let column = |(key, kind): (&Cow<str>, Option<ColumnKind>)| {
        let kind = kind.unwrap_or(ColumnKind::Text);
        let sql_type = match kind {
            ColumnKind::Text => "text",
            ColumnKind::Bool => "bool",
            ColumnKind::Int => "int8",
            ColumnKind::Numeric => "numeric",
            _ => "jsonb",
        };
        Column { name: key.to_string(), sql_type: format!("pg_catalog.{sql_type}"), kind }
    };
    let columns: Vec<Column> = keys.iter().zip(kinds).map(column).collect();
    let rows = table
        .map(|row| {
            row.zip(&columns).map(|(cell, column)| {
                cell.map(
                    |cell| if column.kind == ColumnKind::Text { cell.to_plain() } else { cell.text().into() },
                )
            })
        })
        .collect();
    Ok(Rows { columns, rows, changed: false })
}
