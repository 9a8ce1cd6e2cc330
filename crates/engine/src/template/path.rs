//! Follows a reference's path through JSON text.
//!
//! A template may refer to one large value thousands of times. So a large container that a path enters keeps an
//! index of where its children begin, and no later path scans it again.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use crate::json::{Json, JsonRef, JsonType, scan};
use crate::value::json_rows;

/// A value of up to this many bytes is scanned each time, so that what is kept doesn't grow with the template.
const SMALL_BYTES: usize = 1024;

/// Why a path leads to no value.
pub enum Miss {
    NoRows,
    Null,
    /// At this segment of the path.
    NoField(usize),
    OverBudget,
}

/// The bytes that one template may still keep in memory.
pub struct Budget(Cell<Option<usize>>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Cell::new(Some(bytes)))
    }

    pub fn spend(&self, bytes: usize) {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(bytes)));
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }
}

/// A value within a document, and what paths have learnt of it.
pub struct Visited {
    document: Json,
    range: Range<usize>,
    index: OnceCell<Index>,
    /// The large children, by the offset that the index has for them.
    children: RefCell<HashMap<usize, Rc<Visited>>>,
}

/// Offsets count from the value's start. PostgreSQL stores no value of over 1 GB, so they fit.
enum Index {
    Array(Vec<u32>),
    /// Where the keys are, sorted by key; and whether it is a SQL result that has become JSON.
    Object(Vec<u32>, bool),
    /// The array or object that a string holds.
    String(Option<Rc<Visited>>),
    Other,
}

impl Visited {
    pub fn new(document: Json) -> Rc<Self> {
        let whole = 0..document.text().len();
        Self::part(document, whole)
    }

    fn part(document: Json, range: Range<usize>) -> Rc<Self> {
        Rc::new(Self { document, range, index: OnceCell::new(), children: RefCell::default() })
    }

    /// The value at the path, from its segment `from` on.
    pub fn follow(mut self: Rc<Self>, path: &[&str], from: usize, budget: &Budget) -> Result<Json, Miss> {
        for (at, segment) in path.iter().enumerate().skip(from) {
            if let Index::String(embedded) = self.index(budget) {
                self = embedded.clone().ok_or(Miss::NoField(at))?;
            }
            if budget.is_exceeded() {
                return Err(Miss::OverBudget);
            }
            self = match self.first_row(budget) {
                _ if self.json().json_type() == JsonType::Null => return Err(Miss::Null),
                Some(None) => Some(self.child(segment, budget).ok_or(Miss::NoRows)?),
                Some(Some(row)) => row.child(segment, budget).or_else(|| self.child(segment, budget)),
                None => self.child(segment, budget),
            }
            .ok_or(Miss::NoField(at))?;
        }
        match self.json().json_type() {
            JsonType::Null => Err(Miss::Null),
            _ if self.range.len() == self.document.text().len() => Ok(self.document.clone()),
            _ => Ok(self.json().to_json()),
        }
    }

    /// What `$name` alone stands for: the first cell of a SQL result, or the whole of any other value.
    pub fn sole_value(self: Rc<Self>, budget: &Budget) -> Result<Rc<Self>, Miss> {
        let Some(row) = self.first_row(budget) else { return Ok(self) };
        let first_cell = |row: Rc<Self>| row.child_after(scan::children(row.json().text()).next()?.end);
        row.and_then(first_cell).ok_or(Miss::NoRows)
    }

    /// `None` unless this is a SQL result.
    fn first_row(&self, budget: &Budget) -> Option<Option<Rc<Self>>> {
        let is_rows = self.json().json_type() == JsonType::Object
            && matches!(self.index(budget), Index::Object(_, true));
        is_rows.then(|| self.child("rows", budget)?.child_after(1))
    }

    fn json(&self) -> JsonRef<'_> {
        JsonRef::written(&self.document.text()[self.range.clone()])
    }

    fn child(&self, segment: &str, budget: &Budget) -> Option<Rc<Self>> {
        self.child_after(match self.index(budget) {
            Index::Array(items) => *items.get(segment.parse::<usize>().ok()?)? as usize,
            Index::Object(keys, _) => {
                // A segment has no character that needs an escape.
                let (text, wanted) = (self.json().text(), format!("\"{segment}\""));
                let found =
                    keys.binary_search_by(|at| scan::string_at(text, *at as usize).cmp(&wanted)).ok()?;
                keys[found] as usize + wanted.len()
            }
            Index::String(_) | Index::Other => return None,
        })
    }

    fn child_after(&self, offset: usize) -> Option<Rc<Self>> {
        if let Some(child) = self.children.borrow().get(&offset) {
            return Some(Rc::clone(child));
        }
        let child = Self::part(
            self.document.clone(),
            scan::value_from(self.document.text(), self.range.start + offset)?,
        );
        if child.range.len() > SMALL_BYTES {
            self.children.borrow_mut().insert(offset, Rc::clone(&child));
        }
        Some(child)
    }

    fn index(&self, budget: &Budget) -> &Index {
        self.index.get_or_init(|| {
            let (json, text) = (self.json(), self.json().text());
            let starts = scan::children(text).map(|child| child.start as u32);
            let index = match json.json_type() {
                JsonType::Array => Index::Array(starts.collect()),
                JsonType::Object => {
                    let mut keys: Vec<u32> = starts.step_by(2).collect();
                    let key = |at: &u32| scan::string_at(text, *at as usize);
                    keys.sort_unstable_by_key(key);
                    let is_rows = keys.len() == 2 && json_rows(json).is_some();
                    Index::Object(keys, is_rows)
                }
                JsonType::String => {
                    Index::String(json.as_str().and_then(|text| Json::parse_container(&text)).map(Self::new))
                }
                JsonType::Null | JsonType::Bool | JsonType::Number => Index::Other,
            };
            if text.len() > SMALL_BYTES {
                budget.spend(match &index {
                    Index::Array(starts) | Index::Object(starts, _) => size_of_val(&starts[..]),
                    Index::String(embedded) => embedded.as_ref().map_or(0, |embedded| embedded.range.len()),
                    Index::Other => 0,
                });
            }
            index
        })
    }
}
