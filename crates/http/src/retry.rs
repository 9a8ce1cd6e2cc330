//! When to try again.

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::{Micros, Response, SECOND};

/// A server can't put a request, or an endpoint, off for longer than this at a time.
pub const MAX_RETRY_AFTER: Micros = 24 * 3600 * SECOND;
pub const MAX_ATTEMPTS: u32 = 100;

/// Stored with its request, so fields may be added but never renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub max_attempts: u32,
    pub delay: Micros,
    pub backoff: f64,
    pub max_delay: Micros,
    /// `None` means 408, 429 and 5xx.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statuses: Option<Vec<u16>>,
}

impl Policy {
    pub fn retries_status(&self, status: u16) -> bool {
        self.statuses.as_ref().map_or(matches!(status, 408 | 429 | 500..=599), |list| list.contains(&status))
    }

    /// The wait after failed attempt number `attempt` (from 1), or `None` if that was the last.
    /// `jitter`, from 0 to 1, adds up to half as much again, within `max_delay`.
    pub fn wait(&self, attempt: u32, retry_after: Option<Micros>, jitter: f64) -> Option<Micros> {
        if attempt >= self.max_attempts {
            return None;
        }
        let grown = self.delay as f64 * self.backoff.powf(f64::from(attempt) - 1.0).min(f64::MAX);
        // Capping before the jitter keeps requests spread out once they have all reached the cap.
        let base = grown.min(self.max_delay as f64 / 1.5).max(self.delay as f64);
        let wait = ((base * (1.0 + jitter / 2.0)) as Micros).min(self.max_delay);
        Some(wait.max(retry_after.unwrap_or(0)))
    }
}

/// How long a failing response asks us to stay away.
pub fn asked_by(response: &Response, now: Micros) -> Option<Micros> {
    parse_retry_after(response.header("Retry-After").filter(|_| response.status >= 400)?, now)
}

/// Reads either form: seconds, or an HTTP date.
pub fn parse_retry_after(value: &str, now: Micros) -> Option<Micros> {
    let value = value.trim();
    let wait = if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().unwrap_or(Micros::MAX).saturating_mul(SECOND)
    } else {
        let date = httpdate::parse_http_date(value).ok()?.duration_since(UNIX_EPOCH).ok()?;
        Micros::try_from(date.as_micros()).ok()?.saturating_sub(now)
    };
    Some(wait.clamp(0, MAX_RETRY_AFTER))
}
