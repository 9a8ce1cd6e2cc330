//! Substitution of `$results` and `{variables}`. See docs/substitution.md for the rules.
//!
//! Each kind of template is read once, left to right. What is inserted is escaped for where it
//! lands and is never searched for references. No error message holds a substituted value.

mod http;
mod json;
mod parts;
mod path;
mod reference;
mod resolve;
mod sql;
mod text;
mod url;

use std::collections::BTreeSet;
use std::rc::Rc;

use outlast_graph::{Graph, Kind};

pub use self::http::http;
pub use self::parts::Parts;
pub(crate) use self::reference::{Mention, Reference};
use self::resolve::Resolver;
pub(crate) use self::sql::{mentions as sql_mentions, placeholder as placeholder_sql};

use crate::json::ParseError;
use crate::{Failure, Json, Value, sqlstate};

/// How long a statement, URL, header or body may be after substitution, in bytes.
pub const MAX_RENDERED_BYTES: usize = 64 << 20;
/// How many rows `$name.*` may spell out in SQL.
pub const MAX_EXPANDED_ROWS: usize = 10_000;

/// What a template can refer to.
pub trait Scope {
    fn result(&self, name: &str) -> Option<Rc<Value>>;

    /// For a large result that is bound: what earlier templates found in it.
    fn parts(&self, _name: &str) -> Option<Rc<Parts>> {
        None
    }

    /// False once a result could not be read, and something stands in for it.
    fn is_sound(&self) -> bool {
        true
    }

    /// Also answers for `sys_instance_id` and `sys_label`.
    fn variable(&self, name: &str) -> Option<&str>;

    /// Whether anything in the workflow could bind the name. If not, `$name?` in a string is text.
    fn declares(&self, _name: &str) -> bool {
        true
    }

    /// The limit on one result, which says how much a template may refer to.
    fn max_result_bytes(&self) -> usize {
        0
    }
}

/// A SQL step's statements, for a session with the given `standard_conforming_strings`.
pub fn sql(text: &str, scope: &dyn Scope, standard_conforming_strings: bool) -> Result<String, Failure> {
    sql::render(text, &Resolver::new(scope), standard_conforming_strings)
}

/// A JSON template, such as the input of `df.call`.
pub fn json(text: &str, scope: &dyn Scope) -> Result<Json, Failure> {
    Json::parse(&json::render(text, &Resolver::new(scope))?).map_err(|error| {
        Failure::new(
            sqlstate::INVALID_TEXT_REPRESENTATION,
            "the template is not valid JSON after substitution",
        )
        .with_detail(match error {
            ParseError::Syntax(error) => {
                format!("The fault is at line {}, column {}.", error.line(), error.column())
            }
            other => format!("The fault is that {other}."),
        })
        .with_hint("Check that every $name in it is bound before this step.")
    })
}

/// Plain text, such as the message of `df.fail`.
pub fn text(text: &str, scope: &dyn Scope) -> Result<String, Failure> {
    let rendered = text::raw(text, &Resolver::new(scope))?;
    check_no_nul(&rendered).map(|()| rendered)
}

/// The value of `df.break`: JSON if the template is, else a string.
pub fn json_or_text(template: &str, scope: &dyn Scope) -> Result<Json, Failure> {
    Json::parse(&json::render(template, &Resolver::new(scope))?)
        .or_else(|_| text(template, scope).map(|text| Json::of(&text)))
}

/// The value at a path such as `a.b.0`. Text that holds a JSON array or object gives that JSON.
pub fn lookup(path: &str, scope: &dyn Scope) -> Result<Rc<Value>, Failure> {
    let source = format!("${}", path.strip_prefix('$').unwrap_or(path));
    let not_found = || Failure::new(sqlstate::UNDEFINED_OBJECT, format!("result {source} not found"));
    let reference = Reference::at(&source).filter(|found| found.text == source).ok_or_else(not_found)?;
    if reference.path.is_empty() {
        return scope.result(reference.name).ok_or_else(not_found);
    }
    let json = Resolver::new(scope).result(&reference)?.ok_or_else(not_found)?.to_json();
    let embedded = json.root().as_str().and_then(|text| Json::parse_container(&text));
    Ok(Rc::new(Value::Json(embedded.unwrap_or(json))))
}

/// Every result that the text may refer to, and perhaps more.
pub fn names(text: &str) -> BTreeSet<&str> {
    references(text).map(|reference| reference.name).collect()
}

pub(crate) fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    text.match_indices('$').filter_map(|(at, _)| Reference::at(&text[at..]))
}

/// Every variable that the graph may use, so that no others need be copied into an instance.
pub fn variables(graph: &Graph) -> BTreeSet<String> {
    let texts = graph.kinds().flat_map(Kind::templates);
    let names = texts
        .flat_map(|text| text.match_indices('{').filter_map(|(at, _)| reference::variable_at(&text[at..])));
    names.map(str::to_owned).collect()
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    if bytes <= MAX_RENDERED_BYTES {
        return Ok(());
    }
    Err(Failure::new(
        sqlstate::PROGRAM_LIMIT_EXCEEDED,
        format!("the text exceeds {MAX_RENDERED_BYTES} bytes after substitution"),
    )
    .with_hint("Keep large values in a table and pass their keys between steps."))
}

fn check_no_nul(text: &str) -> Result<(), Failure> {
    if text.contains('\0') {
        return Err(Failure::new(
            sqlstate::CHARACTER_NOT_IN_REPERTOIRE,
            "a substituted value contains a NUL character",
        )
        .with_detail("PostgreSQL cannot hold that character in text."));
    }
    Ok(())
}
