//! The column `attempts` of a `net` request. It is stored, so keys may be added but never renamed. Times are
//! microseconds since 1970.

use outlast_engine::Failure;
use outlast_http::retry::MAX_ATTEMPTS;
use outlast_http::text;
use outlast_roster::Time;
use serde_json::{Value, json};

use super::flight::{Attempt, unreadable};
use crate::pg::spi::Row;

/// How much of a failing body is kept.
const EXCERPT_BYTES: usize = 512;
/// What a server answers to an `Idempotency-Key` whose first request it is still processing.
const CONFLICT: u16 = 409;

#[derive(Clone)]
pub struct History(Vec<Value>);

impl History {
    pub fn read(row: &Row) -> Self {
        Self(
            row.get::<Option<Value>>("attempts")
                .and_then(|list| list.as_array().cloned())
                .unwrap_or_default(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_column(self) -> Option<Value> {
        (!self.is_empty()).then_some(Value::Array(self.0))
    }

    /// Whether a server may be acting on an earlier attempt. Each entry says so for itself and all before it.
    fn is_unknown(&self) -> bool {
        // Release 0.1.0 wrote no such key.
        let says_so = |entry: &Value| entry["unknown"].as_bool().unwrap_or(entry["status_code"].is_null());
        self.0.iter().any(says_so)
    }

    /// Whether the answer may only mean that an earlier attempt is still under way, and so tells nothing of its end.
    pub fn overlaps(&self, attempt: &Attempt) -> bool {
        attempt.status() == Some(CONFLICT) && (attempt.maybe_repeat || self.is_unknown())
    }

    pub fn error_of(&self, attempt: &Attempt) -> Option<String> {
        let unknown = "outcome unknown: an earlier attempt got no answer, and this one got 409";
        attempt.error().or_else(|| self.overlaps(attempt).then(|| unknown.to_owned()))
    }

    pub fn add(&mut self, attempt: &Attempt, retry_at: Option<Time>) -> Result<(), Failure> {
        let failing =
            attempt.outcome.as_ref().ok().filter(|response| retry_at.is_some() || response.status >= 400);
        let excerpt =
            failing.map(|response| response.body.start(EXCERPT_BYTES)).transpose().map_err(unreadable)?;
        let content_type = failing.and_then(|response| response.header("Content-Type"));
        let is_unanswered = match attempt.status() {
            // A gateway got no answer from the server behind it.
            Some(status) => matches!(status, 502 | 504),
            None => attempt.maybe_sent(),
        };
        let mut entry = json!({
            "attempt": self.0.last().and_then(|last| last["attempt"].as_i64()).unwrap_or(0) + 1,
            "started_at": attempt.started_at,
            "ended_at": attempt.ended_at,
            "status_code": attempt.status(),
            "content": excerpt.as_ref().filter(|bytes| !bytes.is_empty()).map(|bytes| text::decode(content_type, bytes, usize::MAX).text),
            "timed_out": attempt.has_timed_out(),
            "error_msg": self.error_of(attempt),
            "retry_at": retry_at,
            "unknown": is_unanswered || attempt.maybe_repeat || self.is_unknown(),
        });
        if attempt.was_dropped() {
            entry["dropped"] = true.into();
        }
        self.0.push(entry);
        self.0.drain(..self.0.len().saturating_sub(MAX_ATTEMPTS as usize));
        Ok(())
    }
}
