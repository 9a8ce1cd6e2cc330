//! Upgrading from each earlier release, as built from git by `cargo xtask stage-releases`.

mod in_flight;
mod parked;
mod surface;

use std::path::PathBuf;
use std::process::Command;

use outlast_testkit::{Cluster, Installation, Profile, Release, staged, staged_release};

const UPDATE: &str = "ALTER EXTENSION pg_outlast UPDATE";

/// A stage, and the `outlast` command that goes with it.
struct Build {
    installation: Installation,
    command: PathBuf,
}

impl Build {
    fn current() -> Self {
        // This program is in `deps`, below cargo's binaries.
        let command = std::env::current_exe().unwrap().parent().unwrap().with_file_name("outlast");
        assert!(command.exists(), "run `cargo build --package outlast-cli` first");
        Self { installation: staged(Installation::chosen().unwrap().major, Profile::Debug), command }
    }

    fn releases() -> Vec<Self> {
        let releases = Release::earlier().unwrap();
        assert!(!releases.is_empty());
        let build =
            |installation: Installation| Self { command: installation.bindir.join("outlast"), installation };
        releases.iter().map(staged_release).map(build).collect()
    }

    /// The command, set to connect to `cluster` as the superuser.
    fn outlast(&self, cluster: &Cluster) -> Command {
        let mut command = Command::new(&self.command);
        command.env_clear().envs(cluster.server().client_env()).env("HOME", "/nonexistent");
        command
    }
}
