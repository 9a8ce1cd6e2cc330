//! JSON text from outside, which may hold what `serde_json` or `jsonb` would not keep as it is.

use std::borrow::Cow;

use serde_json::Value as Json;

/// `serde_json` reads an object with such a key as the number or JSON that the key's value spells.
const RESERVED: [&str; 2] = ["$serde_json::private::Number", "$serde_json::private::RawValue"];
/// The digits that `numeric` holds before and after its point.
const NUMERIC_DIGITS: (i64, i64) = (131_072, 16_383);

pub(crate) fn is_reserved(key: &str) -> bool {
    RESERVED.contains(&key)
}

/// Fails also for JSON that nests too deeply to handle without risk to the stack, or has a reserved key.
pub fn parse(text: &str) -> serde_json::Result<Json> {
    let is_reserved_key = |(at, token): (usize, &str)| {
        (token.starts_with("\"$") || token.starts_with("\"\\"))
            && text[at + token.len()..].trim_start().starts_with(':')
            && serde_json::from_str::<String>(token).is_ok_and(|key| is_reserved(&key))
    };
    if scalars(text).any(is_reserved_key) {
        return Err(serde::de::Error::custom("it has a reserved key"));
    }
    serde_json::from_str(text)
}

/// Valid JSON as `jsonb` can hold it: NUL becomes U+FFFD, and a number beyond `numeric` a string.
pub fn storable(text: &str) -> Cow<'_, str> {
    let (mut mended, mut copied) = (String::new(), 0);
    for (at, token) in scalars(text) {
        let replacement = match token.starts_with('"') {
            // Splitting at escaped backslashes leaves only real escapes to replace.
            true if token.contains("\\u0000") => token
                .split("\\\\")
                .map(|part| part.replace("\\u0000", "\u{fffd}"))
                .collect::<Vec<_>>()
                .join("\\\\"),
            false if !fits_numeric(token) => format!("\"{token}\""),
            _ => continue,
        };
        mended += &text[copied..at];
        mended += &replacement;
        copied = at + token.len();
    }
    if copied == 0 { text.into() } else { (mended + &text[copied..]).into() }
}

fn fits_numeric(number: &str) -> bool {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    exponent.parse::<i32>().map(i64::from).is_ok_and(|exponent| {
        whole.len() as i64 + exponent <= NUMERIC_DIGITS.0
            && fraction.len() as i64 - exponent <= NUMERIC_DIGITS.1
    })
}

/// Each string, with its quotes, and each number, with its sign; and where they begin.
fn scalars(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] == b'"' {
            while at < bytes.len() && bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at = bytes.len().min(at + 1);
        } else {
            at += bytes[at..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte))
                .count();
        }
        Some((start, &text[start..at]))
    })
}
