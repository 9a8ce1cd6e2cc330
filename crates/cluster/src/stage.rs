//! A checkout's private copy of PostgreSQL, into which its build of the extension is installed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{Doing, Error, Result};
use crate::files;
use crate::installation::Installation;
use crate::release::Release;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Unoptimized, with fault points.
    Debug,
    /// What is shipped.
    Release,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
        }
    }
}

/// The checkout that this process runs in, or was built in.
pub fn checkout_root() -> Result<PathBuf> {
    let starts = [env::current_dir(), env::current_exe()];
    let mut dirs = starts.iter().flatten().flat_map(|start| start.ancestors());
    let is_root = |dir: &&Path| dir.join("pg_outlast.control").exists() && dir.join("Cargo.toml").exists();
    dirs.find(is_root).map(Path::to_owned).ok_or(Error::NoCheckout)
}

/// The second PostgreSQL that `make test` stages, so that pg_upgrade can be tested.
pub fn upgrade_partner(major: u32) -> u32 {
    if major == 18 { 15 } else { 18 }
}

/// There is one for each checkout, major version and profile, and one for each release and major version.
pub struct Stage {
    /// None for a release, whose stages all checkouts share.
    checkout: Option<PathBuf>,
    /// Holds every stage of the checkout or release.
    home: PathBuf,
    dir: PathBuf,
    major: u32,
    /// What fills it.
    command: &'static str,
}

impl Stage {
    pub fn locate(major: u32, profile: Profile) -> Result<Self> {
        let checkout = checkout_root()?;
        let mut hasher = DefaultHasher::new();
        checkout.hash(&mut hasher);
        let home = files::cache_dir()?.join(format!("stages/{:012x}", hasher.finish() >> 16));
        let dir = home.join(format!("{major}-{}", profile.name()));
        let command = match profile {
            Profile::Debug => "cargo xtask stage",
            Profile::Release => "cargo xtask stage --release",
        };
        Ok(Self { checkout: Some(checkout), home, dir, major, command })
    }

    /// Holds the debug build of `release`, with its `outlast` command among PostgreSQL's programs.
    pub fn of_release(release: &Release, major: u32) -> Result<Self> {
        let home = files::cache_dir()?.join(format!("stages/{}-{:.12}", release.version, release.commit));
        let dir = home.join(major.to_string());
        Ok(Self { checkout: None, home, dir, major, command: "cargo xtask stage-releases" })
    }

    /// The copy, once the extension is in it.
    pub fn installation(&self) -> Result<Installation> {
        let staged = Installation::of(&self.dir.join("pg_config")).ok();
        staged
            .filter(|copy| copy.extension_dir().join("pg_outlast.control").exists())
            .ok_or(Error::NotStaged { major: self.major, command: self.command })
    }

    /// Copies `source` here unless that is already done, and returns the copy.
    pub fn prepare(&self, source: &Installation) -> Result<Installation> {
        files::create_dirs(&self.home)?;
        let _lock = files::lock(&self.home.join("lock"))?;
        let (stamp, pg_config) = (self.dir.join("source"), self.dir.join("pg_config"));
        // The count shows an extension that has been installed since.
        let libraries = fs::read_dir(&source.pkglibdir).map_or(0, Iterator::count);
        let identity = format!("{}\n{}\n{libraries}\n", source.bindir.display(), source.version);
        if !fs::read_to_string(&stamp).is_ok_and(|old| old == identity) {
            self.register();
            files::remove_tree(&self.dir)?;
            let copy = source.copy_to(&self.dir.join("root"))?;
            symlink(copy.pg_config, &pg_config).doing("create", &pg_config)?;
            files::replace(&stamp, identity.as_bytes(), 0o644)?;
        }
        Installation::of(&pg_config)
    }

    /// Links the stages to their checkout, and removes those whose checkout is gone. Only space is at stake.
    fn register(&self) {
        if let Some(checkout) = &self.checkout {
            let _ = symlink(checkout, self.home.join("checkout"));
        }
        for other in fs::read_dir(self.home.with_file_name("")).into_iter().flatten().flatten() {
            let link = other.path().join("checkout");
            if link.is_symlink() && matches!(link.try_exists(), Ok(false)) {
                let _ = files::remove_tree(&other.path());
            }
        }
    }
}
