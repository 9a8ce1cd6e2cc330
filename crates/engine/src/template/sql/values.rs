//! A value as a SQL expression.

use serde_json::Value as Json;

use super::quoting::{identifier, string};
use crate::template::resolve::Resolved;
use crate::template::{MAX_EXPANDED_ROWS, check_size};
use crate::value::json_rows;
use crate::{Column, ColumnKind, Failure, Rows, Value, sqlstate};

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
            Value::Json(json) => table(&rows_of(json_rows(json).unwrap_or_default()), name)?,
        },
        Resolved::Cell(text, column) => match column.kind {
            ColumnKind::Bool => value.to_text().into(),
            ColumnKind::Int | ColumnKind::Float if is_plain_number(text) => text.clone(),
            ColumnKind::Float => typed(Some(text), column),
            _ => string(&value.to_text()),
        },
        Resolved::Null | Resolved::Json(Json::Bool(_) | Json::Number(_)) => value.to_text().into(),
        Resolved::Json(_) => string(&value.to_text()),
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
    let cells = |row: &[Option<String>]| {
        let cell = |(at, column)| typed(row.get(at).and_then(Option::as_deref), column);
        rows.columns.iter().enumerate().map(cell).collect::<Vec<_>>().join(",")
    };
    let mut source = if count == 0 { format!("SELECT {} WHERE false", cells(&[])) } else { String::new() };
    for row in &rows.rows {
        source += if source.is_empty() { "VALUES" } else { "," };
        source += &format!(" ({})", cells(row));
        check_size(source.len())?;
    }
    let names: Vec<String> = rows.keys().iter().map(|key| identifier(key)).collect();
    Ok(format!("({source}) AS {alias}({})", names.join(", ")))
}

/// Rows that have passed through JSON, typed by what JSON still tells.
fn rows_of(objects: &[Json]) -> Rows {
    let keys = objects.first().and_then(Json::as_object).into_iter().flat_map(|object| object.keys());
    let column = |name: &String| {
        let all = |is: fn(&Json) -> bool| {
            objects.iter().map(|row| &row[name]).all(|cell| cell.is_null() || is(cell))
        };
        let (sql_type, kind) = match () {
            () if all(Json::is_string) => ("text", ColumnKind::Text),
            () if all(Json::is_boolean) => ("bool", ColumnKind::Bool),
            () if all(Json::is_i64) => ("int8", ColumnKind::Int),
            () if all(Json::is_number) => ("numeric", ColumnKind::Numeric),
            () => ("jsonb", ColumnKind::Json),
        };
        Column { name: name.clone(), sql_type: format!("pg_catalog.{sql_type}"), kind }
    };
    let columns: Vec<Column> = keys.map(column).collect();
    let cell = |row: &Json, column: &Column| match &row[&column.name] {
        Json::Null => None,
        Json::String(text) if column.kind == ColumnKind::Text => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let rows = objects.iter().map(|row| columns.iter().map(|column| cell(row, column)).collect()).collect();
    Rows { columns, rows, changed: false }
}
