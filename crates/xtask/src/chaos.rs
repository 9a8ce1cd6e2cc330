//! The chaos run: on the build that has fault points, or with `--release` on the shipped one.

use anyhow::Result;
use outlast_cluster::Profile;

use crate::extension;
use crate::shell::{self, run};
use crate::system::{self, Purpose};

pub fn chaos(arguments: &[String]) -> Result<()> {
    let server = system::prepare(Purpose::Build)?;
    let is_release = arguments.iter().any(|argument| argument == "--release");
    extension::stage(&server, if is_release { Profile::Release } else { Profile::Debug })?;
    run(shell::cargo("build").args(["--package", "outlast-tests", "--bin", "chaos"]))?;
    let mut chaos = std::process::Command::new(shell::target_dir().join("debug/chaos"));
    run(chaos.args(arguments).env("PG_CONFIG", &server.pg_config))
}
