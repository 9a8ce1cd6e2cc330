//! URL templates: a result fills in a part of the URL and cannot change its structure.

use std::ops::Range;

use super::reference::Reference;
use super::resolve::Resolver;
use super::text::{content, push_percent_encoded, substitute};
use crate::{Failure, sqlstate};

pub fn render(template: &str, resolver: &Resolver) -> Result<String, Failure> {
    let query_start = query_start(template);
    let mut encoded = Vec::new();
    let url = substitute(template, |out, at| {
        let hit = match Reference::at(&template[at..]) {
            Some(reference) if query_start == Some(at + reference.text.len() - 1) => {
                resolver.result_hit(&reference.without_question_mark())?
            }
            _ => resolver.hit(&template[at..])?,
        };
        let Some(hit) = hit else { return Ok(None) };
        let start = out.len();
        if at == 0 || hit.is_variable {
            out.push_str(&content(&hit.value));
        } else {
            push_percent_encoded(out, &content(&hit.value));
            encoded.push(start..out.len());
        }
        Ok(Some(hit.length))
    })?;
    if url.contains(|c: char| c.is_ascii_control()) {
        return Err(Failure::new(sqlstate::INVALID_PARAMETER_VALUE, "the URL contains a control character"));
    }
    check_structure(&url, &encoded).map(|()| url)
}

/// The `?` that begins the query. In `/users/$id?full=1` it does not make `$id` optional.
fn query_start(template: &str) -> Option<usize> {
    let begins_key = |c: char| c.is_alphanumeric() || "_${".contains(c);
    template.match_indices('?').map(|(at, _)| at).find(|at| template[at + 1..].starts_with(begins_key))
}

/// Percent-encoding leaves dots alone, and a dot has meaning in a host and in a path.
fn check_structure(url: &str, encoded: &[Range<usize>]) -> Result<(), Failure> {
    let before_query = &url[..url.find(['?', '#']).unwrap_or(url.len())];
    let host_start = before_query.find("://").map_or(0, |at| at + 3);
    let mut values = encoded.iter().peekable();
    let mut start = host_start;
    for segment in before_query[host_start..].split('/') {
        let end = start + segment.len();
        while let Some(value) = values.next_if(|value| value.start <= end) {
            if start == host_start {
                let extends_label = url[..value.start].ends_with(|c: char| c.is_alphanumeric());
                if extends_label && url[value.clone()].contains('.') {
                    return Err(Failure::new(
                        sqlstate::INVALID_PARAMETER_VALUE,
                        "a substituted value would change the URL's host",
                    )
                    .with_hint("Put a / between the host and the reference."));
                }
            } else if is_dot_segment(segment) {
                return Err(Failure::new(
                    sqlstate::INVALID_PARAMETER_VALUE,
                    "a substituted value makes a \".\" or \"..\" segment in the URL",
                )
                .with_detail("The request would go to another path."));
            }
        }
        start = end + 1;
    }
    Ok(())
}

fn is_dot_segment(segment: &str) -> bool {
    [".", "..", "%2e", ".%2e", "%2e.", "%2e%2e"].iter().any(|dots| segment.eq_ignore_ascii_case(dots))
}
