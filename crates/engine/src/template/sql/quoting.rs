//! Takes the content out of a quoted token, and quotes content.
//!
//! A token that changes is written afresh as a whole. That is what keeps a value from completing
//! an escape, or a closing tag, that the text beside it began.

use std::collections::BTreeSet;

use super::lexer::{Quote, closing_quote, continuation};

/// The content, a piece for each continuation line. `None` if an escape is invalid or not UTF-8.
pub fn unquote(token: &str, quote: Quote) -> Option<Vec<String>> {
    if let Quote::Dollar { tag_length } = quote {
        return Some(vec![token[tag_length..token.len() - tag_length].into()]);
    }
    let bytes = token.as_bytes();
    let mut pieces = Vec::new();
    let mut next = token.find(['\'', '"']);
    while let Some(open) = next {
        let close = closing_quote(bytes, open, quote)?;
        pieces.push(unescape(&bytes[open + 1..close], bytes[open], quote)?);
        next = continuation(bytes, close);
    }
    Some(pieces)
}

fn unescape(mut rest: &[u8], delimiter: u8, quote: Quote) -> Option<String> {
    let mut out = Vec::with_capacity(rest.len());
    while let [byte, tail @ ..] = rest {
        rest = match quote {
            Quote::String { escapes: true } if *byte == b'\\' => backslash_escape(tail, &mut out)?,
            Quote::UnicodeString { escape } | Quote::UnicodeIdentifier { escape }
                if *byte == escape && tail.first() != Some(&escape) =>
            {
                push_code_point(rest, &mut out, |bytes| match bytes.strip_prefix(&[escape])? {
                    [b'+', digits @ ..] => number(digits, 16, 6, 6),
                    digits => number(digits, 16, 4, 4),
                })?
            }
            _ => {
                out.push(*byte);
                let is_doubled = *byte == delimiter
                    || matches!(quote, Quote::UnicodeString { escape } | Quote::UnicodeIdentifier { escape } if *byte == escape);
                tail.get(usize::from(is_doubled)..)?
            }
        };
    }
    String::from_utf8(out).ok().filter(|text| !text.contains('\0'))
}

/// Decodes what follows a backslash, and gives what follows that.
fn backslash_escape<'a>(bytes: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (value, rest) = match bytes {
        [b'u' | b'U', ..] => {
            return push_code_point(bytes, out, |bytes| match bytes.strip_prefix(b"\\").unwrap_or(bytes) {
                [b'u', digits @ ..] => number(digits, 16, 4, 4),
                [b'U', digits @ ..] => number(digits, 16, 8, 8),
                _ => None,
            });
        }
        [b'0'..=b'7', ..] => number(bytes, 8, 1, 3)?,
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => number(&bytes[1..], 16, 1, 2)?,
        [b'b', rest @ ..] => (0x08, rest),
        [b't', rest @ ..] => (0x09, rest),
        [b'n', rest @ ..] => (0x0a, rest),
        [b'f', rest @ ..] => (0x0c, rest),
        [b'r', rest @ ..] => (0x0d, rest),
        // `\v` is a letter in some versions of PostgreSQL and a vertical tab in others.
        [b'v', ..] | [] => return None,
        [byte, rest @ ..] => (u32::from(*byte), rest),
    };
    out.push(value as u8);
    Some(rest)
}

/// Reads one escape with `read`, or two if they are a surrogate pair.
fn push_code_point<'a>(
    bytes: &'a [u8],
    out: &mut Vec<u8>,
    read: impl Fn(&'a [u8]) -> Option<(u32, &'a [u8])>,
) -> Option<&'a [u8]> {
    let (mut value, mut rest) = read(bytes)?;
    if (0xd800..0xdc00).contains(&value) {
        let (low, after) = read(rest).filter(|(low, _)| (0xdc00..0xe000).contains(low))?;
        (value, rest) = (0x10000 + ((value - 0xd800) << 10) + (low - 0xdc00), after);
    }
    out.extend(char::from_u32(value)?.encode_utf8(&mut [0; 4]).as_bytes());
    Some(rest)
}

fn number(bytes: &[u8], radix: u32, fewest: usize, most: usize) -> Option<(u32, &[u8])> {
    let digits = bytes.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
    let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
    (count >= fewest).then(|| (value, &bytes[count..]))
}

/// A literal that means the same under either `standard_conforming_strings`, which a function
/// body cannot know in advance.
pub fn string(content: &str) -> String {
    let mut literal = String::with_capacity(content.len() + 3);
    literal.push_str(if content.contains('\\') { "E'" } else { "'" });
    for piece in content.split_inclusive(['\'', '\\']) {
        literal.push_str(piece);
        literal.extend(piece.chars().next_back().filter(|last| matches!(last, '\'' | '\\')));
    }
    literal + "'"
}

pub fn identifier(content: &str) -> String {
    format!("\"{}\"", content.replace('"', "\"\""))
}

/// Keeps the tag unless the content would end the quote early.
pub fn dollar(tag: &str, content: &str) -> String {
    let quoted = format!("{tag}{content}{tag}");
    if quoted[tag.len()..].find(tag) == Some(content.len()) {
        return quoted;
    }
    let digits = |rest: &str| rest[..rest.bytes().take_while(u8::is_ascii_digit).count()].parse().ok();
    let used: BTreeSet<usize> = content.split("$q").skip(1).filter_map(digits).collect();
    let free = (0..used.len()).find(|number| !used.contains(number)).unwrap_or(used.len());
    format!("$q{free}${content}$q{free}$")
}
