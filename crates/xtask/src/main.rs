//! What the Makefile calls. To add a command, add a variant to [`Task`] and a module for it.

mod extension;
mod scratch;
mod shell;

use anyhow::Result;
use clap::Parser;
use outlast_cluster::{Installation, Profile, checkout_root};

/// Builds, tests and installs pg_outlast. PG_CONFIG picks the PostgreSQL.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the extension into this checkout's private copy of PostgreSQL, where the tests find it
    Stage {
        /// Stage the shipped build: optimized, without fault points
        #[arg(long)]
        release: bool,
    },
    /// Stage, then open psql on a throwaway cluster
    Psql(scratch::Options),
}

fn main() -> Result<()> {
    let task = Task::parse();
    std::env::set_current_dir(checkout_root()?)?;
    match task {
        Task::Stage { release } => {
            let profile = if release { Profile::Release } else { Profile::Debug };
            extension::stage(&Installation::chosen()?, profile).map(drop)
        }
        Task::Psql(options) => scratch::psql(&options),
    }
}
