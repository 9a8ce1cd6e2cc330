//! File operations whose results the server's user can read, whatever the caller's umask.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::account::Account;
use crate::error::{Doing, Error, Result};

/// `/var/tmp/pg_outlast-<uid>`. It is not in the home directory, which `nobody` may be unable to enter.
pub fn cache_dir() -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let dir = PathBuf::from(format!("/var/tmp/pg_outlast-{uid}"));
    create_dirs(&dir)?;
    check_private(&dir, uid)?;
    Ok(dir)
}

/// Anyone can take a name in `/var/tmp`, and we run the programs that we find under ours.
fn check_private(dir: &Path, uid: u32) -> Result<()> {
    let found = fs::symlink_metadata(dir).doing("inspect", dir)?;
    if found.is_dir() && found.uid() == uid && found.mode() & 0o022 == 0 {
        Ok(())
    } else {
        Err(Error::UnsafeCache(dir.to_owned()))
    }
}

/// Creates `dir` and its missing parents with mode 755.
pub fn create_dirs(dir: &Path) -> Result<()> {
    if let Some(parent) = dir.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.exists()) {
        create_dirs(parent)?;
    }
    match fs::create_dir(dir) {
        Ok(()) => set_mode(dir, 0o755),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error).doing("create", dir),
    }
}

/// Removes `dir` with all that is in it, if it exists.
pub fn remove_tree(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).doing("remove", dir),
        _ => Ok(()),
    }
}

/// Replaces `path` atomically: a running server keeps the library that it has mapped.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft);
    file.and_then(|mut file| file.write_all(contents)).doing("write", path)?;
    set_mode(&draft, mode)?;
    fs::rename(&draft, path).doing("replace", path)
}

/// Waits for an exclusive lock on `path`, held until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).doing("create", path)?;
    file.lock().doing("lock", path)?;
    Ok(file)
}

/// Copies a directory, keeping modes, and gives the copy to `owner`.
pub fn copy_tree(from: &Path, to: &Path, owner: Account) -> Result<()> {
    create_dirs(to)?;
    for entry in fs::read_dir(from).doing("list", from)? {
        let entry = entry.doing("list", from)?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        let kind = entry.file_type().doing("inspect", &source)?;
        if kind.is_dir() {
            copy_tree(&source, &target, owner)?;
        } else if kind.is_symlink() {
            copy_link(&source, &target)?;
        } else {
            fs::copy(&source, &target).doing("copy", &source)?;
            owner.give(&target)?;
        }
    }
    set_mode(to, fs::metadata(from).doing("inspect", from)?.mode() | 0o700)?;
    owner.give(to)
}

/// A link to a sibling stays one. Any other keeps its target, which may be outside the tree.
fn copy_link(source: &Path, target: &Path) -> Result<()> {
    let mut destination = fs::read_link(source).doing("read", source)?;
    if destination.components().count() > 1 {
        destination = source.with_file_name("").join(destination);
    }
    symlink(destination, target).doing("create", target)
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).doing("set the mode of", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_others_control_is_refused() {
        let uid = rustix::process::geteuid().as_raw();
        let dir = cache_dir().unwrap().join(format!("check-{}", std::process::id()));
        create_dirs(&dir).unwrap();
        symlink(&dir, dir.join("link")).unwrap();

        assert!(check_private(&dir, uid).is_ok());
        assert!(check_private(&dir, uid + 1).is_err());
        assert!(check_private(&dir.join("link"), uid).is_err());
        set_mode(&dir, 0o775).unwrap();
        assert!(check_private(&dir, uid).is_err());
        remove_tree(&dir).unwrap();
    }
}
