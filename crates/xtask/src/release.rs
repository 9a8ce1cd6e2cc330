//! Recording a release, and building earlier ones for the tests to upgrade from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use outlast_cluster::{Installation, RELEASES, Release, Stage, cache_dir, files, process};

use crate::extension::{self, VERSION, read};
use crate::scripts;
use crate::shell::{self, run, say, succeeds};

const RELEASED: &str = "sql/released";

fn frozen_script(version: &str) -> PathBuf {
    Path::new(RELEASED).join(format!("pg_outlast--{version}.sql"))
}

pub fn freeze() -> Result<()> {
    ensure!(!frozen_script(VERSION).exists(), "{VERSION} is already released; raise the version first");
    let git = |arguments: &[&str]| process::output(Command::new("git").args(arguments));
    ensure!(git(&["status", "--porcelain"])?.is_empty(), "a release is a commit: commit your changes first");
    let commit = git(&["rev-parse", "HEAD"])?;
    files::create_dirs(Path::new(RELEASED))?;
    let mut sum = Command::new("sha256sum");
    for script in scripts::all()?.iter().filter(|script| script.name.ends_with(&format!("--{VERSION}.sql"))) {
        let path = Path::new(RELEASED).join(&script.name);
        files::replace(&path, &script.text, 0o644)?;
        sum.arg(path);
    }
    let sums = process::output(&mut sum)?;
    append(&Path::new(RELEASED).join("SHA256SUMS"), &sums)?;
    append(Path::new(RELEASES), &format!("{VERSION} {commit}"))?;
    say(format!("Recorded {VERSION}; commit {RELEASED} and {RELEASES}"));
    Ok(())
}

/// Leaves the lines of earlier releases as they were.
fn append(path: &Path, lines: &str) -> Result<()> {
    Ok(File::options().create(true).append(true).open(path)?.write_all(lines.as_bytes())?)
}

/// Builds each earlier release for `server`, unless its stage has it already.
pub fn stage_earlier(server: &Installation) -> Result<()> {
    let _lock = files::lock(&cache_dir()?.join("releases.lock"))?;
    for release in Release::earlier()? {
        let stage = Stage::of_release(&release, server.major)?;
        let copy = stage.prepare(server)?;
        // The copy may have come with an installed pg_outlast, so the control file alone proves nothing.
        let marker = copy.bindir.join("outlast.commit");
        if !marker.exists() {
            say(format!("Building release {} for {}", release.version, server.version));
            let source = unpack(&release)?;
            build(&source, server)?;
            install(&release, &source, &copy)?;
            files::replace(&marker, release.commit.as_bytes(), 0o644)?;
            files::remove_tree(&source)?;
        }
    }
    Ok(())
}

/// The builds share a directory, and cargo puts no hash in the file name of a `cdylib`. Under its own name a
/// release's library would overwrite ours, which cargo would go on taking for up to date.
const LIBRARY: &str = "pg_outlast_released";

fn unpack(Release { version, commit }: &Release) -> Result<PathBuf> {
    ensure!(
        succeeds(Command::new("git").args(["cat-file", "-e", &format!("{commit}^{{commit}}")])),
        "the upgrade tests build release {version} from commit {commit}, which is not in this checkout's git \
         history; use a full clone, or run `git fetch --unshallow`"
    );
    let source = std::path::absolute(shell::target_dir())?.join("releases").join(commit);
    files::remove_tree(&source)?;
    files::create_dirs(&source)?;
    let archive = source.join("source.tar");
    run(Command::new("git").args(["archive", commit, "--output"]).arg(&archive))?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source))?;

    let manifest = source.join("Cargo.toml");
    let text = fs::read_to_string(&manifest)?;
    let (before, after) = text.split_once("[lib]\n").context("the release's Cargo.toml has no [lib]")?;
    fs::write(manifest, format!("{before}[lib]\nname = \"{LIBRARY}\"\n{after}"))?;
    Ok(source)
}

/// Compiles in our own build directory, to reuse its dependencies. Only the finished files go under `source`.
fn build(source: &Path, server: &Installation) -> Result<()> {
    let mut cargo = extension::cargo_for_workspace("build", server)?;
    cargo.env("CARGO_BUILD_BUILD_DIR", std::path::absolute(shell::target_dir())?);
    cargo.env("CARGO_TARGET_DIR", source.join("target")).env("CARGO_INCREMENTAL", "0");
    // There are no examples. Asking for them merges in the features of dev-dependencies, as our test build does.
    run(cargo.args(["--lib", "--bin", "outlast", "--examples"]).current_dir(source))
}

fn install(release: &Release, source: &Path, copy: &Installation) -> Result<()> {
    for other in extension::installed_files(copy, Path::new("/")) {
        fs::remove_file(other)?;
    }
    let (built, share) = (source.join("target/debug"), copy.extension_dir());
    let script = frozen_script(&release.version);
    for (from, to) in [
        (
            built.join(format!("lib{LIBRARY}{}", std::env::consts::DLL_SUFFIX)),
            copy.pkglibdir.join("pg_outlast.so"),
        ),
        (built.join("outlast"), copy.bindir.join("outlast")),
        (script.clone(), share.join(script.file_name().unwrap_or_default())),
        (source.join("pg_outlast.control"), share.join("pg_outlast.control")),
    ] {
        files::replace(&to, &read(&from)?, 0o755)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_the_history_lacks_is_named_with_the_way_out() {
        let missing = Release { version: "0.0.1".into(), commit: "1".repeat(40) };
        let error = unpack(&missing).unwrap_err().to_string();
        assert!(error.contains("release 0.0.1") && error.contains("git fetch --unshallow"), "{error}");
    }
}
