//! Standard Webhooks signatures (symmetric, `v1`).

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::Headers;

/// One key, or during a rotation several: each signs, and the receiver accepts any that it knows.
pub struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    /// Reads base64 secrets, each with or without `whsec_`, separated by spaces or commas.
    pub fn parse(secrets: &str) -> Option<Self> {
        let key = |secret: &str| {
            let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
            let key = STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty())?;
            Hmac::new_from_slice(&key).ok()
        };
        let keys: Option<Vec<_>> =
            secrets.split([' ', ',']).filter(|secret| !secret.is_empty()).map(key).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self)
    }

    pub fn headers(&self, id: &str, unix_seconds: i64, body: &[u8]) -> Headers {
        let sign = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(format!("{id}.{unix_seconds}.")).chain_update(body);
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        };
        vec![
            ("webhook-id".to_owned(), id.to_owned()),
            ("webhook-timestamp".to_owned(), unix_seconds.to_string()),
            ("webhook-signature".to_owned(), self.0.iter().map(sign).collect::<Vec<_>>().join(" ")),
        ]
    }
}
