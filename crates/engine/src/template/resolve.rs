//! From a reference to the value that it stands for.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::Scope;
use super::path::{Budget, Miss, Visited};
use super::reference::{Reference, variable_at};
use crate::json::{Json, JsonRef};
use crate::value::json_rows;
use crate::{Column, ColumnKind, Failure, Rows, Value, sqlstate};

/// What one template may keep in memory, in results of the largest size, and at least.
const BUDGET_RESULTS: usize = 16;
const MIN_BUDGET_BYTES: usize = 256 << 20;

/// A value on its way into a template.
#[derive(Clone)]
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
            Self::Json(json) => json.root().to_plain(),
            Self::Table(_) => self.to_json().to_string().into(),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::default(),
            Self::Cell(text, column) => column.kind.to_json(Some(text)),
            Self::Json(json) => json.clone(),
            Self::Table(value) => match &**value {
                Value::Rows(rows) => rows.objects(),
                Value::Json(json) => json_rows(json.root()).map(JsonRef::to_json).unwrap_or_default(),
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

/// A result that the template has referred to.
struct Loaded {
    value: Rc<Value>,
    /// Of a SQL result: each key's column, and the first row.
    columns: HashMap<String, usize>,
    first_row: Option<Vec<Option<String>>>,
    /// The JSON that paths have entered: a cell of the first row, or under `None` the value itself or its rows.
    entered: RefCell<HashMap<Option<usize>, Option<Rc<Visited>>>>,
}

/// Resolves the references of one template, loading and parsing nothing twice.
pub struct Resolver<'a> {
    scope: &'a dyn Scope,
    results: RefCell<HashMap<String, Rc<Loaded>>>,
    budget: Budget,
}

impl<'a> Resolver<'a> {
    pub fn new(scope: &'a dyn Scope) -> Self {
        Self { scope, results: RefCell::default(), budget: Budget::new(budget_bytes(scope)) }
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
        let value = Resolved::Json(Json::of(self.variable(name)?));
        let is_variable = !matches!(name, "sys_instance_id" | "sys_label");
        Some(Hit { value, length: name.len() + 2, is_variable })
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.scope.variable(name)
    }

    pub fn is_bound(&self, name: &str) -> Result<bool, Failure> {
        Ok(self.scope.parts(name).is_some() || self.load(name)?.is_some())
    }

    fn load(&self, name: &str) -> Result<Option<Rc<Loaded>>, Failure> {
        if let Some(loaded) = self.results.borrow().get(name) {
            return Ok(Some(Rc::clone(loaded)));
        }
        let Some(value) = self.scope.result(name) else { return Ok(None) };
        let (columns, first_row, bytes) = match &*value {
            Value::Json(json) => (HashMap::new(), None, json.text().len()),
            Value::Rows(rows) => {
                let first_row: Option<Vec<_>> =
                    rows.rows.iter().next().map(|row| row.map(|cell| cell.map(Cow::into_owned)).collect());
                let copied: usize = first_row.iter().flatten().flatten().map(String::len).sum();
                (rows.keys().into_iter().zip(0..).collect(), first_row, rows.rows.stored_bytes() + copied)
            }
        };
        self.budget.spend(bytes);
        if self.budget.is_exceeded() {
            return Err(self.over_budget());
        }
        let loaded = Rc::new(Loaded { value, columns, first_row, entered: RefCell::default() });
        self.results.borrow_mut().insert(name.to_owned(), Rc::clone(&loaded));
        Ok(Some(loaded))
    }

    /// `None` if the reference is to stay as it was written.
    pub fn result(&self, reference: &Reference) -> Result<Option<Resolved>, Failure> {
        match self.scope.parts(reference.name) {
            Some(parts) => parts.get_or_find(reference, || (self.find(reference), self.scope.is_sound())),
            None => self.find(reference),
        }
    }

