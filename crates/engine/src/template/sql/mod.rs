//! SQL templates.
//!
//! Code is rendered a layer at a time. A quoted token is decoded, rendered as data or as a further
//! layer of code, and quoted again, so each enclosing quote escapes all that is inside it.

mod lexer;
mod purposes;
mod quoting;
mod survey;
mod values;

use std::collections::HashMap;
use std::ops::Range;

use self::lexer::{Class, Lexer, Quote, Token, dollar_tag, is_word_byte};
use self::purposes::{Purpose, Purposes, is_string};
pub use self::survey::{mentions, placeholder};
use super::reference::{Reference, variable_at};
use super::resolve::{Resolved, Resolver};
use super::{check_no_nul, check_size, text};
use crate::{Failure, sqlstate};

/// How many bodies may lie one within another.
const MAX_LAYERS: usize = 16;

pub fn render(source: &str, resolver: &Resolver, standard_strings: bool) -> Result<String, Failure> {
    let rendered = if has_markers(source) {
        Layer::new(source, resolver, standard_strings, 0).render()?
    } else {
        source.to_owned()
    };
    check_no_nul(&rendered).map(|()| rendered)
}

fn has_markers(text: &str) -> bool {
    text.contains('$') || text.contains('{')
}

struct Layer<'a> {
    source: &'a str,
    resolver: &'a Resolver<'a>,
    standard_strings: bool,
    depth: usize,
    lexer: Lexer<'a>,
    purposes: Purposes<'a>,
    out: String,
    /// The parts of `out` that hold quoted data.
    inserted: Vec<Range<usize>>,
}

impl<'a> Layer<'a> {
    fn new(source: &'a str, resolver: &'a Resolver<'a>, standard_strings: bool, depth: usize) -> Self {
        let (lexer, out) = (Lexer::new(source, standard_strings), String::with_capacity(source.len()));
        Self {
            source,
            resolver,
            standard_strings,
            depth,
            lexer,
            purposes: Purposes::default(),
            out,
            inserted: Vec::new(),
        }
    }

    fn render(mut self) -> Result<String, Failure> {
        if self.depth > MAX_LAYERS {
            return Err(Failure::new(
                sqlstate::STATEMENT_TOO_COMPLEX,
                format!("code bodies nest more than {MAX_LAYERS} deep"),
            ));
        }
        while let Some(token) = self.lexer.next() {
            if !self.variable(token) {
                let replaced = match token.class {
                    Class::Quoted(quote) => self.quoted(token, quote)?,
                    Class::Word | Class::Other => self.result(token)?,
                    Class::Space => false,
                };
                if !replaced {
                    self.out.push_str(token.text);
                }
                self.purposes.see(token);
            }
            check_size(self.out.len())?;
        }
        self.verify().map(|()| self.out)
    }

    /// In code, a variable is the author's own SQL.
    fn variable(&mut self, token: Token) -> bool {
        let Some(name) = variable_at(&self.source[token.start..]) else { return false };
        let Some(text) = self.resolver.variable(name) else { return false };
        if self.out.ends_with('-') && text.starts_with('-') {
            self.out.push(' ');
        }
        self.out.push_str(text);
        Lexer::new(text, self.standard_strings).for_each(|token| self.purposes.see(token));
        self.lexer.seek(token.start + name.len() + 2);
        true
    }

    fn result(&mut self, token: Token) -> Result<bool, Failure> {
        let Some(reference) = Reference::at(&self.source[token.start..]) else { return Ok(false) };
        // Left alone it would be a syntax error, so here `$name?` is a reference whatever the name.
        let Some(value) = self.resolver.result(&reference)?.or(reference.optional.then_some(Resolved::Null))
        else {
            return Ok(false);
        };
        self.lexer.seek(token.start + reference.text.len());
        let expression = values::expression(&value, reference.name)?;
        // `::` binds tighter than a minus sign. Elsewhere parentheses may not be allowed.
        let needs_parentheses = expression.starts_with('-')
            && self.lexer.ahead().next().is_some_and(|next| matches!(next.text, ":" | "{"));
        self.push(&if needs_parentheses { format!("({expression})") } else { expression });
        Ok(true)
    }

    /// Adds whole tokens, with a space wherever they would fuse with a neighbour.
    fn push(&mut self, tokens: &str) {
        let is_wordlike = |byte: u8| is_word_byte(byte) || byte == b'$';
        let fuses_with = |before: u8| match tokens.as_bytes()[0] {
            b'-' => !b" \t\n(,".contains(&before),
            // So `events_$year` names a table.
            b'0'..=b'9' => {
                before == b'$' || !tokens.bytes().all(|byte| byte.is_ascii_digit()) && is_wordlike(before)
            }
            first => is_wordlike(before) || matches!((before, first), (b'&', _) | (b'"', b'"')),
        };
        if self.out.bytes().next_back().is_some_and(fuses_with) {
            self.out.push(' ');
        }
        if tokens.contains(['\'', '"', '$']) {
            self.inserted.push(self.out.len()..self.out.len() + tokens.len());
        }
        self.out.push_str(tokens);
        if self.lexer.rest().bytes().next().is_some_and(|next| is_wordlike(next) || b"'\"".contains(&next)) {
            self.out.push(' ');
        }
    }

