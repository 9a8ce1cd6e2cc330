//! Recording a release's SQL, which the tests then hold fixed and upgrade from.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use outlast_cluster::{files, process};

use crate::extension::VERSION;
use crate::scripts;
use crate::shell::say;

const RELEASED: &str = "sql/released";

pub fn freeze() -> Result<()> {
    let dir = Path::new(RELEASED);
    ensure!(
        !dir.join(format!("pg_outlast--{VERSION}.sql")).exists(),
        "{VERSION} is already released; raise the version first"
    );
    files::create_dirs(dir)?;
    let mut sum = Command::new("sha256sum");
    for script in scripts::all()?.iter().filter(|script| script.name.ends_with(&format!("--{VERSION}.sql"))) {
        files::replace(&dir.join(&script.name), &script.text, 0o644)?;
        sum.arg(dir.join(&script.name));
    }
    let sums = process::output(&mut sum)?;
    // Appending leaves the sums of earlier releases as they were.
    File::options().create(true).append(true).open(dir.join("SHA256SUMS"))?.write_all(sums.as_bytes())?;
    say(format!("Recorded {VERSION}; commit {RELEASED}"));
    Ok(())
}
