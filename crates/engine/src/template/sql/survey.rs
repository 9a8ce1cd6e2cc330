//! What can be told about a SQL template before any value is known.

use super::MAX_LAYERS;
use super::lexer::{Class, Lexer, dollar_tag};
use super::purposes::{Purpose, Purposes};
use super::quoting::unquote;
use crate::template::reference::{Mention, Reference, variable_at};

/// The references outside comments, dollar-quote tags and bodies in other languages.
pub fn mentions(source: &str) -> Vec<Mention> {
    let mut found = Vec::new();
    let mut layers = vec![(source.to_owned(), 0)];
    while let Some((code, depth)) = layers.pop() {
        let (mut lexer, mut purposes) = (Lexer::new(&code, true), Purposes::default());
        while let Some(token) = lexer.next() {
            if let Class::Quoted(quote) = token.class {
                let pieces = unquote(token.text, quote).unwrap_or_default();
                match purposes.purpose(quote, &lexer) {
                    Purpose::Code if depth < MAX_LAYERS => layers.push((pieces.concat(), depth + 1)),
                    Purpose::Data => found.extend(pieces.iter().flat_map(|piece| in_data(piece))),
                    _ => {}
                }
            } else if let Some(reference) = Reference::at(&code[token.start..])
                && dollar_tag(token.text).is_none()
            {
                // Within a word, as in `v$session`, it is as likely part of an identifier.
                found.push(reference.mention(token.class != Class::Word));
            }
            purposes.see(token);
        }
    }
    found
}

fn in_data(text: &str) -> impl Iterator<Item = Mention> {
    let starts = text.match_indices('$').map(|(at, _)| (&text[..at], &text[at..]));
    let ends_tag =
        |before: &str| before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').ends_with('$');
    starts
        .filter(move |(before, rest)| dollar_tag(rest).is_none() && !ends_tag(before))
        .filter_map(|(_, rest)| Some(Reference::at(rest)?.mention(false)))
}

/// The step with a stand-in for each result, for PostgreSQL's raw parser. `None` if its syntax
/// depends on a variable.
pub fn placeholder(source: &str) -> Option<String> {
    // The grammar takes only a number after these. A string suits everywhere else.
    const BEFORE_NUMBER: &str = "by with start restart increment minvalue maxvalue cache statistics limit \
        cost rows modulus remainder fetch move forward backward absolute relative parallel";
    const SIZED_TYPES: &str =
        "varchar char character varying numeric decimal float bit time timestamp interval";
    let (mut lexer, mut purposes) = (Lexer::new(source, true), Purposes::default());
    let mut out = String::with_capacity(source.len());
    while let Some(token) = lexer.next() {
        let rest = &source[token.start..];
        if variable_at(rest).is_some() {
            return None;
        }
        match Reference::at(rest).filter(|_| !matches!(token.class, Class::Quoted(_))) {
            Some(reference) => {
                let follows =
                    |back, words: &str| words.split_whitespace().any(|word| purposes.follows(back, word));
                let is_number = follows(0, BEFORE_NUMBER) || follows(1, SIZED_TYPES) && out.ends_with('(');
                out += &match token.class {
                    _ if reference.all_rows => format!(" (SELECT) AS \"{}\"", reference.name),
                    Class::Word if !purposes.follows(0, "date") && !purposes.follows(0, "interval") => {
                        "1".into()
                    }
                    _ if is_number => " 1 ".into(),
                    _ => " '1' ".into(),
                };
                lexer.seek(token.start + reference.text.len());
            }
            None => out += token.text,
        }
        purposes.see(token);
    }
    Some(out)
}
