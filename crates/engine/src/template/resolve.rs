//! From a reference to the value that it stands for.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::Scope;
use super::reference::{Reference, variable_at};
use crate::value::{first_cell, json_rows, parse_json};
use crate::{Column, ColumnKind, Failure, Rows, Value, sqlstate};

/// A value on its way into a template.
pub enum Resolved {
    /// Nothing there, for a reference that ends in `?`.
    Null,
    /// A cell other than JSON, as PostgreSQL printed it.
    Cell(String, Column),
    Json(Json),
    /// A whole SQL result, for `.*`.
    Table(Rc<Value>),
}

impl Resolved {
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "NULL".into(),
            Self::Cell(text, column) => column.kind.to_text(text),
            Self::Json(Json::String(text)) => text.into(),
            Self::Json(json) => json.to_string().into(),
            Self::Table(_) => self.to_json().to_string().into(),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Cell(text, column) => column.kind.to_json(Some(text)),
            Self::Json(json) => json.clone(),
            Self::Table(value) => match &**value {
                Value::Rows(rows) => rows.objects(),
                Value::Json(json) => json_rows(json).unwrap_or_default().into(),
            },
        }
    }
}

/// Something to insert, and how many bytes of the template it replaces.
pub struct Hit {
    pub value: Resolved,
    pub length: usize,
    /// Set by the workflow's author with `df.setvar`, unlike results and labels.
    pub is_variable: bool,
}

enum Miss {
    NoRows,
    Null,
    /// At this segment of the path.
    NoField(usize),
}

/// Resolves the references of one template, loading and parsing nothing twice.
pub struct Resolver<'a> {
    scope: &'a dyn Scope,
    results: RefCell<HashMap<String, Option<Rc<Value>>>>,
    /// JSON that was held as text, by its path.
    embedded: RefCell<HashMap<String, Option<Rc<Json>>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(scope: &'a dyn Scope) -> Self {
        Self { scope, results: RefCell::default(), embedded: RefCell::default() }
    }

    /// What the text begins with, if that is a reference to something known.
    pub fn hit(&self, text: &str) -> Result<Option<Hit>, Failure> {
        match Reference::at(text) {
            Some(reference) => self.result_hit(&reference),
            None => Ok(self.variable_hit(text)),
        }
    }

    pub fn result_hit(&self, reference: &Reference) -> Result<Option<Hit>, Failure> {
        let length = reference.text.len();
        Ok(self.result(reference)?.map(|value| Hit { value, length, is_variable: false }))
    }

    fn variable_hit(&self, text: &str) -> Option<Hit> {
        let name = variable_at(text)?;
        let value = Resolved::Json(self.variable(name)?.into());
        let is_variable = !matches!(name, "sys_instance_id" | "sys_label");
        Some(Hit { value, length: name.len() + 2, is_variable })
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.scope.variable(name)
    }

    pub fn bound(&self, name: &str) -> Option<Rc<Value>> {
        self.results.borrow_mut().entry(name.into()).or_insert_with(|| self.scope.result(name)).clone()
    }

    /// `None` if the reference is to stay as it was written.
    pub fn result(&self, reference: &Reference) -> Result<Option<Resolved>, Failure> {
        let Some(value) = self.bound(reference.name) else {
            return Ok((reference.optional && self.scope.declares(reference.name)).then_some(Resolved::Null));
        };
        let found = match &*value {
            _ if reference.all_rows && reference.path.is_empty() => return table(value, reference).map(Some),
            Value::Rows(rows) => self.in_rows(rows, reference),
            Value::Json(json) => match json_rows(json).filter(|_| reference.path.is_empty()) {
                Some(rows) => {
                    first_cell(rows).ok_or(Miss::NoRows).and_then(|cell| self.in_json(cell, reference, 0))
                }
                None => self.in_json(json, reference, 0),
            },
        };
        match found {
            Ok(value) if reference.all_rows => {
                table(Value::Json(value.to_json()).into(), reference).map(Some)
            }
            Ok(value) => Ok(Some(value)),
            Err(_) if reference.optional => Ok(Some(Resolved::Null)),
            Err(miss) => Err(miss.failure(reference)),
        }
    }

    fn in_rows(&self, rows: &Rows, reference: &Reference) -> Result<Resolved, Miss> {
        let index = match reference.path.first() {
            None => 0,
            Some(key) => match rows.keys().iter().position(|column| column == key) {
                Some(index) => index,
                None if *key == "row_count" => return self.in_json(&rows.rows.len().into(), reference, 1),
                None if *key == "rows" => {
                    return self.in_embedded(reference, 1, || Some(rows.objects()));
                }
                None if rows.rows.is_empty() => return Err(Miss::NoRows),
                None => return Err(Miss::NoField(0)),
            },
        };
        let row = rows.rows.first().ok_or(Miss::NoRows)?;
        let (Some(column), Some(Some(cell))) = (rows.columns.get(index), row.get(index)) else {
            return Err(Miss::Null);
        };
        let taken = reference.path.len().min(1);
        match column.kind {
            ColumnKind::Void => Err(Miss::Null),
            ColumnKind::Json => self.in_embedded(reference, taken, || Some(column.kind.to_json(Some(cell)))),
            _ if reference.path.len() > 1 => self.in_embedded(reference, 1, || parse_container(cell)),
            _ => Ok(Resolved::Cell(cell.clone(), column.clone())),
        }
    }

    /// Follows the path from its segment `from`.
    fn in_json(&self, mut json: &Json, reference: &Reference, from: usize) -> Result<Resolved, Miss> {
        for (at, segment) in reference.path.iter().enumerate().skip(from) {
            json = match (json, json_rows(json)) {
                (Json::String(text), _) => return self.in_text(text, reference, at),
                (Json::Null, _) => return Err(Miss::Null),
                (Json::Array(items), _) => segment.parse().ok().and_then(|index: usize| items.get(index)),
                (_, Some([])) => Some(json.get(segment).ok_or(Miss::NoRows)?),
                (_, Some([row, ..])) => row.get(segment).or_else(|| json.get(segment)),
                (_, None) => json.get(segment),
            }
            .ok_or(Miss::NoField(at))?;
        }
        if json.is_null() { Err(Miss::Null) } else { Ok(Resolved::Json(json.clone())) }
    }

    fn in_text(&self, text: &str, reference: &Reference, at: usize) -> Result<Resolved, Miss> {
        // The mark keeps this apart from a JSON cell at the same path, whose value is this string.
        let key = format!("{}\"", prefix(reference, at));
        self.in_cached(key, reference, at, || parse_container(text))
    }

    fn in_embedded(
        &self,
        reference: &Reference,
        at: usize,
        load: impl FnOnce() -> Option<Json>,
    ) -> Result<Resolved, Miss> {
        self.in_cached(prefix(reference, at), reference, at, load)
    }

    fn in_cached(
        &self,
        key: String,
        reference: &Reference,
        at: usize,
        load: impl FnOnce() -> Option<Json>,
    ) -> Result<Resolved, Miss> {
        let json = self.embedded.borrow_mut().entry(key).or_insert_with(|| load().map(Rc::new)).clone();
        self.in_json(json.as_deref().ok_or(Miss::NoField(at))?, reference, at)
    }
}

