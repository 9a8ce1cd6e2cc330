//! The `outlast` binary against real clusters.

mod commands;
mod connecting;
mod program;
mod queries;
mod server;