    fn quoted(&mut self, token: Token, quote: Quote) -> Result<bool, Failure> {
        let purpose = self.purposes.purpose(quote, &self.lexer);
        if !has_markers(token.text) {
            return Ok(false);
        }
        let Some(pieces) = quoting::unquote(token.text, quote) else {
            return self.refuse_references(token.text, "a string with an invalid or non-UTF-8 escape");
        };
        let original = pieces.concat();
        let content = match purpose {
            Purpose::Code => {
                Layer::new(&original, self.resolver, self.standard_strings, self.depth + 1).render()?
            }
            Purpose::ForeignCode => {
                return self.refuse_references(&original, "a body in a language other than SQL or PL/pgSQL");
            }
            Purpose::Data if self.is_array_literal(&original, token) => return Ok(false),
            Purpose::Data if is_string(quote) && self.is_null(&original)? => {
                self.push("NULL");
                return Ok(true);
            }
            Purpose::Data => self.data(&pieces)?,
        };
        if content == original {
            return Ok(false);
        }
        self.push(&requote(token, quote, &content)?);
        Ok(true)
    }

    fn data(&self, pieces: &[String]) -> Result<String, Failure> {
        pieces.iter().try_fold(String::new(), |content, piece| {
            let content = content + &self.content(piece)?;
            check_size(content.len()).map(|()| content)
        })
    }

    fn content(&self, piece: &str) -> Result<String, Failure> {
        let mut paired = HashMap::new();
        text::substitute(piece, |out, at| {
            // A string may hold SQL for later, with dollar quotes of its own. `$a$b` is two results.
            if let Some(tag) = dollar_tag(&piece[at..])
                && self.resolver.is_bound(tag.trim_matches('$'))?
                && !self.is_bound_at(&piece[at + tag.len() - 1..])?
                && *paired.entry(tag).or_insert_with(|| piece.matches(tag).nth(1).is_some())
            {
                return Ok(None);
            }
            let hit = self.resolver.hit(&piece[at..])?;
            Ok(hit.inspect(|hit| out.push_str(&text::content(&hit.value))).map(|hit| hit.length))
        })
    }

    fn is_bound_at(&self, text: &str) -> Result<bool, Failure> {
        Reference::at(text).map_or(Ok(false), |reference| self.resolver.is_bound(reference.name))
    }

    /// Whether the content is one `$name?` that has no value.
    fn is_null(&self, content: &str) -> Result<bool, Failure> {
        match Reference::at(content).filter(|found| found.optional && found.text == content) {
            Some(reference) => Ok(matches!(self.resolver.result(&reference)?, Some(Resolved::Null))),
            None => Ok(false),
        }
    }

    /// `'{red}'::text[]` is an array, unless the variable `red` holds one to take its place.
    fn is_array_literal(&self, content: &str, token: Token) -> bool {
        let name = variable_at(content).filter(|name| name.len() + 2 == content.len());
        let value = name.and_then(|name| self.resolver.variable(name));
        value.is_some_and(|value| !value.trim_start().starts_with(['{', '[', '(', '"']))
            && self.purposes.is_array(&self.source[..token.start], &self.lexer)
    }

    fn refuse_references(&self, text: &str, place: &str) -> Result<bool, Failure> {
        if self.content(text)? == text {
            return Ok(false);
        }
        Err(Failure::new(sqlstate::FEATURE_NOT_SUPPORTED, format!("cannot substitute into {place}"))
            .with_hint("Pass the value from outside it, for example as a function's argument."))
    }

    /// Reads the output as PostgreSQL will. Quoted data is safe only if it starts and ends between
    /// tokens, which a raw variable or a literal on a neighbouring line can prevent.
    fn verify(&self) -> Result<(), Failure> {
        let mut ends = std::iter::once(0)
            .chain(Lexer::new(&self.out, self.standard_strings).map(|token| token.end()))
            .peekable();
        let mut is_boundary = |offset: usize| {
            while ends.next_if(|end| *end < offset).is_some() {}
            ends.peek() == Some(&offset)
        };
        if self.inserted.iter().all(|range| is_boundary(range.start) && is_boundary(range.end)) {
            return Ok(());
        }
        Err(Failure::new(sqlstate::SYNTAX_ERROR, "a substituted value would run into the SQL around it")
            .with_detail("It is next to another literal, or a {variable} left a quote or comment open.")
            .with_hint("Join strings with ||."))
    }
}

fn requote(token: Token, quote: Quote, content: &str) -> Result<String, Failure> {
    Ok(match quote {
        Quote::Dollar { tag_length } => quoting::dollar(&token.text[..tag_length], content),
        Quote::Identifier | Quote::UnicodeIdentifier { .. } => quoting::identifier(content),
        Quote::Bits if content.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            format!("{}'{content}'", &token.text[..1])
        }
        Quote::Bits => {
            return Err(Failure::new(
                sqlstate::INVALID_TEXT_REPRESENTATION,
                "a value substituted into a bit string is not made of digits",
            ));
        }
        Quote::String { .. } if token.text.starts_with(['n', 'N']) => {
            format!("NCHAR {}", quoting::string(content))
        }
        Quote::String { .. } | Quote::UnicodeString { .. } => quoting::string(content),
    })
}
