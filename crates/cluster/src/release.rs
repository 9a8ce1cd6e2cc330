//! The released versions, from which the tests upgrade.

use std::fs;

use crate::error::{Doing, Error, Result};
use crate::stage::checkout_root;

/// A line for each release, oldest first: its version, a space, and its commit.
pub const RELEASES: &str = "RELEASES";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: String,
    pub commit: String,
}

impl Release {
    pub fn all() -> Result<Vec<Self>> {
        let path = checkout_root()?.join(RELEASES);
        let parse = |line: &str| match line.split_once(' ') {
            Some((version, commit)) => Ok(Self { version: version.to_owned(), commit: commit.to_owned() }),
            None => Err(Error::BadRelease(line.to_owned())),
        };
        fs::read_to_string(&path).doing("read", &path)?.lines().map(parse).collect()
    }

    /// All but this checkout's own version, which is listed from its release until the version is raised.
    pub fn earlier() -> Result<Vec<Self>> {
        let mut releases = Self::all()?;
        releases.retain(|release| release.version != env!("CARGO_PKG_VERSION"));
        Ok(releases)
    }
}
