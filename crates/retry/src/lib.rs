//! How long a retry waits, for `df.retry` and for the requests of `net` alike.

use std::time::UNIX_EPOCH;

use chrono::DateTime;

/// Microseconds: a duration, or an instant since the Unix epoch.
pub type Micros = i64;

/// A server may ask for a wait beyond `max_delay`, but not beyond this too.
pub const MAX_RETRY_AFTER: Micros = 24 * 3600 * 1_000_000;
/// Jitter lengthens a wait by up to this factor.
const SPREAD: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    /// The first wait.
    pub delay: Micros,
    /// Each wait is this many times the last.
    pub factor: f64,
    pub max_delay: Micros,
}

impl Backoff {
    /// The wait after the `failures`th failure in a row. `jitter` is from 0 to 1, and `retry_after` is the wait
    /// that a server asked for.
    pub fn wait(&self, failures: u32, jitter: f64, retry_after: Option<Micros>) -> Micros {
        // Kept finite, since a delay of zero times infinity is no number.
        let growth = self.factor.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
        // At the cap the spread lies below it, so that those who failed together still drift apart.
        let longest = (self.delay as f64 * growth * SPREAD).min(self.max_delay as f64);
        let shortest = (longest / SPREAD).max(self.delay.min(self.max_delay) as f64);
        let own = (shortest + (longest - shortest) * jitter).round() as Micros;
        own.max(retry_after.unwrap_or(0).min(MAX_RETRY_AFTER.max(self.max_delay)))
    }
}

/// The wait that a `Retry-After` header asks for. Besides HTTP's whole seconds and its three forms of date,
/// servers send fractions of a second, and dates with a time zone as in mail.
pub fn parse_retry_after(header: &str, now: Micros) -> Option<Micros> {
    let header = header.trim();
    match header.parse::<f64>() {
        Ok(seconds) => (seconds >= 0.0).then_some((seconds * 1e6) as Micros),
        Err(_) => Some(http_date(header).or_else(|| mail_date(header))?.saturating_sub(now).max(0)),
    }
}

fn http_date(text: &str) -> Option<Micros> {
    httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()
}

fn mail_date(text: &str) -> Option<Micros> {
    Some(DateTime::parse_from_rfc2822(text).ok()?.timestamp_micros())
}
