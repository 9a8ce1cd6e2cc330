//! Finding a PostgreSQL of a given major version.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outlast_cluster::{Installation, cache_dir, chosen_pg_config, files, process};

use crate::shell::{has_program, run, say};

pub const MAJORS: [u32; 4] = [15, 16, 17, 18];
pub const DEBIAN_ROOT: &str = "/usr/lib/postgresql";

/// The installation behind `pg_config`, if it has a server and its headers: a client library alone has neither.
pub fn complete(pg_config: &Path) -> Option<Installation> {
    let found = Installation::of(pg_config).ok()?;
    let has_headers = header_dir(&found).ok()?.join("postgres.h").exists();
    (has_headers && found.bindir.join("postgres").exists()).then_some(found)
}

pub fn header_dir(server: &Installation) -> Result<PathBuf> {
    Ok(process::output(Command::new(&server.pg_config).arg("--includedir-server"))?.trim_end().into())
}

/// Prefers the chosen PostgreSQL, then Debian's, and otherwise keeps conda-forge's in the cache.
pub fn obtain(major: u32) -> Result<Installation> {
    ensure!(MAJORS.contains(&major), "pg_outlast needs PostgreSQL 15 to 18, not {major}");
    let prefix = cache_dir()?.join(format!("postgresql-{major}"));
    let fetched = prefix.join("bin/pg_config");
    let _lock = files::lock(&prefix.with_extension("lock"))?;
    let debian = Path::new(DEBIAN_ROOT).join(format!("{major}/bin/pg_config"));
    let candidates = [chosen_pg_config(), "pg_config".into(), debian, fetched.clone()];
    if let Some(found) =
        candidates.iter().filter_map(|path| complete(path)).find(|found| found.major == major)
    {
        return Ok(found);
    }

    ensure!(has_program("micromamba"), "PostgreSQL {major} is not installed, nor is micromamba to fetch it");
    say(format!("Fetching PostgreSQL {major} from conda-forge into {}", prefix.display()));
    files::remove_tree(&prefix)?;
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    run(create.arg(&prefix).arg(format!("postgresql={major}")).stdout(io::stderr()))?;
    complete(&fetched).context("micromamba did not install a PostgreSQL server")
}
