// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The build cache, which is shared by checkouts and by concurrent runs.
//!
//! Each artifact is a directory. Next to it are its lock file, the log of its last build, and a
//! stamp file that records the inputs of that build. The stamp is written last, so an interrupted
//! build leaves none.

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

/// The paths that tools/ferrule-lab passes in the environment.
#[derive(Clone)]
pub(crate) struct Cache {
    pub(crate) dir: PathBuf,
    /// The base build root, without additional packages.
    pub(super) root: PathBuf,
    pub(crate) checkout: PathBuf,
    /// The directory for artifacts that are built from this checkout.
    pub(super) build: PathBuf,
}

impl Cache {
    pub(crate) fn from_env() -> Result<Self> {
        let path = |name| {
            let value = env::var_os(name).context("start the lab with tools/ferrule-lab");
            value.map(PathBuf::from)
        };
        Ok(Self {
            dir: path("FERRULE_CACHE")?,
            root: path("FERRULE_LAB_ROOT")?,
            checkout: path("FERRULE_LAB_CHECKOUT")?,
            build: path("FERRULE_LAB_BUILD")?,
        })
    }

    /// Returns an artifact that all checkouts share.
    pub(super) fn shared(&self, name: &str) -> Artifact {
        Artifact {
            path: self.dir.join(name),
            sandbox_path: format!("/cache/{name}"),
        }
    }

    /// Returns an artifact that belongs to this checkout.
    pub(super) fn per_checkout(&self, name: &str) -> Artifact {
        Artifact {
            path: self.build.join(name),
            sandbox_path: format!("/build/{name}"),
        }
    }

    /// Returns a digest of the checkout's files under `paths`. Missing paths are ignored.
    pub(super) fn digest_of(&self, paths: &[&str]) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        for path in paths {
            hash_tree(&self.checkout.join(path), &mut hasher)
                .with_context(|| format!("cannot read {path} in the checkout"))?;
        }
        Ok(digest(hasher.finish()))
    }
}

/// A directory of build results.
pub(crate) struct Artifact {
    pub(crate) path: PathBuf,
    sandbox_path: String,
}

impl Artifact {
    /// Wraps a directory outside the cache, which is mounted at the same path in a sandbox.
    pub(super) fn external(path: PathBuf) -> Self {
        let sandbox_path = path.display().to_string();
        Self { path, sandbox_path }
    }

    /// Returns the artifact's path inside a sandbox.
    pub(crate) fn sandbox_path(&self) -> &str {
        &self.sandbox_path
    }

    pub(super) fn log(&self) -> PathBuf {
        self.beside(".log")
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// Runs `build` on the directory's current contents, unless they were built from `inputs`. No
    /// other process changes the artifact until the returned lock is dropped.
    pub(super) fn update(&self, inputs: &str, build: impl FnOnce() -> Result<()>) -> Result<File> {
        if let Some(parent) = self.path.parent() {
            fs::create_dir_all(parent)?;
        }
        let guard = self.lock()?;
        let stamp = self.beside(".stamp");
        if !self.path.exists() || fs::read(&stamp).ok().as_deref() != Some(inputs.as_bytes()) {
            ignore_not_found(fs::remove_file(&stamp))?;
            fs::create_dir_all(&self.path)?;
            build()?;
            fs::write(&stamp, inputs)?;
        }
        Ok(guard)
    }

    /// Empties the directory and runs `build`, unless its contents were built from `inputs`.
    /// Returns the artifact's lock.
    pub(super) fn rebuild(&self, inputs: &str, build: impl FnOnce() -> Result<()>) -> Result<File> {
        self.update(inputs, || {
            fs::remove_dir_all(&self.path)?;
            fs::create_dir(&self.path)?;
            build()
        })
    }

    /// Waits for exclusive access to the artifact.
    pub(super) fn lock(&self) -> Result<File> {
        let path = self.beside(".lock");
        // A process that only checks the stamp holds the lock too briefly to justify a message.
        for _ in 0..100 {
            if let Some(guard) = try_lock(&path)? {
                return Ok(guard);
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        eprintln!(
            "ferrule-lab: waiting for another build of {}",
            self.path.display()
        );
        let guard = File::create(&path)?;
        flock(&guard, FlockOperation::LockExclusive)?;
        Ok(guard)
    }
}

/// Locks the file at `path`. Returns `None` if it is locked already.
pub(crate) fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// Runs cp(1) with `flags`, which can preserve attributes or create hard links.
pub(crate) fn copy(flags: &str, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    let status = Command::new("cp")
        .args([flags, "-T"])
        .args([from, to])
        .status()?;
    ensure!(status.success(), "cannot copy {from:?} to {to:?}");
    Ok(())
}

/// Returns a short hash of `value`. All checkouts build the lab with the same toolchain, so they
/// compute the same hash.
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

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_artifact_is_rebuilt_only_for_new_inputs_or_after_a_failure() {
        let dir = env::temp_dir().join(format!("ferrule-lab-{}", std::process::id()));
        let artifact = Artifact {
            path: dir.join("artifact-1.2"),
            sandbox_path: String::new(),
        };
        let builds = |inputs, succeeds: bool| {
            let mut built = false;
            let result = artifact.rebuild(inputs, || {
                built = true;
                assert_eq!(fs::read_dir(&artifact.path)?.count(), 0);
                fs::write(artifact.path.join("file"), inputs)?;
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
        fs::remove_dir_all(dir).unwrap();
    }
}
