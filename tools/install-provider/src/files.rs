// SPDX-License-Identifier: GPL-2.0 OR MIT

//! File operations that print what they change.
//!
//! A file is always replaced and never modified in place: a running program may have it mapped, and
//! conda and uv share files between environments through hard links.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

/// Atomically replaces `path` with the temporary file that `make` creates in the same directory.
fn replace<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<NamedTempFile<T>>) -> Result<()> {
    let dir = path.parent().context("the path has no parent directory")?;
    let attempt = || -> io::Result<()> {
        if !dir.exists() {
            fs::create_dir_all(dir)?;
            fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        }
        make(dir)?.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes `contents` to `path`, unless it is up to date. An existing file keeps its mode, and a new
/// file is world-readable.
pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        println!("  kept {}", path.display());
        return Ok(());
    }
    let mode = fs::metadata(path).map_or(Permissions::from_mode(0o644), |old| old.permissions());
    replace(path, |dir| {
        let mut file = NamedTempFile::new_in(dir)?;
        file.write_all(contents)?;
        file.as_file().set_permissions(mode)?;
        file.as_file().sync_all()?;
        Ok(file)
    })?;
    println!("  wrote {}", path.display());
    Ok(())
}

/// Makes `path` a symbolic link to `to`, unless it already is.
pub(crate) fn link(path: &Path, to: &str) -> Result<()> {
    if fs::read_link(path).is_ok_and(|old| old == Path::new(to)) {
        return Ok(());
    }
    replace(path, |dir| {
        Builder::new().make_in(dir, |new| symlink(to, new))
    })?;
    println!("  linked {}", path.display());
    Ok(())
}

/// Removes `path`, if it exists.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Ok(()) => println!("  removed {}", path.display()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            return Err(error).with_context(|| format!("cannot remove {}", path.display()));
        }
    }
    Ok(())
}
