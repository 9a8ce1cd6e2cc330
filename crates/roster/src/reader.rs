//! Reading a time-ordered index so that a bulk of rows doesn't hold up the rows that follow it.
//!
//! One statement may start or cancel 100,000 instances. In the order of the index, everybody else's timers and messages
//! would wait for all of those. So a reader that falls behind sets aside what is due so far, and goes on from the present.
//! Each turn then takes some of the present and some of each stretch that was set aside.

use crate::{NEVER, QueuePosition, Time};

/// Beyond this many, the two oldest stretches become one.
const MAX_STRETCHES: usize = 6;

type Index<'a> = dyn Fn(QueuePosition, usize) -> Vec<QueuePosition> + 'a;

#[derive(Clone, Copy, Debug)]
struct Stretch {
    from: QueuePosition,
    until: Time,
}

#[derive(Clone, Debug)]
pub struct FairReader {
    present: QueuePosition,
    behind: Vec<Stretch>,
}

impl Default for FairReader {
    fn default() -> Self {
        Self { present: QueuePosition::END, behind: Vec::new() }
    }
}

impl FairReader {
    /// Rows may have been committed at any time from `at` on. Those in a stretch may then be read twice.
    pub fn lower(&mut self, at: Time) {
        self.present = self.present.min(QueuePosition::at(at));
    }

    /// No unread row lies before this.
    pub fn watermark(&self) -> Time {
        self.behind.iter().map(|stretch| stretch.from.at).fold(self.present.at, Time::min)
    }

    /// Up to `batch` rows of the present, whose time is at most `due`. `index` gives a number of rows from a position on.
    pub fn read_present(&mut self, due: Time, now: Time, batch: usize, index: &Index) -> Vec<QueuePosition> {
        if self.present.at > due || self.present.at == NEVER {
            return Vec::new();
        }
        let mut taken = index(self.present, batch);
        let count = taken.partition_point(|position| position.at <= due);
        self.present = taken.get(count).copied().unwrap_or(QueuePosition::END);
        taken.truncate(count);
        if let Some(last) = taken.get(batch - 1) {
            let until = now.max(last.at);
            self.behind.push(Stretch { from: last.next(), until });
            self.present = QueuePosition::at(until.saturating_add(1));
        }
        if self.behind.len() > MAX_STRETCHES {
            let (oldest, next) = (self.behind.remove(0), self.behind[0]);
            self.behind[0] =
                Stretch { from: oldest.from.min(next.from), until: oldest.until.max(next.until) };
        }
        taken
    }

    /// About `batch` rows in all, some from each stretch that was set aside.
    pub fn read_behind(&mut self, batch: usize, index: &Index) -> Vec<QueuePosition> {
        let (mut taken, share) = (Vec::new(), (batch / self.behind.len().max(1)).max(1));
        self.behind.retain_mut(|stretch| {
            let mut found = index(stretch.from, share);
            found.retain(|position| position.at <= stretch.until);
            let rest = found.get(share - 1).map(|last| stretch.from = last.next());
            taken.extend(found);
            rest.is_some()
        });
        taken
    }
}
