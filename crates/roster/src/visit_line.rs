//! The order in which a dispatcher visits the instances that it has read, in turns that may run out of time.

use std::collections::VecDeque;

/// The latest arrivals come first, so that they don't wait behind a bulk. But an instance may fill every turn and arrive
/// again at once. So each turn begins with the longest waiting of each kind, whatever time those take.
#[derive(Default)]
pub struct VisitLine {
    /// The latest first.
    present: VecDeque<i64>,
    behind: VecDeque<i64>,
}

impl VisitLine {
    const MAX_PRESENT: usize = 1000;

    pub fn is_empty(&self) -> bool {
        self.present.is_empty() && self.behind.is_empty()
    }

    pub fn wants_present(&self) -> bool {
        self.present.len() < Self::MAX_PRESENT
    }

    pub fn wants_behind(&self) -> bool {
        self.behind.is_empty()
    }

    /// Adds what was read, and takes out the visits that this turn must make.
    pub fn begin_turn(&mut self, present: Vec<i64>, behind: Vec<i64>) -> Vec<i64> {
        self.behind.extend(behind);
        let oldest = self.present.pop_back();
        for instance in present.into_iter().rev() {
            if !self.present.contains(&instance) {
                self.present.push_front(instance);
            }
        }
        let first = oldest.or_else(|| self.present.pop_front());
        first.into_iter().chain(self.behind.pop_front()).collect()
    }

    /// A further visit, for a turn that has time left.
    pub fn pop(&mut self) -> Option<i64> {
        self.present.pop_front().or_else(|| self.behind.pop_front())
    }
}
