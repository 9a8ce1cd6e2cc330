//! Substitution of `$results` and `{variables}`. See docs/substitution.md for the rules.
//!
//! Each kind of template is read once, left to right. What is inserted is escaped for where it
//! lands and is never searched for references. No error message holds a substituted value.

mod http;
mod json;
mod reference;
mod resolve;
mod sql;
mod text;
mod url;

use std::collections::BTreeSet;
use std::rc::Rc;

use outlast_graph::{Graph, HttpPayload, Kind};
use serde_json::Value as Json;

pub use self::http::http;
pub(crate) use self::reference::{Mention, Reference};
use self::resolve::Resolver;
pub(crate) use self::sql::{mentions as sql_mentions, placeholder as placeholder_sql};
use crate::value::parse_json;
use crate::{Failure, Value, sqlstate};

/// How long a statement, URL, header or body may be after substitution, in bytes.
pub const MAX_RENDERED_BYTES: usize = 64 << 20;
/// How many rows `$name.*` may spell out in SQL.
pub const MAX_EXPANDED_ROWS: usize = 10_000;

/// What a template can refer to.
pub trait Scope {
    fn result(&self, name: &str) -> Option<Rc<Value>>;

    /// Also answers for `sys_instance_id` and `sys_label`.
    fn variable(&self, name: &str) -> Option<&str>;

    /// Whether anything in the workflow could bind the name. If not, `$name?` in a string is text.
    fn declares(&self, _name: &str) -> bool {
        true
    }
}

/// A SQL step's statements, for a session with the given `standard_conforming_strings`.
pub fn sql(text: &str, scope: &dyn Scope, standard_conforming_strings: bool) -> Result<String, Failure> {
    sql::render(text, &Resolver::new(scope), standard_conforming_strings)
}

/// A JSON template, such as the input of `df.call`.
pub fn json(text: &str, scope: &dyn Scope) -> Result<Json, Failure> {
    crate::json::parse(&json::render(text, &Resolver::new(scope))?).map_err(|error| {
        Failure::new(
            sqlstate::INVALID_TEXT_REPRESENTATION,
            "the template is not valid JSON after substitution",
        )
        .with_detail(format!("The fault is at line {}, column {}.", error.line(), error.column()))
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
    match parse_json(&json::render(template, &Resolver::new(scope))?) {
        Some(json) => Ok(json),
        None => text(template, scope).map(Json::String),
    }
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
    let embedded = json.as_str().and_then(resolve::parse_container);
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
    let texts = graph.kinds().flat_map(templates);
    let names = texts
        .flat_map(|text| text.match_indices('{').filter_map(|(at, _)| reference::variable_at(&text[at..])));
    names.map(str::to_owned).collect()
}

/// The texts of a node that are subject to substitution. Only the variables and results that these name are kept
/// for it, so the match has no wildcard.
pub fn templates(kind: &Kind) -> Vec<&str> {
    match kind {
        Kind::Sql { query: text }
        | Kind::Fail { message: text }
        | Kind::Break { value: Some(text) }
        | Kind::Call { input: Some(text), .. } => vec![text],
        Kind::Http(http) => {
            let mut texts = vec![&http.url];
            texts.extend(http.headers.iter().map(|(_, value)| value));
            match &http.payload {
                HttpPayload::None => {}
                HttpPayload::Body(body) => texts.push(body),
                HttpPayload::Multipart(parts) => texts.extend(
                    parts
                        .iter()
                        .flat_map(|part| [&part.name, &part.data_b64].into_iter().chain(&part.filename)),
                ),
            }
            texts.into_iter().map(String::as_str).collect()
        }
        Kind::Break { value: None }
        | Kind::Call { input: None, .. }
        | Kind::Sleep(_)
        | Kind::WaitSchedule { .. }
        | Kind::Signal { .. }
        | Kind::Then { .. }
        | Kind::Join { .. }
        | Kind::Race { .. }
        | Kind::If { .. }
        | Kind::Loop { .. }
        | Kind::Retry { .. }
        | Kind::Expect { .. }
        | Kind::Timeout { .. }
        | Kind::Catch { .. }
        | Kind::WithUndo { .. }
        | Kind::ForEach(_) => Vec::new(),
    }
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
