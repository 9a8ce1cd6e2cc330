//! JSON may hold what `jsonb` can't.

use std::borrow::Cow;

use super::scan;

/// The digits that `numeric` holds before and after its point.
const NUMERIC_DIGITS: (i64, i64) = (131_072, 16_383);

/// Valid JSON as `jsonb` can hold it: NUL becomes U+FFFD, and a number beyond `numeric` a string.
pub fn storable(text: &str) -> Cow<'_, str> {
    let (mut mended, mut copied) = (String::new(), 0);
    for range in scan::tokens(text) {
        let (before, token) = (copied..range.start, &text[range.clone()]);
        match token.as_bytes()[0] {
            b'"' if token.contains("\\u0000") => {
                mended += &text[before];
                // Splitting at escaped backslashes leaves only real escapes to replace.
                mended.extend(token.split_inclusive("\\\\").map(|part| part.replace("\\u0000", "\u{fffd}")));
            }
            b'-' | b'0'..=b'9' if !fits_numeric(token) => mended.extend([&text[before], "\"", token, "\""]),
            _ => continue,
        }
        copied = range.end;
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
