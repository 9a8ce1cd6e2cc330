//! The stored form of states, records and values.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Failure, sqlstate};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    // This fails only for map keys that JSON can't spell, and ours are strings and integers.
    serde_json::to_writer(&mut bytes, value).map(|()| bytes).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    // Joins may nest deeper than serde's limit. The graph's own limit bounds what we wrote.
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
        .and_then(|value| reader.end().map(|()| value))
        .map_err(|error| damaged().with_detail(error.to_string()))
}

pub fn damaged() -> Failure {
    Failure::new(sqlstate::DATA_CORRUPTED, "the stored state of the workflow instance is damaged")
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// At most `bytes` of a text, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
