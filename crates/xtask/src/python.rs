//! Python tools, each set in a private environment.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use outlast_cluster::{cache_dir, files};

use crate::shell::{run, say};

/// The directory of programs of an environment that has these pinned packages.
pub fn environment(packages: &[&str]) -> Result<PathBuf> {
    let venv = cache_dir()?.join(packages.join("+").replace("==", "-"));
    let (programs, finished) = (venv.join("bin"), venv.join("installed"));
    let _lock = files::lock(&venv.with_added_extension("lock"))?;
    if !finished.exists() {
        say(format!("Installing {} into {}", packages.join(", "), venv.display()));
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
        run(Command::new(programs.join("pip"))
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(packages))?;
        files::replace(&finished, b"", 0o644)?;
    }
    Ok(programs)
}
