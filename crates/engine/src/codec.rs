//! The stored form of every payload: `v1:` and then JSON. Release 0.1.0 wrote the JSON alone.
//!
//! The version is read before the JSON, so a library never takes a newer payload for a damaged one, nor
//! reads it while ignoring keys that it doesn't know.

use serde::{Deserialize, Serialize};

use crate::{Failure, sqlstate};

/// What this release writes, and the newest that it reads. A release that adds a key or a variant raises it.
pub const VERSION: u32 = 1;

pub fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend(format!("v{VERSION}:").as_bytes());
    serde_json::to_writer(&mut bytes, value).expect("stored maps have strings or integers for keys");
    bytes
}

/// The same payload as release 0.1.0 writes it. It must hold no key or variant that has been added since.
pub fn without_version(mut bytes: Vec<u8>) -> Vec<u8> {
    let body = json_text(&bytes).map_or(bytes.len(), str::len);
    bytes.drain(..bytes.len() - body);
    bytes
}

/// Fails with `feature_not_supported` for a payload of a newer release, and with `data_corrupted` for damage.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_str(json_text(bytes)?).map_err(|error| damaged().with_detail(error.to_string()))
}

/// What follows a payload's version. It is not checked to be JSON.
pub fn json_text(bytes: &[u8]) -> Result<&str, Failure> {
    let body = match bytes.strip_prefix(b"v") {
        None => bytes,
        Some(rest) => {
            let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let version = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            match (version, rest.strip_prefix(b":")) {
                (Some(1..=VERSION), Some(body)) => body,
                (Some(version @ 1..), Some(_)) => return Err(too_new(version)),
                _ => return Err(damaged().with_detail("Its version is unreadable.")),
            }
        }
    };
    str::from_utf8(body).map_err(|error| damaged().with_detail(error.to_string()))
}

fn too_new(version: u32) -> Failure {
    Failure::new(sqlstate::FEATURE_NOT_SUPPORTED, "the data was stored by a newer release of pg_outlast")
        .with_detail(format!("Its format has version {version}, and this library reads up to {VERSION}."))
        .with_hint("Install that release again.")
}

pub(crate) fn damaged() -> Failure {
    Failure::new(sqlstate::DATA_CORRUPTED, "data stored by pg_outlast is damaged")
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// At most `bytes` of a text, cut between characters.
pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
