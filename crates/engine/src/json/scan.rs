//! Finds where the tokens and values of JSON text begin and end. It checks nothing, and never recurses.

use std::ops::Range;

/// Brackets, strings, numbers and words. Spaces, commas and colons are passed over.
pub fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = token_start(bytes, at)?;
        at = token_end(bytes, start);
        Some(start..at)
    })
}

/// The values directly within the array or object that the text begins with. Keys count as values.
pub fn children(text: &str) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut at = 1;
    std::iter::from_fn(move || {
        let child = value_from(text, at)?;
        at = child.end;
        Some(child)
    })
}

/// The next value from this offset on, unless a closing bracket comes first.
pub fn value_from(text: &str, from: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let start = token_start(bytes, from)?;
    match bytes[start] {
        b']' | b'}' => None,
        b'[' | b'{' => Some(start..container_end(bytes, start)),
        _ => Some(start..token_end(bytes, start)),
    }
}

/// The string that begins at this offset, with its quotes.
pub fn string_at(text: &str, start: usize) -> &str {
    &text[start..string_end(text.as_bytes(), start)]
}

/// The bytes of a string's content. `serde_json` escapes only characters of one byte.
pub fn content_length(string: &str) -> usize {
    let bytes = string.as_bytes();
    let (mut at, mut length) = (1, 0);
    while at + 1 < bytes.len() {
        at += match bytes[at] {
            b'\\' if bytes[at + 1] == b'u' => 6,
            b'\\' => 2,
            _ => 1,
        };
        length += 1;
    }
    length
}

fn token_start(bytes: &[u8], mut at: usize) -> Option<usize> {
    while at < bytes.len() {
        match bytes[at] {
            b',' | b':' | b' ' | b'\t' | b'\n' | b'\r' => at += 1,
            _ => return Some(at),
        }
    }
    None
}

fn token_end(bytes: &[u8], start: usize) -> usize {
    match bytes[start] {
        b'[' | b'{' | b']' | b'}' => start + 1,
        b'"' => string_end(bytes, start),
        _ => {
            let mut at = start + 1;
            while at < bytes.len() && !matches!(bytes[at], b',' | b']' | b'}' | b' ' | b'\t' | b'\n' | b'\r')
            {
                at += 1;
            }
            at
        }
    }
}

fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while at < bytes.len() {
        match bytes[at] {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

fn container_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start + 1, 1_usize);
    while at < bytes.len() && depth > 0 {
        match bytes[at] {
            b'"' => at = string_end(bytes, at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}
