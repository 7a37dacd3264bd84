// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changing files, and saying so.
//!
//! A file is replaced and never written into: a running program may have it mapped, and conda and
//! uv share files between environments by hard links.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::{Builder, NamedTempFile};

/// Makes a temporary file beside `path`, and renames it to that.
fn replace<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<NamedTempFile<T>>) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    let attempt = || -> io::Result<()> {
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        make(folder)?.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// Gives `path` these contents, unless it has them. It keeps its mode, and a new file is public.
pub(crate) fn write(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        println!("  kept {}", path.display());
        return Ok(());
    }
    let mode = fs::metadata(path).map_or(Permissions::from_mode(0o644), |old| old.permissions());
    replace(path, |folder| {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().set_permissions(mode)?;
        file.as_file().sync_all()?;
        Ok(file)
    })?;
    println!("  wrote {}", path.display());
    Ok(())
}

/// Makes `path` a symbolic link to `to`, unless it is one.
pub(crate) fn link(path: &Path, to: &str) -> Result<()> {
    if fs::read_link(path).is_ok_and(|old| old == Path::new(to)) {
        return Ok(());
    }
    replace(path, |folder| {
        Builder::new().make_in(folder, |new| symlink(to, new))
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
