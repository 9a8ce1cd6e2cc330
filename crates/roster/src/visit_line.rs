//! The order in which a dispatcher visits the instances that it has read, in turns that may run out of time.

use std::collections::VecDeque;

/// Each turn serves all of these, however long the others took: an instance may fill a turn, and arrive again at once.
#[derive(Clone, Copy)]
pub enum LinePart {
    /// The latest arrivals, which must not wait behind a bulk.
    Latest,
    /// Those that earlier turns had no time for.
    Oldest,
    /// Those that a reader had set aside.
    Behind,
}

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

    pub fn add(&mut self, present: Vec<i64>, behind: Vec<i64>) {
        self.behind.extend(behind);
        for instance in present.into_iter().rev() {
            if !self.present.contains(&instance) {
                self.present.push_front(instance);
            }
        }
    }

    pub fn pop(&mut self, part: LinePart) -> Option<i64> {
        match part {
            LinePart::Latest => self.present.pop_front(),
            LinePart::Oldest => self.present.pop_back(),
            LinePart::Behind => self.behind.pop_front(),
        }
    }
}
