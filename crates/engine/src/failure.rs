//! The one error type: what a step fails with, and what the extension raises.

use outlast_graph::{GraphError, NodeId};
use serde::{Deserialize, Serialize};

use crate::Json;

/// An error in PostgreSQL's form. It is stored, so its encoding must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    #[serde(rename = "c")]
    pub sqlstate: String,
    #[serde(rename = "m")]
    pub message: String,
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(rename = "h", default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The step that failed.
    #[serde(rename = "n", default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<HttpFailure>>,
}

/// The reply whose status failed a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpFailure {
    #[serde(rename = "s")]
    pub status: u16,
    #[serde(rename = "b", default)]
    pub body: String,
    /// The `Retry-After` header as it was sent: seconds, or a date.
    #[serde(rename = "a", default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<String>,
}

impl Failure {
    pub fn new(sqlstate: &str, message: impl Into<String>) -> Self {
        Self {
            sqlstate: sqlstate.to_owned(),
            message: message.into(),
            detail: None,
            hint: None,
            node: None,
            http: None,
        }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_http(self, http: HttpFailure) -> Self {
        Self { http: Some(Box::new(http)), ..self }
    }

    /// Names the failing step, unless one further in is already named.
    pub fn at(self, node: NodeId) -> Self {
        Self { node: self.node.or(Some(node)), ..self }
    }

    pub fn status(&self) -> Option<u16> {
        self.http.as_ref().map(|http| http.status)
    }

    /// What a handler sees as `$error`. Every key is present, null where it doesn't apply.
    pub fn to_json(&self) -> Json {
        Json::of(&serde_json::json!({
            "message": self.message,
            "sqlstate": self.sqlstate,
            "detail": self.detail,
            "hint": self.hint,
            "node": self.node.map(|node| node.to_string()),
            "status": self.status(),
            "body": self.http.as_ref().map(|http| &http.body),
        }))
    }
}

impl From<GraphError> for Failure {
    fn from(error: GraphError) -> Self {
        let hint = error.hint().map(str::to_owned);
        Self { hint, ..Self::new(error.sqlstate(), error.to_string()) }
    }
}
