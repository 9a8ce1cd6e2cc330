//! The operating-system user that runs a server.

use std::os::unix::fs::lchown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::error::{Doing, Result};

/// `nobody` and its group, on Linux.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Caller,
    Nobody,
}

impl Account {
    /// The caller, unless that is root, as whom PostgreSQL refuses to run.
    pub fn for_server() -> Self {
        if rustix::process::geteuid().is_root() { Self::Nobody } else { Self::Caller }
    }

    /// Makes `command` run as this user.
    pub fn run_as(self, command: &mut Command) -> &mut Command {
        match self {
            Self::Caller => command,
            Self::Nobody => command.uid(NOBODY).gid(NOBODY),
        }
    }

    /// Hands over one file or directory that the caller made.
    pub fn give(self, path: &Path) -> Result<()> {
        match self {
            Self::Caller => Ok(()),
            Self::Nobody => lchown(path, Some(NOBODY), Some(NOBODY)).doing("change the owner of", path),
        }
    }
}
