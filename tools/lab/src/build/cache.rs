// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The cache, which checkouts and concurrent runs share.
//!
//! A product is a folder. Beside it lie its lock, the log of its last build, and a stamp that names
//! the inputs that it was made from. The stamp is written last, so an interrupted build has none.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

/// The folders that tools/ferrule-lab has chosen.
pub(crate) struct Cache {
    pub(crate) folder: PathBuf,
    /// The build root, with no package added.
    pub(super) root: PathBuf,
    pub(crate) checkout: PathBuf,
    /// Holds what is built from this checkout.
    pub(super) build: PathBuf,
}

impl Cache {
    pub(crate) fn from_env() -> Result<Self> {
        let path = |name| {
            let value = env::var_os(name).context("start the lab by tools/ferrule-lab");
            value.map(PathBuf::from)
        };
        Ok(Self {
            folder: path("FERRULE_CACHE")?,
            root: path("FERRULE_LAB_ROOT")?,
            checkout: path("FERRULE_LAB_CHECKOUT")?,
            build: path("FERRULE_LAB_BUILD")?,
        })
    }

    /// A product that all checkouts share.
    pub(super) fn shared(&self, name: &str) -> Product {
        Product {
            path: self.folder.join(name),
            inside: format!("/cache/{name}"),
        }
    }

    /// A product of this checkout.
    pub(super) fn own(&self, name: &str) -> Product {
        Product {
            path: self.build.join(name),
            inside: format!("/build/{name}"),
        }
    }

    /// A digest of the checkout's files in and beneath `paths`, which need not exist.
    pub(super) fn digest_of(&self, paths: &[&str]) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        for path in paths {
            hash_tree(&self.checkout.join(path), &mut hasher)
                .with_context(|| format!("cannot read {path} in the checkout"))?;
        }
        Ok(digest(hasher.finish()))
    }
}

pub(crate) struct Product {
    pub(crate) path: PathBuf,
    inside: String,
}

impl Product {
    /// A folder of the user's, which a sandbox has at the same path.
    pub(super) fn external(path: PathBuf) -> Self {
        let inside = path.display().to_string();
        Self { path, inside }
    }

    /// Its path in a sandbox.
    pub(crate) fn inside(&self) -> &str {
        &self.inside
    }

    pub(super) fn log(&self) -> PathBuf {
        self.beside(".log")
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// Runs `build` on what the folder holds, unless that was made from `inputs`. The product stays
    /// as it is until the returned lock is dropped.
    pub(super) fn update(&self, inputs: &str, build: impl FnOnce() -> Result<()>) -> Result<File> {
        if let Some(parent) = self.path.parent() {
            fs::create_dir_all(parent)?;
        }
        let guard = self.lock()?;
        let stamp = self.beside(".stamp");
        if !self.path.exists() || fs::read(&stamp).ok().as_deref() != Some(inputs.as_bytes()) {
            unless_missing(fs::remove_file(&stamp))?;
            fs::create_dir_all(&self.path)?;
            build()?;
            fs::write(&stamp, inputs)?;
        }
        Ok(guard)
    }

    /// As [`Self::update`], but `build` starts from an empty folder.
    pub(super) fn remake(&self, inputs: &str, build: impl FnOnce() -> Result<()>) -> Result<File> {
        self.update(inputs, || {
            fs::remove_dir_all(&self.path)?;
            fs::create_dir(&self.path)?;
            build()
        })
    }

    fn lock(&self) -> Result<File> {
        let path = self.beside(".lock");
        let mut looks = 0..10;
        loop {
            if let Some(guard) = lock(&path)? {
                return Ok(guard);
            }
            // A lab that only reads the stamp is gone in a moment, and not worth a message.
            if looks.next().is_none() {
                let log = self.log();
                eprintln!(
                    "ferrule-lab: waiting for another lab's build ({})",
                    log.display()
                );
                let guard = File::create(&path)?;
                flock(&guard, FlockOperation::LockExclusive)?;
                return Ok(guard);
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}

/// Takes the lock file at `path`, unless another process has it.
pub(crate) fn lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Runs cp(1), which knows how to copy a tree faithfully or as hard links.
pub(crate) fn copy(flags: &str, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    let status = Command::new("cp")
        .args([flags, "-T"])
        .args([from, to])
        .status()?;
    ensure!(status.success(), "cannot copy {from:?} to {to:?}");
    Ok(())
}

/// A short name for `value`. One toolchain builds the lab, so it is the same in every checkout.
pub(super) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries
            .iter()
            .try_for_each(|entry| hash_tree(entry, hasher))
    } else if path.is_file() {
        (path, path.metadata()?.permissions().mode(), fs::read(path)?).hash(hasher);
        Ok(())
    } else {
        Ok(())
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_built_again_only_for_new_inputs_or_after_a_failure() {
        let folder = env::temp_dir().join(format!("ferrule-lab-{}", std::process::id()));
        let product = Product {
            path: folder.join("product-1.2"),
            inside: String::new(),
        };
        let builds = |inputs, succeeds: bool| {
            let mut built = false;
            let result = product.remake(inputs, || {
                built = true;
                assert_eq!(fs::read_dir(&product.path)?.count(), 0);
                fs::write(product.path.join("file"), inputs)?;
                ensure!(succeeds);
                Ok(())
            });
            assert_eq!(result.is_ok(), succeeds);
            built
        };
        assert!(builds("a", true));
        assert!(!builds("a", true));
        assert!(builds("b", false));
        assert!(builds("a", true));
        assert!(builds("b", true));
        fs::remove_dir_all(folder).unwrap();
    }
}
