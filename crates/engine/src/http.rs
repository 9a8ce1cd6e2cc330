//! An HTTP step's request after substitution, and its reply as a result.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::{Json, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpCall {
    #[serde(rename = "m")]
    pub method: String,
    #[serde(rename = "u")]
    pub url: String,
    #[serde(rename = "h", default)]
    pub headers: Vec<(String, String)>,
    #[serde(rename = "b", default)]
    pub body: HttpBody,
    #[serde(rename = "t")]
    pub timeout_seconds: u32,
    #[serde(rename = "k")]
    pub idempotency_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HttpBody {
    #[default]
    #[serde(rename = "n")]
    None,
    #[serde(rename = "b", with = "as_base64")]
    Bytes(Vec<u8>),
    #[serde(rename = "m")]
    Multipart(Vec<Part>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "f", default)]
    pub filename: Option<String>,
    #[serde(rename = "t", default)]
    pub content_type: Option<String>,
    #[serde(rename = "d", with = "as_base64")]
    pub data: Vec<u8>,
}

/// JSON would spell bytes as an array of numbers, at four times the size.
mod as_base64 {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Engine, STANDARD};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// The result of an HTTP step, whatever its status.
pub fn http_value(status: u16, headers: &[(String, String)], body: &[u8], duration_ms: u64) -> Value {
    let headers: Map<_, serde_json::Value> = headers
        .iter()
        .map(|(name, value)| (name.to_ascii_lowercase(), value.replace('\0', " ").into()))
        .collect();
    let declared = headers.get("content-type").and_then(|value| value.as_str()).is_some_and(is_textual);
    // PostgreSQL's text and jsonb cannot hold a NUL, whatever the server calls the body.
    let (body, encoding) = if !body.contains(&0) && (declared || str::from_utf8(body).is_ok()) {
        (String::from_utf8_lossy(body), "text")
    } else {
        (STANDARD.encode(body).into(), "base64")
    };
    let ok = (200..300).contains(&status);
    Value::Json(Json::of(&HttpResult { status, body: &body, encoding, headers, ok, duration_ms }))
}

#[derive(Serialize)]
struct HttpResult<'a> {
    status: u16,
    body: &'a str,
    encoding: &'a str,
    headers: Map<String, serde_json::Value>,
    ok: bool,
    duration_ms: u64,
}

/// A Content-Type in lower case and without its parameters.
pub(crate) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_textual(content_type: &str) -> bool {
    const APPLICATIONS: [&str; 8] =
        ["json", "xml", "yaml", "x-yaml", "javascript", "ecmascript", "graphql", "x-www-form-urlencoded"];
    let media = media_type(content_type);
    media.starts_with("text/")
        || ["+json", "+xml", "+yaml"].iter().any(|suffix| media.ends_with(suffix))
        || media.strip_prefix("application/").is_some_and(|name| APPLICATIONS.contains(&name))
}
