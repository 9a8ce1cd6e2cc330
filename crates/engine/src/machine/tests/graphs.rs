//! Short ways to write graphs.

use outlast_graph::build;

pub const SECOND: i64 = 1_000_000;

pub fn seq(steps: &[&str]) -> String {
    steps[1..].iter().fold(steps[0].to_owned(), |chain, step| build::seq(&chain, step).unwrap())
}

pub fn join(branches: &[&str]) -> String {
    build::join(branches).unwrap()
}

pub fn race(left: &str, right: &str) -> String {
    build::race(left, right).unwrap()
}

pub fn named(step: &str, name: &str) -> String {
    build::name(step, name).unwrap()
}

pub fn repeat(body: &str, condition: Option<&str>) -> String {
    build::repeat(body, condition, false).unwrap()
}

pub fn sleep(seconds: i64) -> String {
    build::sleep(seconds).unwrap()
}

pub fn signal(name: &str, timeout: Option<i32>) -> String {
    build::wait_for_signal(name, timeout).unwrap()
}

/// A request that tests know by `body`.
pub fn post(body: &str) -> String {
    build::http("https://example.com/", "POST", Some(body), None, 30).unwrap()
}

pub fn retry(step: &str, attempts: i32) -> String {
    build::retry(step, attempts, SECOND, 2.0, 60 * SECOND, None, None).unwrap()
}

pub fn expect(step: &str, statuses: &str) -> String {
    build::expect(step, statuses).unwrap()
}

pub fn timeout(step: &str, seconds: i64) -> String {
    build::timeout(step, seconds * SECOND).unwrap()
}

pub fn catch(step: &str, handler: &str) -> String {
    build::catch(step, handler).unwrap()
}

pub fn fail(message: &str) -> String {
    build::fail(message).unwrap()
}

pub fn with_undo(step: &str, undo: &str) -> String {
    build::with_undo(step, undo).unwrap()
}

/// Over the input, with each element as `$item`.
pub fn for_each(body: &str, concurrency: i32) -> String {
    build::for_each("input", "item", body, concurrency, false, true).unwrap()
}
