//! The errors that workers have met lately, for health to report.

use crate::*;

const TEXT_BYTES: usize = 400;
/// Longer than any pause before a worker tries again.
const MEMORY: Time = 10 * SECOND;
/// An error that the next try or two got over is not worth reporting.
const RECURRING: u32 = 3;

plain_struct! {
    #[derive(Clone)]
    pub struct Trouble {
        database: Oid,
        text: ArrayVec<u8, TEXT_BYTES>,
        pub count: u32,
        pub first_at: Time,
        last_at: Time,
    }
}

impl Trouble {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).into_owned()
    }

    fn is_recent(&self, now: Time) -> bool {
        (-MEMORY..MEMORY).contains(&(now - self.last_at))
    }
}

impl Roster {
    pub fn meet_trouble(&mut self, database: Oid, text: &str, now: Time) {
        let text: ArrayVec<u8, TEXT_BYTES> =
            text.bytes().take(text.floor_char_boundary(TEXT_BYTES)).collect();
        self.troubles.retain(|trouble| trouble.is_recent(now));
        match self.troubles.iter_mut().find(|known| known.database == database && known.text == text) {
            Some(known) => (known.count, known.last_at) = (known.count.saturating_add(1), now),
            // When the list is full its entries stay, so that some of many different errors get to recur.
            None => {
                _ = self.troubles.try_push(Trouble { database, text, count: 1, first_at: now, last_at: now })
            }
        }
    }

    pub fn recurring_troubles(&self, database: Oid, now: Time) -> impl Iterator<Item = &Trouble> {
        self.troubles.iter().filter(move |trouble| {
            trouble.database == database && trouble.count >= RECURRING && trouble.is_recent(now)
        })
    }
}
