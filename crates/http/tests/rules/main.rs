//! The rules that need no network.

mod egress;
mod hosts;
mod libcurl;
mod messages;
