//! Small C libraries that stand between a server and the system.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use outlast_testkit::{Builder, files, process};

/// Keep it for as long as the cluster may start.
pub struct Library(tempfile::TempDir);

impl Library {
    pub fn build(source: &str) -> Self {
        let readable = fs::Permissions::from_mode(0o755);
        // Not in TMPDIR, which the server's user may be unable to enter.
        let cache = files::cache_dir().unwrap();
        let dir = tempfile::Builder::new().permissions(readable.clone()).tempdir_in(cache).unwrap();
        fs::write(dir.path().join("library.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "library.c", "-o", "library.so", "-ldl"]).current_dir(&dir);
        process::output(&mut cc).unwrap();
        fs::set_permissions(dir.path().join("library.so"), readable).unwrap();
        Self(dir)
    }

    pub fn preload(&self, builder: Builder) -> Builder {
        builder.env("LD_PRELOAD", self.0.path().join("library.so").display())
    }
}
