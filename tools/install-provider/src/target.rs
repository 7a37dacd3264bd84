// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The directory tree to install the provider in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::elf::Library;

/// The directories in which a root file system has its software. Home directories and container
/// storage are left out.
const SOFTWARE: [&str; 4] = ["lib", "lib64", "opt", "usr"];

/// The mount points of a running system's virtual file systems.
const VIRTUAL: [&str; 4] = ["dev", "proc", "run", "sys"];

pub(crate) struct Target {
    /// The canonical path.
    path: PathBuf,
    /// Whether the target is a root file system, which programs see as `/`.
    is_root: bool,
    pub(crate) libibverbs: Vec<PathBuf>,
    /// The copies of `libc.so.6` in the standard library directories of a root file system.
    libc: Vec<PathBuf>,
}

/// Returns whether `entry` is a package cache or a store of container layers, whose files are
/// shared.
fn is_shared_store(entry: &DirEntry) -> bool {
    let path = entry.path();
    let is_conda_package = || path.join("info/index.json").exists();
    entry.depth() > 0
        && entry.file_type().is_dir()
        && (path.ends_with(".cache") || path.ends_with("containers/storage") || is_conda_package())
}

/// Returns whether `name` is like `libibverbs.so.1.14`, or like `libibverbs-1de1263b.so.1` in a
/// wheel.
fn is_libibverbs(name: &str) -> bool {
    name.split_once(".so").is_some_and(|(stem, version)| {
        stem.split('-').next() == Some("libibverbs")
            && version
                .chars()
                .all(|character| character == '.' || character.is_ascii_digit())
    })
}

impl Target {
    /// Finds the copies of libibverbs in `dir`. In a root file system, only [`SOFTWARE`] is
    /// searched unless `everywhere` is set.
    pub(crate) fn scan(dir: &Path, everywhere: bool) -> Result<Self> {
        let path = (dir.canonicalize()).with_context(|| dir.display().to_string())?;
        ensure!(path.is_dir(), "{} is not a directory", dir.display());
        let has = |name| path.join(name).exists();
        let is_root = has("etc") && has("usr/lib") && !has("conda-meta");
        let is_software = |entry: &DirEntry| {
            let is_in = |names: [&str; 4]| names.iter().any(|name| entry.file_name() == *name);
            if everywhere {
                !is_in(VIRTUAL)
            } else {
                is_in(SOFTWARE)
            }
        };
        let is_wanted = |entry: &DirEntry| {
            (!is_root || entry.depth() != 1 || is_software(entry)) && !is_shared_store(entry)
        };

        let mut libibverbs = Vec::new();
        for entry in WalkDir::new(&path)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_wanted)
        {
            let Ok(entry) = entry.inspect_err(|error| println!("skipped: {error}")) else {
                continue;
            };
            if entry.file_type().is_file() && is_libibverbs(&entry.file_name().to_string_lossy()) {
                libibverbs.push(entry.into_path());
            }
        }
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let libc = (["usr", ""].into_iter().filter(|_| is_root))
            .flat_map(|prefix| [&multiarch, "lib64", "lib"].map(|lib| path.join(prefix).join(lib)))
            .filter_map(|dir| dir.join("libc.so.6").canonicalize().ok())
            .filter(|libc| libc.starts_with(&path))
            .collect();
        Ok(Self {
            path,
            is_root,
            libibverbs,
            libc,
        })
    }

    /// Translates an absolute path that a program in the target uses to the installer's view of it.
    /// Returns `None` if the path leads outside the target.
    pub(crate) fn locate(&self, used: &Path) -> Option<PathBuf> {
        let in_root = self.path.join(used.strip_prefix("/").ok()?);
        let candidates = [Some(used.to_owned()), self.is_root.then_some(in_root)];
        candidates.into_iter().flatten().find(|candidate| {
            // A symbolic link may lead outside the target. The part of the path that does not exist
            // yet will be created as plain directories.
            let existing = candidate
                .ancestors()
                .find(|path| path.symlink_metadata().is_ok());
            let real = existing.and_then(|path| path.canonicalize().ok());
            real.is_some_and(|real| real.starts_with(&self.path))
                && !candidate.components().any(|part| part.as_os_str() == "..")
        })
    }

    /// Fails if the target is a root file system whose C library cannot load `provider`.
    pub(crate) fn check_glibc(&self, provider: &Library) -> Result<()> {
        if !self.is_root {
            return Ok(());
        }
        for path in &self.libc {
            let Some(libc) = Library::read(path)?.filter(|libc| libc.machine == provider.machine)
            else {
                continue;
            };
            let mut needed = provider
                .needed_versions
                .iter()
                .filter(|name| name.starts_with("GLIBC_"));
            return match needed.find(|version| !libc.strings().any(|own| own == version.as_str())) {
                Some(version) => bail!(
                    "the provider needs {version}, which {} lacks; use the one from `make programs`",
                    path.display()
                ),
                None => Ok(()),
            };
        }
        bail!("the provider needs glibc, and this root has no libc.so.6")
    }
}