    fn find(&self, reference: &Reference) -> Result<Option<Resolved>, Failure> {
        let Some(loaded) = self.load(reference.name)? else {
            return Ok((reference.optional && self.scope.declares(reference.name)).then_some(Resolved::Null));
        };
        let found = match &*loaded.value {
            _ if reference.all_rows && reference.path.is_empty() => {
                return table(Rc::clone(&loaded.value), reference).map(Some);
            }
            Value::Rows(rows) => self.in_rows(&loaded, rows, &reference.path),
            Value::Json(json) => self.in_json(&loaded, json, &reference.path).map(Resolved::Json),
        };
        let failure = match found {
            Ok(value) if reference.all_rows => {
                return table(Value::Json(value.to_json()).into(), reference).map(Some);
            }
            Ok(value) => return Ok(Some(value)),
            Err(Miss::OverBudget) => return Err(self.over_budget()),
            Err(_) if reference.optional => return Ok(Some(Resolved::Null)),
            Err(Miss::NoRows) => {
                Failure::new(sqlstate::NO_DATA_FOUND, format!("${} has no rows", reference.name))
            }
            Err(Miss::Null) => {
                Failure::new(sqlstate::NULL_VALUE_NOT_ALLOWED, format!("{} is NULL", reference.text))
            }
            Err(Miss::NoField(at)) => Failure::new(
                sqlstate::UNDEFINED_COLUMN,
                format!("{} has no field '{}'", prefix(reference, at), reference.path[at]),
            ),
        };
        Err(failure
            .with_hint(format!("Write {}? to get NULL instead.", prefix(reference, reference.path.len()))))
    }

    fn in_json(&self, loaded: &Loaded, json: &Json, path: &[&str]) -> Result<Json, Miss> {
        let mut entered = loaded.entered.borrow_mut();
        let root =
            Rc::clone(entered.entry(None).or_default().get_or_insert_with(|| Visited::new(json.clone())));
        let start = if path.is_empty() { root.sole_value(&self.budget)? } else { root };
        start.follow(path, 0, &self.budget)
    }

    fn in_rows(&self, loaded: &Loaded, rows: &Rows, path: &[&str]) -> Result<Resolved, Miss> {
        let enter = |column: Option<usize>, parse: &dyn Fn() -> Option<Json>| {
            let visit = || parse().inspect(|json| self.budget.spend(json.text().len())).map(Visited::new);
            let visited = loaded.entered.borrow_mut().entry(column).or_insert_with(visit).clone();
            if self.budget.is_exceeded() {
                return Err(Miss::OverBudget);
            }
            visited.ok_or(Miss::NoField(1))?.follow(path, 1, &self.budget).map(Resolved::Json)
        };
        let index = match path.first() {
            None => 0,
            Some(key) => match loaded.columns.get(*key) {
                Some(index) => *index,
                None if *key == "row_count" => {
                    return Visited::new(Json::of(&rows.rows.len()))
                        .follow(path, 1, &self.budget)
                        .map(Resolved::Json);
                }
                None if *key == "rows" => return enter(None, &|| Some(rows.objects())),
                None if rows.rows.is_empty() => return Err(Miss::NoRows),
                None => return Err(Miss::NoField(0)),
            },
        };
        let row = loaded.first_row.as_ref().ok_or(Miss::NoRows)?;
        let (Some(column), Some(Some(cell))) = (rows.columns.get(index), row.get(index)) else {
            return Err(Miss::Null);
        };
        match column.kind {
            ColumnKind::Void => Err(Miss::Null),
            ColumnKind::Json => enter(Some(index), &|| Some(column.kind.to_json(Some(cell)))),
            _ if path.len() > 1 => enter(Some(index), &|| Json::parse_container(cell)),
            _ => Ok(Resolved::Cell(cell.clone(), column.clone())),
        }
    }

    fn over_budget(&self) -> Failure {
        let message =
            format!("the results that the step refers to exceed {} bytes", budget_bytes(self.scope));
        Failure::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message)
            .with_detail("JSON that a path enters within a result counts too.")
            .with_hint("Pick out the parts that you need in steps of their own.")
    }
}

fn budget_bytes(scope: &dyn Scope) -> usize {
    scope.max_result_bytes().saturating_mul(BUDGET_RESULTS).max(MIN_BUDGET_BYTES)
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
