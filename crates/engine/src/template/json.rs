//! JSON templates: a reference is a value outside a string, and escaped content inside one.

use serde::de::IgnoredAny;
use serde_json::Number;

use super::resolve::{Hit, Resolved, Resolver};
use super::text::{content, substitute};
use crate::{ColumnKind, Failure, Json};

pub fn render(template: &str, resolver: &Resolver) -> Result<String, Failure> {
    let mut strings = StringTracker::default();
    let whole = template.trim().len();
    substitute(template, |out, at| {
        let rest = &template[at..];
        strings.advance(template.as_bytes(), at);
        if at < strings.escape_end {
            return Ok(None);
        }
        let Some(hit) = resolver.hit(rest)? else { return Ok(None) };
        match strings.string_start {
            None => push_value(out, &hit, hit.length == whole),
            Some(start)
                if start + 1 == at
                    && matches!(hit.value, Resolved::Null)
                    && rest[hit.length..].starts_with('"') =>
            {
                out.pop();
                out.push_str("null");
                return Ok(Some(hit.length + 1));
            }
            Some(_) => {
                let quoted = Json::of(&content(&hit.value));
                out.push_str(&quoted.text()[1..quoted.text().len() - 1]);
            }
        }
        Ok(Some(hit.length))
    })
}

/// Whether a body with no Content-Type is to be escaped as JSON.
pub fn starts_as_json(template: &str) -> bool {
    let template = template.trim_start();
    if let Some(rest) = template.strip_prefix('{') {
        return rest.trim_start().starts_with(['"', '}', '$', '{']);
    }
    template.strip_prefix('[').map(str::trim_start).is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit() || "\"{[]$-".contains(c))
            || ["true", "false", "null"].iter().any(|word| rest.starts_with(word))
    })
}

/// One JSON value, whatever the value holds.
fn push_value(out: &mut String, hit: &Hit, is_whole_template: bool) {
    match &hit.value {
        Resolved::Cell(text, column)
            if column.kind == ColumnKind::Numeric && text.parse::<Number>().is_ok() =>
        {
            return out.push_str(text);
        }
        Resolved::Null | Resolved::Table(_) => {}
        value => {
            // A variable has no type but its text, and a whole body may have been built as text.
            let text = value.to_text();
            let may_be_json =
                hit.is_variable || is_whole_template && text.trim_start().starts_with(['{', '[']);
            if may_be_json && serde_json::from_str::<IgnoredAny>(&text).is_ok() {
                return out.push_str(&text);
            }
        }
    }
    out.push_str(hit.value.to_json().text());
}

/// Tracks strings through the template. References hold no quote or backslash, so it reads them too.
#[derive(Default)]
struct StringTracker {
    at: usize,
    string_start: Option<usize>,
    /// No value may begin before this, or it would complete a backslash escape.
    escape_end: usize,
}

impl StringTracker {
    fn advance(&mut self, bytes: &[u8], to: usize) {
        while self.at < to {
            match bytes[self.at] {
                b'"' => self.string_start = self.string_start.xor(Some(self.at)),
                b'\\' if self.string_start.is_some() => {
                    self.at += 1;
                    self.escape_end = self.at + if bytes[self.at] == b'u' { 5 } else { 1 };
                }
                _ => {}
            }
            self.at += 1;
        }
    }
}
