//! Running other programs in the user's terminal.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outlast_cluster::{Account, process};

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

pub fn succeeds(command: &mut Command) -> bool {
    process::output(command).is_ok()
}

/// Looks in `/usr/sbin` too, which an ordinary user's path lacks.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(["/usr/sbin".into()]).any(|dir| dir.join(name).is_file())
}

pub fn is_root() -> bool {
    Account::for_server() == Account::Nobody
}

/// Runs `program` as root with `variables` set, through sudo if need be.
pub fn as_root(variables: &[String], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    if !is_root() {
        command.arg("env");
    }
    command.args(variables).arg(program);
    command
}
