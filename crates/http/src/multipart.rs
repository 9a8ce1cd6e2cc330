//! `multipart/form-data` bodies. Built ahead of time, so that every attempt sends, and signs, the same bytes.

use sha2::{Digest, Sha256};

use crate::Invalid;

pub struct FormPart<'a> {
    pub name: &'a str,
    pub filename: Option<&'a str>,
    pub content_type: Option<&'a str>,
    pub data: &'a [u8],
}

/// Returns the `Content-Type` and the body.
pub fn encode(parts: &[FormPart<'_>]) -> Result<(String, Vec<u8>), Invalid> {
    // No part can contain its own digest, so none can end itself early.
    let digest = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part.data)).finalize();
    let boundary: String = digest[..20].iter().map(|byte| format!("{byte:02x}")).collect();
    let mut body = Vec::new();
    for part in parts {
        let mut head = format!("--{boundary}\r\nContent-Disposition: form-data; name={}", quote(part.name));
        if let Some(filename) = part.filename {
            head += &format!("; filename={}", quote(filename));
        }
        if let Some(content_type) = part.content_type {
            if content_type.contains(['\r', '\n', '\0']) {
                return Err(Invalid::HeaderValue("Content-Type".to_owned()));
            }
            head += &format!("\r\nContent-Type: {content_type}");
        }
        for piece in [head.as_bytes(), b"\r\n\r\n", part.data, b"\r\n"] {
            body.extend_from_slice(piece);
        }
    }
    body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}

/// As browsers do, and the backslash too: some servers read it as an escape.
fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A"))
}
