//! Finding the first of a line without passing the dead rows of those who have left it.
//!
//! They stay in the index until a vacuum, and for as long as an old snapshot lasts. A lower bound alone would not do:
//! each instance that joins ahead of it, by its priority or from being parked, would take it back over all of them.

use std::collections::BTreeSet;

use super::line::{LineEntry, LinePlace};

/// Beyond this many, the last of those that are ahead becomes the bound.
const MAX_AHEAD: usize = 256;

/// Every entry of the line is at one of the places `ahead`, or at or after `bound`.
pub struct Front {
    ahead: BTreeSet<LinePlace>,
    /// `None` is after every place.
    bound: Option<LinePlace>,
}

#[derive(Clone, Copy)]
pub enum Look<'a> {
    At(&'a LinePlace),
    From(&'a LinePlace),
}

impl Default for Front {
    fn default() -> Self {
        Self { ahead: BTreeSet::new(), bound: Some(LinePlace::new()) }
    }
}

impl Front {
    pub fn join(&mut self, place: &LinePlace) {
        if self.bound.as_ref().is_none_or(|bound| place < bound) {
            self.ahead.insert(place.clone());
        }
        if self.ahead.len() > MAX_AHEAD {
            self.bound = self.ahead.pop_last();
        }
    }

    pub fn leave(&mut self, place: &LinePlace) {
        self.ahead.remove(place);
    }

    pub fn first(&mut self, look: impl Fn(Look) -> Option<LineEntry>) -> Option<LineEntry> {
        while let Some(place) = self.ahead.first() {
            match look(Look::At(place)) {
                Some(entry) => return Some(entry),
                None => self.ahead.pop_first(),
            };
        }
        let first = look(Look::From(self.bound.as_ref()?));
        self.bound = first.as_ref().and_then(|entry| entry.standing.place().cloned());
        first
    }
}
