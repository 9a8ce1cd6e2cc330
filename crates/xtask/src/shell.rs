//! Running other programs in the user's terminal.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Announces a step.
pub fn say(message: impl Display) {
    eprintln!("==> {message}");
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("could not run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new("cargo");
    command.arg(subcommand);
    // `cargo run` describes xtask to us in these. Build scripts that watch them would rerun in our
    // builds, and again in the user's next plain one.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

pub fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()).into()
}
