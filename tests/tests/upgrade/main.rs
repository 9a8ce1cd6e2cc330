//! Upgrading from each earlier release, as built from git by `cargo xtask stage-releases`.

mod habits;
mod in_flight;
mod mismatch;
mod parked;
mod surface;
mod window;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use outlast_testkit::{Cluster, Installation, Profile, Release, Session, files, staged, staged_release};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");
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

    /// A copy of the stage whose files a test may change, and the directory that holds it.
    fn private_copy(&self) -> (TempDir, Installation) {
        // Not in TMPDIR, which the server's user may be unable to enter.
        let readable = Permissions::from_mode(0o755);
        let dir =
            tempfile::Builder::new().permissions(readable).tempdir_in(files::cache_dir().unwrap()).unwrap();
        let installation = self.installation.copy_to(dir.path()).unwrap();
        (dir, installation)
    }

    /// The command, set to connect to `cluster` as the superuser.
    fn outlast(&self, cluster: &Cluster) -> Command {
        let mut command = Command::new(&self.command);
        command.env_clear().envs(cluster.server().client_env()).env("HOME", "/nonexistent");
        command
    }
}

/// The status, detail and hint of the health check `version`.
#[track_caller]
fn version_health(db: &Session) -> [String; 3] {
    let mut rows = db.rows("SELECT status, detail, hint FROM outlast.health() WHERE name = 'version'");
    assert_eq!(rows.len(), 1, "{:#?}", db.lines("SELECT * FROM outlast.health()"));
    rows.remove(0).try_into().unwrap()
}

#[track_caller]
fn assert_update_is_asked_for(cluster: &Cluster, database: &str) {
    let [status, detail, hint] = version_health(&cluster.connect_to(database));
    assert!(
        status == "error" && (detail.contains(UPDATE) || hint.contains(UPDATE)),
        "{status}: {detail} {hint}"
    );
    let doctor = Build::current().outlast(cluster).args(["doctor", "-d", database]).output().unwrap();
    assert!(
        doctor.status.code() == Some(8) && String::from_utf8_lossy(&doctor.stdout).contains(UPDATE),
        "{doctor:?}"
    );
}

#[track_caller]
fn update(cluster: &Cluster, database: &str) {
    let db = cluster.connect_to(database);
    db.execute(UPDATE);
    assert_eq!(version_health(&db)[0], "ok");
}
