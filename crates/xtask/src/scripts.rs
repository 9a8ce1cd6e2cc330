//! The extension's SQL scripts. Each is the files `*.sql` of one directory, joined in name order.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::extension::{VERSION, read};

pub struct Script {
    /// The file name under which PostgreSQL looks for it.
    pub name: String,
    pub text: Vec<u8>,
}

impl Script {
    pub fn is_upgrade(&self) -> bool {
        self.name.matches("--").count() == 2
    }
}

/// The install script from `sql`, and an upgrade script from each directory `sql/upgrade/OLD--NEW`.
pub fn all() -> Result<Vec<Script>> {
    under(Path::new("sql"))
}

fn under(sql: &Path) -> Result<Vec<Script>> {
    let mut scripts = vec![join(VERSION, sql)?];
    for dir in entries(&sql.join("upgrade"))? {
        let versions = dir.file_name().unwrap_or_default().to_string_lossy();
        ensure!(dir.is_dir() && versions.contains("--"), "{} is not a directory OLD--NEW", dir.display());
        scripts.push(join(&versions, &dir)?);
    }
    Ok(scripts)
}

fn join(versions: &str, dir: &Path) -> Result<Script> {
    let mut text = Vec::new();
    for piece in entries(dir)?.iter().filter(|path| path.extension().is_some_and(|end| end == "sql")) {
        text.extend(read(piece)?);
        text.push(b'\n');
    }
    Ok(Script { name: format!("pg_outlast--{versions}.sql"), text })
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(dir).with_context(|| format!("could not list {}", dir.display()))?;
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_joined_in_name_order_and_a_stray_script_is_refused() {
        let sql = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| fs::write(sql.path().join(path), text).unwrap();
        fs::create_dir_all(sql.path().join("upgrade/1--2")).unwrap();
        write("10_only.sql", "install");
        write("upgrade/1--2/20_b.sql", "second");
        write("upgrade/1--2/10_a.sql", "-- first");
        write("upgrade/1--2/10_a.sql.orig", "no piece");

        let scripts = under(sql.path()).unwrap();
        let found: Vec<_> = scripts.iter().map(|script| (&*script.name, &*script.text)).collect();
        let install = format!("pg_outlast--{VERSION}.sql");
        assert_eq!(found, [(&*install, &b"install\n"[..]), ("pg_outlast--1--2.sql", b"-- first\nsecond\n")]);

        write("upgrade/pg_outlast--2--3.sql", "");
        assert!(under(sql.path()).is_err());
    }
}
