//! What a quoted token is for: most are data, but the body of a `DO` or a routine is code.

use super::lexer::{Class, Lexer, Quote, Token};
use super::quoting::unquote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Data,
    /// A body in SQL or PL/pgSQL.
    Code,
    /// A body in a language whose quoting we don't know.
    ForeignCode,
}

/// Follows the tokens of one layer of code.
#[derive(Default)]
pub struct Purposes<'a> {
    /// The last tokens other than space, latest first.
    recent: [Option<Token<'a>>; 3],
    /// In `CREATE FUNCTION` or `CREATE PROCEDURE`.
    in_routine: bool,
    /// What the statement's last `LANGUAGE` says. An earlier one may be a parameter's name.
    is_foreign: bool,
    /// The rest of a statement is searched for `LANGUAGE` only once, to keep the time linear.
    has_read_ahead: bool,
}

impl<'a> Purposes<'a> {
    pub fn see(&mut self, token: Token<'a>) {
        if token.class == Class::Space {
            return;
        }
        let begins_routine = (token.is_word("function") || token.is_word("procedure"))
            && (self.follows(0, "create") || self.follows(0, "replace"));
        if token.text == ";" {
            *self = Self::default();
        } else if begins_routine || token.is_word("do") {
            (self.in_routine, self.is_foreign) = (begins_routine, false);
        } else if self.follows(0, "language") {
            self.is_foreign = is_foreign(&token);
        }
        self.recent = [Some(token), self.recent[0], self.recent[1]];
    }

    /// The purpose of the token that comes next, with `lexer` just past it.
    pub fn purpose(&mut self, quote: Quote, lexer: &Lexer) -> Purpose {
        let is_body = self.follows(0, "do")
            || self.follows(2, "do") && self.follows(1, "language")
            || self.follows(0, "as") && self.in_routine;
        if !is_body || !is_string(quote) {
            return Purpose::Data;
        }
        if !std::mem::replace(&mut self.has_read_ahead, true) {
            let mut statement = lexer.ahead().take_while(|token| token.text != ";");
            if statement.any(|token| token.is_word("language")) {
                self.is_foreign = statement.next().as_ref().is_some_and(is_foreign);
            }
        }
        if self.is_foreign { Purpose::ForeignCode } else { Purpose::Code }
    }

    /// Whether the next token, with `lexer` just past it, is plainly read as an array.
    pub fn is_array(&self, before: &str, lexer: &Lexer) -> bool {
        let after: Vec<Token> = lexer.ahead().take(8).collect();
        let type_name = match after.as_slice() {
            [first, second, name @ ..] if first.text == ":" && second.text == ":" => name,
            [first, name @ ..] if first.is_word("as") && self.follows(1, "cast") => name,
            _ => {
                let operators = ["#>", "#>>", "#-", "?|", "?&", "&&", "@>", "<@"];
                return operators.iter().any(|operator| before.trim_end().ends_with(operator))
                    || (self.follows(1, "any") || self.follows(1, "all"))
                        && self.recent[0].is_some_and(|token| token.text == "(");
            }
        };
        let is_name = |token: &Token| matches!(token.class, Class::Word | Class::Quoted(Quote::Identifier));
        let length = type_name.iter().take_while(|token| is_name(token) || token.text == ".").count();
        let words = type_name[..length].iter().filter(|token| token.text != ".").count();
        words <= 2 && type_name.get(length).is_some_and(|token| token.text == "[")
    }

    /// Whether the token `back` places before the latest is this keyword.
    pub fn follows(&self, back: usize, word: &str) -> bool {
        self.recent[back].is_some_and(|token| token.is_word(word))
    }
}

pub fn is_string(quote: Quote) -> bool {
    matches!(quote, Quote::String { .. } | Quote::UnicodeString { .. } | Quote::Dollar { .. })
}

fn is_foreign(language: &Token) -> bool {
    let name = match language.class {
        Class::Quoted(quote) => unquote(language.text, quote).unwrap_or_default().concat(),
        _ => language.text.into(),
    };
    !["sql", "plpgsql"].iter().any(|known| name.eq_ignore_ascii_case(known))
}
