//! Recording a release's SQL, which the tests then hold fixed and upgrade from.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use outlast_cluster::{files, process};

use crate::extension::{self, VERSION};
use crate::shell::say;

const RELEASED: &str = "sql/released";

pub fn freeze() -> Result<()> {
    let dir = Path::new(RELEASED);
    let script = dir.join(format!("pg_outlast--{VERSION}.sql"));
    ensure!(!script.exists(), "{VERSION} is already released; raise the version first");
    files::create_dirs(dir)?;
    files::replace(&script, &extension::install_script()?, 0o644)?;

    let mut upgrades = extension::scripts_in("sql/upgrade")?;
    upgrades.retain(|path| path.to_string_lossy().ends_with(&format!("--{VERSION}.sql")));
    let sums = process::output(Command::new("sha256sum").arg(&script).args(upgrades))?;
    // Appending leaves the sums of earlier releases as they were.
    File::options().create(true).append(true).open(dir.join("SHA256SUMS"))?.write_all(sums.as_bytes())?;
    say(format!("Recorded {VERSION}; commit {RELEASED}"));
    Ok(())
}
