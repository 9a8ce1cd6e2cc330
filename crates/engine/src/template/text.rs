//! Templates with no structure of their own.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::check_size;
use super::resolve::{Hit, Resolved, Resolver};
use crate::Failure;

/// Copies the template, offering `insert` each place where a reference may begin. It is given the
/// output so far and an offset in the template, and says how many bytes from there it replaced.
pub fn substitute(
    template: &str,
    mut insert: impl FnMut(&mut String, usize) -> Result<Option<usize>, Failure>,
) -> Result<String, Failure> {
    let mut out = String::with_capacity(template.len());
    let mut copied = 0;
    for (at, _) in template.match_indices(['$', '{']) {
        out.push_str(&template[copied..at]);
        copied = at + insert(&mut out, at)?.unwrap_or(0);
        check_size(out.len())?;
    }
    out.push_str(&template[copied..]);
    check_size(out.len()).map(|()| out)
}

/// [`substitute`] for a template in which every known reference counts.
pub fn substitute_all(
    template: &str,
    resolver: &Resolver,
    mut push: impl FnMut(&mut String, &Hit, usize),
) -> Result<String, Failure> {
    substitute(template, |out, at| {
        Ok(resolver.hit(&template[at..])?.inspect(|hit| push(out, hit, at)).map(|hit| hit.length))
    })
}

pub fn raw(template: &str, resolver: &Resolver) -> Result<String, Failure> {
    substitute_all(template, resolver, |out, hit, _| out.push_str(&hit.value.to_text()))
}

/// An `application/x-www-form-urlencoded` body. One that is a single reference is already a form.
pub fn form(template: &str, resolver: &Resolver) -> Result<String, Failure> {
    substitute_all(template, resolver, |out, hit, _| {
        if hit.length == template.len() {
            out.push_str(&content(&hit.value));
        } else {
            push_percent_encoded(out, &content(&hit.value));
        }
    })
}

/// A value as part of a longer string, where null adds nothing.
pub fn content(value: &Resolved) -> std::borrow::Cow<'_, str> {
    if matches!(value, Resolved::Null) { "".into() } else { value.to_text() }
}

pub fn push_percent_encoded(out: &mut String, text: &str) {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    out.extend(utf8_percent_encode(text, RESERVED));
}
