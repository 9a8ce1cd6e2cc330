//! Waiting on conditions.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long any wait may take. It only ends a test that hangs, so it allows for a very busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, or fails the test with "timed out waiting for `what`".
#[track_caller]
pub fn wait_until(what: impl Display, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value, and returns it.
#[track_caller]
pub fn wait_for<T>(what: impl Display, probe: impl FnMut() -> Option<T>) -> T {
    or_fail(poll(probe).ok_or_else(|| format!("timed out waiting for {what}")))
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + DEADLINE;
    let mut pause = Duration::from_millis(2);
    loop {
        let found = probe();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Like `unwrap`, but prints the error as a person would read it.
#[track_caller]
pub(crate) fn or_fail<T>(result: Result<T, impl Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
