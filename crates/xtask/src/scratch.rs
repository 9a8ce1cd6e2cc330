//! Throwaway clusters for people: a psql session, and the demo.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use outlast_cluster::{Installation, Profile, Server, process, random_password};

use crate::extension;
use crate::shell::{self, run, say};
use crate::system::{self, Purpose};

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

/// A running server with the extension in its database `postgres`.
pub fn start(installation: Installation, settings: &[(&str, &str)]) -> Result<Server> {
    let mut server = Server::new(installation, random_password()?)?;
    server.initdb()?;
    server.configure("shared_preload_libraries", "pg_outlast")?;
    for (name, value) in settings {
        server.configure(name, value)?;
    }
    server.start()?;
    process::output(server.client_command("psql").args(["-X", "-c", "CREATE EXTENSION pg_outlast"]))
        .with_context(|| format!("the server's log ends with:\n{}", server.log_tail(30)))?;
    Ok(server)
}

pub fn demo(keep: bool) -> Result<()> {
    extension::stage(&system::prepare(Purpose::Build)?, Profile::Debug)?;
    run(shell::cargo("build").args(["--package", "outlast-demo"]))?;
    // Taking our place, the demo alone answers Ctrl-C, and make waits until it has cleaned up.
    let mut demo = Command::new(shell::target_dir().join("debug/outlast-demo"));
    Err(demo.args(keep.then_some("--keep")).exec()).context("could not run the demo")
}

pub fn psql(options: &Options) -> Result<()> {
    let settings = options.settings.iter().map(|setting| setting.split_once('='));
    let settings = settings.collect::<Option<Vec<_>>>().context("--set takes NAME=VALUE")?;
    let server = start(extension::stage(&system::prepare(Purpose::Build)?, Profile::Debug)?, &settings)?;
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
