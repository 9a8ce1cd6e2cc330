//! How long a retry waits.

use chrono::DateTime;
use outlast_graph::RetryPolicy;

use crate::{Failure, Micros};

/// Jitter lengthens a delay by up to this factor.
const SPREAD: f64 = 1.25;
/// A server may ask for a wait beyond `max_delay`, but not beyond this too.
const MAX_RETRY_AFTER: Micros = 24 * 3600 * 1_000_000;

/// The wait after the `failures`th failure in a row. `jitter` is from 0 up to 1.
pub fn delay(policy: &RetryPolicy, failures: u32, jitter: f64, failure: &Failure, now: Micros) -> Micros {
    let growth = policy.backoff.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
    // At the cap the spread lies below it, so that instances which failed together still drift apart.
    let longest = (policy.delay as f64 * growth * SPREAD).min(policy.max_delay as f64);
    let shortest = (longest / SPREAD).max(policy.delay.min(policy.max_delay) as f64);
    let own = (shortest + (longest - shortest) * jitter).round() as Micros;
    let asked = failure.http.as_ref().and_then(|http| retry_after(http.retry_after.as_deref()?, now));
    own.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER.max(policy.max_delay)))
}

fn retry_after(header: &str, now: Micros) -> Option<Micros> {
    let header = header.trim();
    match header.parse::<f64>() {
        Ok(seconds) => Some((seconds * 1e6) as Micros),
        Err(_) => Some(DateTime::parse_from_rfc2822(header).ok()?.timestamp_micros().saturating_sub(now)),
    }
}
