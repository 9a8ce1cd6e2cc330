//! Splits SQL where PostgreSQL's scanner would, as far as quoting and comments go.
//!
//! The scanner itself is out of reach here, and would reject a template's `$name` and `{name}`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// White space or a comment.
    Space,
    /// A keyword or identifier. One that contains `$` comes in pieces, each later one starting at a `$`.
    Word,
    Quoted(Quote),
    /// A run of digits, one punctuation mark, or all that follows an unclosed quote.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quote {
    /// `'…'`, `E'…'` or `N'…'`, with any continuation on later lines.
    String {
        escapes: bool,
    },
    /// `U&'…'`, with any `UESCAPE` clause.
    UnicodeString {
        escape: u8,
    },
    /// `B'…'` or `X'…'`.
    Bits,
    Dollar {
        tag_length: usize,
    },
    Identifier,
    UnicodeIdentifier {
        escape: u8,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub class: Class,
    pub start: usize,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn is_word(&self, word: &str) -> bool {
        self.class == Class::Word && self.text.eq_ignore_ascii_case(word)
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

#[derive(Clone)]
pub struct Lexer<'a> {
    source: &'a str,
    at: usize,
    in_word: bool,
    /// `standard_conforming_strings` is off.
    plain_escapes: bool,
}

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str, standard_conforming_strings: bool) -> Self {
        Self { source, at: 0, in_word: false, plain_escapes: !standard_conforming_strings }
    }

    /// Goes on from an offset as if a token began there.
    pub fn seek(&mut self, at: usize) {
        (self.at, self.in_word) = (at, false);
    }

    pub fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    /// The tokens to come, without space and comments.
    pub fn ahead(&self) -> impl Iterator<Item = Token<'a>> + use<'a> {
        self.clone().filter(|token| token.class != Class::Space)
    }

    fn recognize(&self, bytes: &[u8]) -> Option<(Class, usize)> {
        let plain = Quote::String { escapes: self.plain_escapes };
        let quoted =
            |quote: Quote, open: usize| Some((Class::Quoted(quote), quoted_end(bytes, open, quote)?));
        match bytes {
            [b'$', rest @ ..] if self.in_word => Some((Class::Word, 1 + run(rest, is_word_byte))),
            [b'$', ..] => self.dollar(),
            [b'\'', ..] => quoted(plain, 0),
            [b'n' | b'N', b'\'', ..] => quoted(plain, 1),
            [b'e' | b'E', b'\'', ..] => quoted(Quote::String { escapes: true }, 1),
            [b'b' | b'B' | b'x' | b'X', b'\'', ..] => quoted(Quote::Bits, 1),
            [b'"', ..] => quoted(Quote::Identifier, 0),
            [b'u' | b'U', b'&', b'\'' | b'"', ..] => unicode(bytes),
            [b'0'..=b'9', ..] => Some((Class::Other, run(bytes, |byte| byte.is_ascii_digit()))),
            [byte, ..] if is_word_byte(*byte) => Some((Class::Word, run(bytes, is_word_byte))),
            _ => Some(match space_end(bytes) {
                0 => (Class::Other, 1),
                end => (Class::Space, end),
            }),
        }
    }

    fn dollar(&self) -> Option<(Class, usize)> {
        let rest = self.rest();
        let Some(tag) = dollar_tag(rest) else { return Some((Class::Other, 1)) };
        let content = rest[tag.len()..].find(tag)?;
        Some((Class::Quoted(Quote::Dollar { tag_length: tag.len() }), content + 2 * tag.len()))
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let rest = Some(self.rest()).filter(|rest| !rest.is_empty())?;
        let (class, length) = self.recognize(rest.as_bytes()).unwrap_or((Class::Other, rest.len()));
        let token = Token { class, start: self.at, text: &rest[..length] };
        (self.at, self.in_word) = (token.end(), class == Class::Word);
        Some(token)
    }
}

/// The `$tag$` that the text begins with.
pub fn dollar_tag(text: &str) -> Option<&str> {
    let name = text.strip_prefix('$')?.as_bytes();
    let length = run(name, is_word_byte);
    (name.get(length) == Some(&b'$') && !name[0].is_ascii_digit()).then(|| &text[..length + 2])
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !belongs(*byte)).unwrap_or(bytes.len())
}

fn is_newline(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The length of the white space and `--` comments that the bytes begin with.
fn blank_end(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &bytes[at..] {
            [b' ' | b'\t'..=b'\r', ..] => 1,
            comment @ [b'-', b'-', ..] => run(comment, |byte| !is_newline(byte)),
            _ => return at,
        };
    }
}

/// The same with `/* */` comments, which nest.
fn space_end(bytes: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        if depth == 0 {
            at += blank_end(&bytes[at..]);
        }
        (at, depth) = match &bytes[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] if depth > 0 => (at + 2, depth - 1),
            [_, ..] if depth > 0 => (at + 1, depth),
            _ => return at,
        };
    }
}

/// The offset of the quote that closes the one at `open`.
pub fn closing_quote(bytes: &[u8], open: usize, quote: Quote) -> Option<usize> {
    let mut at = open + 1;
    loop {
        let byte = *bytes.get(at)?;
        at += match byte {
            b'\\' if quote == (Quote::String { escapes: true }) => 2,
            _ if byte != bytes[open] => 1,
            _ if quote != Quote::Bits && bytes.get(at + 1) == Some(&byte) => 2,
            _ => return Some(at),
        };
    }
}

/// Where the string closed at `close` opens again: after space that holds a newline.
pub fn continuation(bytes: &[u8], close: usize) -> Option<usize> {
    let gap = &bytes[close + 1..][..blank_end(&bytes[close + 1..])];
    let open = close + 1 + gap.len();
    (bytes[close] == b'\'' && bytes.get(open) == Some(&b'\'') && gap.iter().copied().any(is_newline))
        .then_some(open)
}

fn quoted_end(bytes: &[u8], open: usize, quote: Quote) -> Option<usize> {
    let mut close = closing_quote(bytes, open, quote)?;
    while let Some(open) = continuation(bytes, close) {
        close = closing_quote(bytes, open, quote)?;
    }
    Some(close + 1)
}

fn unicode(bytes: &[u8]) -> Option<(Class, usize)> {
    let end = quoted_end(bytes, 2, Quote::Identifier)?;
    let (escape, end) =
        uescape(&bytes[end..]).map_or((b'\\', end), |(escape, length)| (escape, end + length));
    let quote =
        if bytes[2] == b'"' { Quote::UnicodeIdentifier { escape } } else { Quote::UnicodeString { escape } };
    Some((Class::Quoted(quote), end))
}

/// The character that a leading `UESCAPE 'c'` names, and the clause's length.
fn uescape(bytes: &[u8]) -> Option<(u8, usize)> {
    let word_end = space_end(bytes) + "uescape".len();
    bytes.get(space_end(bytes)..word_end).filter(|word| word.eq_ignore_ascii_case(b"uescape"))?;
    let open = word_end + space_end(&bytes[word_end..]);
    match bytes[open..] {
        [b'\'', escape, b'\'', ..] => Some((escape, open + 3)),
        [b'e' | b'E', b'\'', escape, b'\'', ..] | [b'$', b'$', escape, b'$', b'$', ..] => {
            Some((escape, open + if bytes[open] == b'$' { 5 } else { 4 }))
        }
        _ => None,
    }
}
