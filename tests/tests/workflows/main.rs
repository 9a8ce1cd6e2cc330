//! The main job: workflows started from SQL run to their end, exactly once.

mod basics;
mod durability;
mod setup;
