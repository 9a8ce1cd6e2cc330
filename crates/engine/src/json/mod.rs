//! JSON values, held as text and walked in place.
//!
//! A tree of `serde_json::Value` takes up to 140 times its text, so none is built of what a user or a server sent.
//! That includes `json!`, which would parse a [`Json`] that it is given: use [`Json::object`].

mod compact;
mod pieces;
pub(crate) mod scan;
mod storable;

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub(crate) use self::compact::RESERVED_KEYS;
pub use self::compact::{MAX_DEPTH, ParseError};
pub use self::pieces::print_in_pieces;
pub use self::storable::storable;

/// One valid JSON value, as `serde_json` writes it: no spaces, no repeated keys, and one spelling of each string.
///
/// Clones share the text. A damaged payload may give valid JSON in another form, which nothing here panics on.
#[derive(Clone, PartialEq, Eq)]
pub struct Json(Rc<String>);

/// A [`Json`], or a value within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonRef<'a>(&'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonType {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Json {
    /// Of a key that an object repeats, the last value counts.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        compact::compact(text).map(Self::written)
    }

    /// The JSON object or array that the text holds.
    pub(crate) fn parse_container(text: &str) -> Option<Self> {
        text.trim_start().starts_with(['{', '[']).then(|| Self::parse(text).ok()).flatten()
    }

    /// # Panics
    /// If the value has a map whose keys JSON can't spell.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self::written(serde_json::to_string(value).expect("maps have strings for keys"))
    }

    pub fn array<'a>(items: impl IntoIterator<Item = JsonRef<'a>>) -> Self {
        let mut text = String::new();
        push_list(&mut text, ['[', ']'], items, |text, item| text.push_str(item.0));
        Self::written(text)
    }

    pub fn object<const N: usize>(members: [(&str, &Json); N]) -> Self {
        let bytes = members.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>();
        let mut text = String::with_capacity(bytes + 2);
        push_list(&mut text, ['{', '}'], members, |text, (key, value)| {
            push_string(text, key);
            text.extend([":", value.text()]);
        });
        Self::written(text)
    }

    /// The caller has written the text in this type's form.
    pub(crate) fn written(mut text: String) -> Self {
        text.shrink_to_fit();
        Self(Rc::new(text))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn root(&self) -> JsonRef<'_> {
        JsonRef(&self.0)
    }
}

impl<'a> JsonRef<'a> {
    /// The caller knows the text to be one whole value.
    pub(crate) fn written(text: &'a str) -> Self {
        Self(text)
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn to_json(self) -> Json {
        Json::written(self.0.to_owned())
    }

    pub fn json_type(self) -> JsonType {
        match self.0.as_bytes().first() {
            None | Some(b'n') => JsonType::Null,
            Some(b't' | b'f') => JsonType::Bool,
            Some(b'"') => JsonType::String,
            Some(b'[') => JsonType::Array,
            Some(b'{') => JsonType::Object,
            Some(_) => JsonType::Number,
        }
    }

    /// A string's content.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if content.contains('\\') {
            serde_json::from_str(self.0).ok().map(Cow::Owned)
        } else {
            Some(content.into())
        }
    }

    /// A string's content, or any other value's text.
    pub fn to_plain(self) -> Cow<'a, str> {
        self.as_str().unwrap_or(self.0.into())
    }

    /// An array's elements; nothing for any other value.
    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        self.inside(JsonType::Array)
    }

    /// An object's keys and values; nothing for any other value.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> + Clone {
        let mut inside = self.inside(JsonType::Object);
        std::iter::from_fn(move || Some((inside.next()?.to_plain(), inside.next()?)))
    }

    /// Takes time in proportion to the text before the member's end.
    pub fn get(self, key: &str) -> Option<Self> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn inside(self, container: JsonType) -> impl Iterator<Item = Self> + Clone {
        let text = if self.json_type() == container { self.0 } else { "" };
        scan::children(text).map(move |range| Self(&text[range]))
    }

    /// How many arrays and objects lie one within another.
    pub fn depth(self) -> usize {
        let (mut depth, mut deepest) = (0, 0);
        for token in scan::tokens(self.0) {
            match self.0.as_bytes()[token.start] {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            deepest = deepest.max(depth);
        }
        deepest
    }

    /// What the value counts for against a limit: about its text's length, with an escape as one byte.
    pub fn size(self) -> usize {
        let size = |token: &str| match token.as_bytes()[0] {
            b']' | b'}' => 0,
            b'[' | b'{' => 3,
            b'n' | b't' | b'f' => 5,
            b'"' => scan::content_length(token) + 3,
            _ => token.len() + 1,
        };
        scan::tokens(self.0).map(|token| size(&self.0[token])).sum()
    }
}

pub(crate) fn push_string(out: &mut String, text: &str) {
    out.push_str(&serde_json::to_string(text).expect("any string can be written"));
}

/// Writes an array or an object.
pub(crate) fn push_list<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    mut push: impl FnMut(&mut String, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push(out, item);
    }
    out.push(close);
}

impl Default for Json {
    fn default() -> Self {
        Self::of(&())
    }
}

impl From<serde_json::Value> for Json {
    fn from(tree: serde_json::Value) -> Self {
        Self::of(&tree)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for JsonRef<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.root().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer).map(Self::written)
    }
}

/// The text of the next value, which `serde_json` checks without recursion.
pub(crate) fn deserialize_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(Box::<str>::from(Box::<RawValue>::deserialize(deserializer)?).into())
}
