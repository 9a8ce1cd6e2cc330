//! A throwaway cluster to try things on by hand.

use std::sync::Arc;

use anyhow::{Context, Result};
use outlast_cluster::{Installation, Profile, Server, process, random_password};

use crate::extension;
use crate::shell::say;

#[derive(clap::Args)]
pub struct Options {
    /// A line for postgresql.conf; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Print the server's log when psql ends
    #[arg(long)]
    log: bool,
    /// Arguments for psql
    #[arg(last = true)]
    psql: Vec<String>,
}

pub fn psql(options: &Options) -> Result<()> {
    let staged = extension::stage(&Installation::chosen()?, Profile::Debug)?;
    let mut server = Server::new(staged, random_password()?)?;
    server.initdb()?;
    server.configure("shared_preload_libraries", "pg_outlast")?;
    for setting in &options.settings {
        let (name, value) = setting.split_once('=').context("--set takes NAME=VALUE")?;
        server.configure(name, value)?;
    }
    server.start()?;
    process::output(server.client_command("psql").args(["-X", "-c", "CREATE EXTENSION pg_outlast"]))
        .with_context(|| format!("the server's log ends with:\n{}", server.log_tail(30)))?;
    say(format!("Serving {} until psql ends", server.url("postgres")));
    say(format!("The log is {}", server.log_path().display()));

    // Ctrl-C is for psql, which cancels its query. It must not end us, and the cluster with us.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let status = server.client_command("psql").args(&options.psql).status()?;
    if options.log {
        eprint!("{}", server.log());
    }
    anyhow::ensure!(status.success(), "psql failed ({status})");
    Ok(())
}
