//! Arming the extension's fault points. `src/fault.rs` describes the other side.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use outlast_testkit::{Cluster, Session, checkout_root, files, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Pause,
    /// A pause during which signals wait.
    Freeze,
    Error,
    Fatal,
    Kill,
}

/// A point or switch that is armed until it is hit, or this is dropped.
pub struct Armed(PathBuf);

impl Armed {
    pub fn point(cluster: &Cluster, name: &str, fault: Fault) -> Self {
        Self::script(cluster, name, &format!("{fault:?}").to_lowercase())
    }

    /// Kills every other worker to get there, `times` in all, so that the work gets a little further each time.
    pub fn stutter(cluster: &Cluster, name: &str, times: usize) -> Self {
        Self::script(cluster, name, &"kill pass ".repeat(times))
    }

    /// The fault strikes each of the next `times` workers to get there.
    pub fn repeated(cluster: &Cluster, name: &str, fault: Fault, times: usize) -> Self {
        Self::script(cluster, name, &format!("{fault:?} ").to_lowercase().repeat(times))
    }

    pub fn switch(cluster: &Cluster, name: &str) -> Self {
        Self::script(cluster, name, "")
    }

    /// One action for each worker that gets there, in order.
    pub fn script(cluster: &Cluster, name: &str, action: &str) -> Self {
        let directory = cluster.server().data_dir().join("outlast_faults");
        fs::create_dir_all(&directory).unwrap();
        // The server may be another account's.
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        let armed = Self(directory.join(name));
        let _ = fs::remove_file(armed.file(".pid"));
        files::replace(&armed.0, action.as_bytes(), 0o644).unwrap();
        armed
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap().to_string_lossy().into_owned()
    }

    fn file(&self, suffix: &str) -> PathBuf {
        format!("{}{suffix}", self.0.display()).into()
    }

    pub fn is_hit(&self) -> bool {
        !self.0.exists()
    }

    /// Waits for a worker to get there, and returns its pid.
    #[track_caller]
    pub fn victim(&self) -> u32 {
        let pid = || fs::read_to_string(self.file(".pid")).ok()?.parse().ok();
        wait_for(format!("a worker to reach {}", self.0.display()), pid)
    }

    /// Returns whether it was too late. Asking first and then disarming would miss a hit in between.
    pub fn disarm(&self) -> bool {
        fs::remove_file(&self.0).is_err()
    }

    /// Lets a paused worker go on.
    pub fn release(&self) {
        let _ = fs::remove_file(self.file(".hit"));
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.disarm();
        self.release();
    }
}

/// Every point in the extension's source.
pub fn points() -> BTreeSet<String> {
    fn search(path: &Path, found: &mut BTreeSet<String>) {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().for_each(|entry| search(&entry.unwrap().path(), found));
        }
        for call in fs::read_to_string(path).unwrap().split("fault::point(").skip(1) {
            let name = call.strip_prefix('"').and_then(|rest| rest.split_once('"'));
            found.insert(
                name.unwrap_or_else(|| panic!("a point in {path:?} has no literal name")).0.to_owned(),
            );
        }
    }
    let mut found = BTreeSet::new();
    search(&checkout_root().unwrap().join("src"), &mut found);
    found
}

/// Waits out the crash recovery that ends `witness`, a session from before the crash.
#[track_caller]
pub fn await_recovery(cluster: &Cluster, witness: &Session) -> Session {
    wait_until("the crash", || witness.try_execute("SELECT").is_err());
    cluster.reconnect()
}
