//! A disk that loses what was never flushed. `disk.c` is the server's side of it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use outlast_testkit::{Builder, Cluster, files};

use crate::preload::Library;

pub struct Disk(Library);

impl Default for Disk {
    fn default() -> Self {
        Self(Library::build(include_str!("disk.c")))
    }
}

impl Disk {
    pub fn attach(&self, builder: Builder) -> Builder {
        self.0.preload(builder).set("fsync", "on").set("wal_sync_method", "fdatasync")
    }

    /// What is on the disk now is durable. From here on, only a flush makes it so.
    pub fn watch(&self, cluster: &Cluster) {
        let logs = cluster.path("unflushed");
        files::remove_tree(&logs).unwrap();
        fs::create_dir(&logs).unwrap();
        // The server may be another account's.
        fs::set_permissions(&logs, fs::Permissions::from_mode(0o777)).unwrap();
    }

    /// Kills the server, and starts it again. `is_lost` says for each file whether its unflushed writes are, since
    /// a kernel may have written any of them. Returns how many writes were lost.
    pub fn cut_power(&self, cluster: &Cluster, mut is_lost: impl FnMut() -> bool) -> usize {
        cluster.kill();
        let entries = fs::read_dir(cluster.path("unflushed")).unwrap().map(|entry| entry.unwrap().path());
        let logs = entries.filter(|path| path.extension().is_some() && is_lost());
        let lost = logs.map(|log| undo(&log)).sum();
        self.watch(cluster);
        cluster.start_again();
        lost
    }
}

fn undo(log: &Path) -> usize {
    let bytes = fs::read(log).unwrap();
    let (mut rest, mut writes) = (&bytes[..], Vec::new());
    // A process that was killed in the middle of its note had not begun the write.
    while let Some((head, tail)) = rest.split_at_checked(24) {
        let [size, offset, length] =
            [0, 8, 16].map(|at| u64::from_ne_bytes(head[at..at + 8].try_into().unwrap()));
        let Some((old, tail)) = tail.split_at_checked(length as usize) else { break };
        writes.push((size, offset, old));
        rest = tail;
    }
    let file = File::options().write(true).open(log.with_extension("")).unwrap();
    for &(size, offset, old) in writes.iter().rev() {
        file.write_all_at(old, offset).unwrap();
        file.set_len(size).unwrap();
    }
    writes.len()
}
