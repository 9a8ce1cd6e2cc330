//! The chaos run, which needs the build that has fault points.

use anyhow::Result;
use outlast_cluster::Profile;

use crate::extension;
use crate::shell::{self, run};
use crate::system::{self, Purpose};

pub fn chaos(arguments: &[String]) -> Result<()> {
    let server = system::prepare(Purpose::Build)?;
    extension::stage(&server, Profile::Debug)?;
    run(shell::cargo("build").args(["--package", "outlast-tests", "--bin", "chaos"]))?;
    let mut chaos = std::process::Command::new(shell::target_dir().join("debug/chaos"));
    run(chaos.args(arguments).env("PG_CONFIG", &server.pg_config))
}