/// The reference up to, and without, its segment `end`.
fn prefix(reference: &Reference, end: usize) -> String {
    reference.path[..end].iter().fold(format!("${}", reference.name), |text, segment| text + "." + segment)
}

fn table(value: Rc<Value>, reference: &Reference) -> Result<Resolved, Failure> {
    if value.row_count().is_some() {
        return Ok(Resolved::Table(value));
    }
    let name = prefix(reference, reference.path.len());
    Err(Failure::new(
        sqlstate::WRONG_OBJECT_TYPE,
        format!("{name} is not a SQL result, so .* cannot expand it"),
    )
    .with_hint(format!("For a JSON array, use jsonb_array_elements({name}).")))
}

/// The JSON object or array that the text holds.
pub fn parse_container(text: &str) -> Option<Json> {
    text.trim_start().starts_with(['{', '[']).then(|| parse_json(text)).flatten()
}

impl Miss {
    fn failure(&self, reference: &Reference) -> Failure {
        let failure = match *self {
            Self::NoRows => Failure::new(sqlstate::NO_DATA_FOUND, format!("${} has no rows", reference.name)),
            Self::Null => {
                Failure::new(sqlstate::NULL_VALUE_NOT_ALLOWED, format!("{} is NULL", reference.text))
            }
            Self::NoField(at) => Failure::new(
                sqlstate::UNDEFINED_COLUMN,
                format!("{} has no field '{}'", prefix(reference, at), reference.path[at]),
            ),
        };
        failure.with_hint(format!("Write {}? to get NULL instead.", prefix(reference, reference.path.len())))
    }
}
