//! The small parts that templates have picked out of one large value.
//!
//! Every item of a fan-out makes the same references. Without this, each would load and walk the whole value again.

use std::cell::RefCell;
use std::collections::HashMap;

use super::reference::Reference;
use super::resolve::Resolved;
use crate::{Failure, sqlstate};

const MAX_PARTS: usize = 64;
const MAX_PART_BYTES: usize = 4 << 10;

type Found = Result<Option<Resolved>, Failure>;

/// By the reference as it was written, and the length of the path that was taken from it.
#[derive(Default)]
pub struct Parts(RefCell<HashMap<(String, usize), Found>>);

impl Parts {
    pub(super) fn get_or_find(&self, reference: &Reference, find: impl FnOnce() -> (Found, bool)) -> Found {
        let key = (reference.text.to_owned(), reference.path.len());
        if let Some(found) = self.0.borrow().get(&key) {
            return found.clone();
        }
        let (found, is_sound) = find();
        let is_worth_keeping = match &found {
            Ok(None | Some(Resolved::Null)) => true,
            Ok(Some(Resolved::Cell(text, _))) => text.len() <= MAX_PART_BYTES,
            Ok(Some(Resolved::Json(json))) => json.text().len() <= MAX_PART_BYTES,
            Ok(Some(Resolved::Table(_))) => false,
            // A limit depends on what else the template has loaded.
            Err(failure) => failure.sqlstate != sqlstate::PROGRAM_LIMIT_EXCEEDED,
        };
        if is_sound && is_worth_keeping && self.0.borrow().len() < MAX_PARTS {
            self.0.borrow_mut().insert(key, found.clone());
        }
        found
    }
}
