//! Rewrites JSON text from outside as `serde_json` would after reading it into a tree, but without the tree.

use serde::de::IgnoredAny;

use super::{push_list, push_string, scan};

/// How deep JSON from outside may nest. A path costs up to one pass over the text for each level that it enters.
pub const MAX_DEPTH: usize = 127;

/// `serde_json` takes an object with such a key for a number or for raw JSON, and refuses to write one within raw JSON.
pub const RESERVED_KEYS: [&str; 2] = ["$serde_json::private::Number", "$serde_json::private::RawValue"];

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    #[error("a string has half of a surrogate pair")]
    LoneSurrogate,
    #[error("it nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it has a reserved key")]
    ReservedKey,
}

/// An array or object that is being written.
struct Open {
    /// Where it begins in the output.
    start: usize,
    is_object: bool,
    /// How many values it has so far, keys included.
    values: usize,
    /// How many keys the objects around it have.
    outer_keys: usize,
}

pub fn compact(text: &str) -> Result<String, ParseError> {
    serde_json::from_str::<IgnoredAny>(text)?;
    let mut out = String::with_capacity(text.len());
    let mut open: Vec<Open> = Vec::new();
    // Where each key of the open objects begins in the output.
    let mut keys = Vec::new();
    for token in scan::tokens(text) {
        let first = text.as_bytes()[token.start];
        if let b']' | b'}' = first {
            out.push(first.into());
            if let Some(Open { start, outer_keys, is_object: true, .. }) = open.pop() {
                merge_repeated_keys(&mut out, start, &mut keys[outer_keys..]);
                keys.truncate(outer_keys);
            }
            continue;
        }
        if let Some(parent) = open.last_mut() {
            let follows_key = parent.is_object && parent.values % 2 == 1;
            if parent.values > 0 {
                out.push(if follows_key { ':' } else { ',' });
            }
            if parent.is_object && !follows_key {
                keys.push(out.len());
            }
            parent.values += 1;
        }
        if let b'[' | b'{' = first {
            if open.len() == MAX_DEPTH {
                return Err(ParseError::TooDeep);
            }
            open.push(Open { start: out.len(), is_object: first == b'{', values: 0, outer_keys: keys.len() });
            out.push(first.into());
        } else {
            let start = out.len();
            push_scalar(&mut out, &text[token])?;
            if keys.last() == Some(&start) && RESERVED_KEYS.contains(&&out[start + 1..out.len() - 1]) {
                return Err(ParseError::ReservedKey);
            }
        }
    }
    Ok(out)
}

fn push_scalar(out: &mut String, token: &str) -> Result<(), ParseError> {
    match token.as_bytes()[0] {
        b'"' if token.contains('\\') => {
            push_string(out, &serde_json::from_str::<String>(token).map_err(|_| ParseError::LoneSurrogate)?);
        }
        b'-' | b'0'..=b'9' if token.contains(['e', 'E']) => {
            out.push_str(token.parse::<serde_json::Number>()?.as_str());
        }
        _ => out.push_str(token),
    }
    Ok(())
}

/// In the object that ends `out`, leaves each key in its first place with its last value.
fn merge_repeated_keys(out: &mut String, start: usize, keys: &mut [usize]) {
    let key = |at: &usize| scan::string_at(out, *at);
    // The sort is stable, so equal keys stay in the order of the text.
    keys.sort_by_key(key);
    if keys.windows(2).all(|pair| key(&pair[0]) != key(&pair[1])) {
        return;
    }
    let same_keys = keys.chunk_by(|a, b| key(a) == key(b));
    let mut members: Vec<_> = same_keys.map(|same| (same[0], same[same.len() - 1])).collect();
    members.sort_unstable();
    let mut merged = String::new();
    push_list(&mut merged, ['{', '}'], members, |merged, (_, last)| {
        let value = scan::value_from(out, last + key(&last).len()).expect("a value follows each key");
        merged.push_str(&out[last..value.end]);
    });
    out.replace_range(start.., &merged);
}
