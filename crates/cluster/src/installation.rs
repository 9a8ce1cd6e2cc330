//! An installed PostgreSQL, as its `pg_config` describes it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::account::Account;
use crate::error::{Error, Result};
use crate::{files, process};

/// The `pg_config` named by `PG_CONFIG`, or else the one on the path.
pub fn chosen_pg_config() -> PathBuf {
    env::var_os("PG_CONFIG").filter(|path| !path.is_empty()).unwrap_or_else(|| "pg_config".into()).into()
}

#[derive(Clone, Debug)]
pub struct Installation {
    pub pg_config: PathBuf,
    pub bindir: PathBuf,
    pub pkglibdir: PathBuf,
    pub sharedir: PathBuf,
    /// For example `PostgreSQL 18.1`.
    pub version: String,
    pub major: u32,
}

impl Installation {
    pub fn chosen() -> Result<Self> {
        Self::of(&chosen_pg_config())
    }

    pub fn of(pg_config: &Path) -> Result<Self> {
        let options = ["--bindir", "--pkglibdir", "--sharedir", "--version"];
        let output = process::output(Command::new(pg_config).args(options))?;
        Self::parse(pg_config, &output)
            .ok_or_else(|| Error::Command { program: pg_config.display().to_string(), output })
    }

    fn parse(pg_config: &Path, output: &str) -> Option<Self> {
        let [bindir, pkglibdir, sharedir, version] = output.lines().collect::<Vec<_>>()[..] else {
            return None;
        };
        let number = version.strip_prefix("PostgreSQL ")?;
        Some(Self {
            pg_config: pg_config.to_owned(),
            bindir: bindir.into(),
            pkglibdir: pkglibdir.into(),
            sharedir: sharedir.into(),
            version: version.to_owned(),
            major: number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?,
        })
    }

    /// Where control files and SQL scripts go.
    pub fn extension_dir(&self) -> PathBuf {
        self.sharedir.join("extension")
    }

    /// One of its programs, shielded from the caller's `PG*` variables.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir.join(program));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command
    }

    /// Copies it under `root`. PostgreSQL finds its files relative to its programs, so the copy stands alone.
    pub fn copy_to(&self, root: &Path) -> Result<Self> {
        let dirs = [&self.bindir, &self.pkglibdir, &self.sharedir];
        let is_common = |prefix: &&Path| dirs.iter().all(|dir| dir.starts_with(prefix));
        let prefix = self.bindir.ancestors().find(is_common).unwrap_or(Path::new("/"));
        let moved = |dir: &Path| root.join(dir.strip_prefix(prefix).unwrap_or(dir));
        for dir in dirs {
            files::copy_tree(dir, &moved(dir), Account::Caller)?;
        }
        // Asking the copy, and checking its answer, keeps later writes away from the original.
        let copy = Self::of(&moved(&self.bindir).join("pg_config"))?;
        let root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
        if copy.pkglibdir.starts_with(&root) && copy.sharedir.starts_with(&root) {
            Ok(copy)
        } else {
            Err(Error::NotRelocatable(self.bindir.clone()))
        }
    }
}
