//! The two operations that are promised within a second, with long steps and a slow request in flight.

use std::time::Duration;

use outlast_tests::chaos::timings::{self, OPERATIONS};

/// Other tests share the machine and can only add to a time, so the best of a few rounds counts.
const ROUNDS: usize = 5;

#[test]
fn a_fast_shutdown_and_a_new_epochs_first_result_take_under_a_second() {
    let mut slow = vec!["fast shutdown", "first result after CREATE EXTENSION"];
    let mut rounds = Vec::new();
    while !slow.is_empty() {
        assert!(rounds.len() < ROUNDS, "{slow:?} took a second or more: {rounds:?}");
        let round: Vec<_> = OPERATIONS.into_iter().zip(timings::measure()).collect();
        slow.retain(|name| !round.iter().any(|(done, time)| done == name && *time < Duration::from_secs(1)));
        rounds.push(round);
    }
}
