//! The rules that need no network.

mod egress;
mod lanes;
mod messages;
