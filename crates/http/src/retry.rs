//! When to try again.

use outlast_retry::{Backoff, MAX_RETRY_AFTER, parse_retry_after};
use serde::{Deserialize, Serialize};

use crate::{Micros, Response};

pub const MAX_ATTEMPTS: u32 = 100;

/// Stored with its request, so fields may be added but never renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRetries {
    pub max_attempts: u32,
    pub delay: Micros,
    pub backoff: f64,
    pub max_delay: Micros,
    /// `None` means 408, 429 and 5xx.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statuses: Option<Vec<u16>>,
}

impl RequestRetries {
    pub fn retries_status(&self, status: u16) -> bool {
        self.statuses.as_ref().map_or(matches!(status, 408 | 429 | 500..=599), |list| list.contains(&status))
    }

    /// The wait after failed attempt number `attempt` (from 1), or `None` if that was the last.
    /// `jitter` is from 0 to 1.
    pub fn wait(&self, attempt: u32, retry_after: Option<Micros>, jitter: f64) -> Option<Micros> {
        let backoff = Backoff { delay: self.delay, factor: self.backoff, max_delay: self.max_delay };
        (attempt < self.max_attempts).then(|| backoff.wait(attempt, jitter, retry_after))
    }
}

/// How long a failing response asks us to stay away. It may pause a whole endpoint, so no request's
/// `max_delay` raises the limit.
pub fn asked_by(response: &Response, now: Micros) -> Option<Micros> {
    let header = response.header("Retry-After").filter(|_| response.status >= 400)?;
    Some(parse_retry_after(header, now)?.min(MAX_RETRY_AFTER))
}
