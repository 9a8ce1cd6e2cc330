//! What gets installed, and the throwaway clusters that every other test stands on.

mod clusters;
mod contents;
mod upgrades;
