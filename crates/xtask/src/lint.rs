//! Formatting, clippy, and pgspot's search for privilege escalations in the SQL.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use outlast_cluster::{Installation, cache_dir, files};

use crate::extension;
use crate::shell::{self, run, say, succeeds};

const PGSPOT_VERSION: &str = "0.9.4";

pub fn lint(server: &Installation) -> Result<()> {
    say("Checking the format");
    run(shell::cargo("fmt").args(["--all", "--check"]))?;
    say("Running pgspot");
    check_sql()?;
    for (fault_points, which) in [(true, "with"), (false, "without")] {
        say(format!("Running clippy {which} fault points"));
        let mut clippy = extension::cargo_for("clippy", server, fault_points)?;
        run(clippy.args(["--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
    }
    Ok(())
}

fn check_sql() -> Result<()> {
    let script = shell::target_dir().join("pg_outlast.sql");
    files::replace(&script, &extension::install_script()?, 0o644)?;
    run(Command::new(pgspot()?).arg(script).args(extension::scripts_in("sql/upgrade")?))
}

fn pgspot() -> Result<PathBuf> {
    let venv = cache_dir()?.join(format!("pgspot-{PGSPOT_VERSION}"));
    let program = venv.join("bin/pgspot");
    let _lock = files::lock(&venv.with_added_extension("lock"))?;
    if !succeeds(Command::new(&program).arg("--version")) {
        say(format!("Installing pgspot into {}", venv.display()));
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
        let mut pip = Command::new(venv.join("bin/pip"));
        run(pip.args([
            "install",
            "--quiet",
            "--disable-pip-version-check",
            &format!("pgspot=={PGSPOT_VERSION}"),
        ]))?;
    }
    Ok(program)
}
