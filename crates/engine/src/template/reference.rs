//! The syntax of `$name.path?` and `{variable}`.

/// Bounds the recursion through JSON held in strings.
const MAX_PATH_SEGMENTS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    /// All of it, as written.
    pub text: &'a str,
    pub name: &'a str,
    pub path: Vec<&'a str>,
    /// Ends in `.*`.
    pub all_rows: bool,
    /// Ends in `?`.
    pub optional: bool,
}

/// A reference that a template makes, for `df.check`.
pub struct Mention {
    pub name: String,
    pub optional: bool,
    /// Whether the step cannot work unless the name is bound. In a string, it may be just text.
    pub required: bool,
}

impl<'a> Reference<'a> {
    /// The reference that the text begins with.
    pub fn at(text: &'a str) -> Option<Self> {
        let name = identifier(text.strip_prefix('$')?)?;
        let mut rest = &text[1 + name.len()..];
        let mut path = Vec::new();
        while let Some(segment) = rest.strip_prefix('.').map(word).filter(|segment| !segment.is_empty())
            && path.len() < MAX_PATH_SEGMENTS
        {
            path.push(segment);
            rest = &rest[1 + segment.len()..];
        }
        let all_rows = rest.starts_with(".*");
        let optional = rest.starts_with('?');
        let length = text.len() - rest.len() + 2 * usize::from(all_rows) + usize::from(optional);
        Some(Self { text: &text[..length], name, path, all_rows, optional })
    }

    /// The same with a final `?` left to the surrounding text.
    pub fn without_question_mark(self) -> Self {
        Self { text: self.text.trim_end_matches('?'), optional: false, ..self }
    }

    pub fn mention(&self, required: bool) -> Mention {
        Mention { name: self.name.into(), optional: self.optional, required: required && !self.optional }
    }
}

/// The name in the `{name}` that the text begins with.
pub fn variable_at(text: &str) -> Option<&str> {
    identifier(text.strip_prefix('{')?).filter(|name| text[1 + name.len()..].starts_with('}'))
}

/// Whether the text is one `$name` or `{name}` and nothing else.
pub fn is_sole(text: &str) -> bool {
    let length = Reference::at(text).map(|found| found.text.len());
    length.or_else(|| variable_at(text).map(|name| name.len() + 2)) == Some(text.len())
}

fn identifier(text: &str) -> Option<&str> {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then(|| word(text))
}

fn word(text: &str) -> &str {
    &text[..text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()]
}
