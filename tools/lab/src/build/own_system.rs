// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The user's own system: the directory of `--root`, or the unpacked container image of `--image`.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use super::{
    cache::{Cache, digest, try_lock},
    root,
    sandbox::Sandbox,
};
use crate::options::Options;

/// The tools that scripts/unpack-image needs.
const PACKAGES: &[&str] = &["skopeo", "umoci"];

/// The variables in which the tools of containers(5) expect the paths of their configuration.
const CONFIGURATION: &[&str] = &["REGISTRY_AUTH_FILE", "CONTAINERS_REGISTRIES_CONF"];

/// A root file system in which the guests run their commands.
pub(crate) struct OwnSystem {
    pub(crate) root: PathBuf,
    /// The environment variables that an image sets.
    pub(crate) env: Vec<(String, String)>,
    /// An unpacked image, with a shared lock that keeps it from being removed.
    _in_use: Option<File>,
}

/// Returns the user's own system, if the options give one.
pub(crate) fn own_system(cache: &Cache, options: &Options) -> Result<Option<OwnSystem>> {
    match (&options.system.root, &options.system.image) {
        (Some(dir), _) => directory(dir)
            .with_context(|| format!("--root {}", dir.display()))
            .map(Some),
        (_, Some(name)) => image(cache, options, name)
            .with_context(|| format!("--image {name}"))
            .map(Some),
        (None, None) => Ok(None),
    }
}

fn directory(dir: &Path) -> Result<OwnSystem> {
    let root = dir.canonicalize()?;
    let has = |name| root.join(name).symlink_metadata().is_ok();
    ensure!(
        has("bin") || has("usr"),
        "it has neither bin nor usr, so it is no root file system"
    );
    Ok(OwnSystem {
        root,
        env: Vec::new(),
        _in_use: None,
    })
}

/// Unpacks an image, unless the cache has it. An archive is unpacked again when it has changed, and
/// a reference is pulled only once.
fn image(cache: &Cache, options: &Options, name: &str) -> Result<OwnSystem> {
    let is_path =
        name.starts_with(['/', '.']) || name.ends_with(".tar") || Path::new(name).exists();
    let file = is_path.then(|| fs::canonicalize(name)).transpose()?;
    let version = file.as_ref().map(|file| match file.is_dir() {
        true => file
            .join("index.json")
            .metadata()
            .context("it has no index.json, so it is no OCI directory"),
        false => Ok(file.metadata()?),
    });
    let version = version
        .transpose()?
        .map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
    let arch = match options.arch(options.first_guest()).is_foreign() {
        true => "arm64",
        false => "amd64",
    };
    let family = format!(
        "image-{}-",
        digest((file.as_deref().unwrap_or(Path::new(name)), arch))
    );
    let unpacked = cache.shared(&format!("roots/{family}{}", digest(version)));
    let _lock = unpacked.update("", || {
        let mut sandbox = Sandbox::new(cache, &root::with_packages(cache, PACKAGES)?);
        for (variable, path) in CONFIGURATION
            .iter()
            .filter_map(|it| Some((it, env::var_os(it)?)))
        {
            let inside = format!("/run/{variable}");
            sandbox = sandbox.bind_read_only(path, &inside).env(variable, inside);
        }
        let source = match &file {
            Some(file) => {
                sandbox = sandbox.bind_read_only(file, "/run/image");
                "/run/image".into()
            }
            None => format!("docker://{}", name.trim_start_matches("docker://")),
        };
        sandbox.build(
            "unpacking the image",
            &unpacked,
            "unpack-image",
            &[&source, arch],
        )
    })?;
    let in_use = File::open(&unpacked.path)?;
    flock(&in_use, FlockOperation::LockShared)?;
    for entry in fs::read_dir(cache.dir.join("roots"))?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&family) && entry.path().is_dir() {
            remove_if_unused(&entry.path());
        }
    }
    let variables: Vec<String> =
        serde_json::from_slice(&fs::read(unpacked.path.join("env.json"))?)?;
    let pairs = variables
        .iter()
        .filter_map(|variable| variable.split_once('='));
    Ok(OwnSystem {
        root: unpacked.path.join("rootfs"),
        env: pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        _in_use: Some(in_use),
    })
}

/// Removes an unpacked version of an archive, unless a run is using it or unpacking it.
fn remove_if_unused(dir: &Path) -> Option<()> {
    let (_lock, unused) = (
        try_lock(&dir.with_extension("lock")).ok()??,
        File::open(dir).ok()?,
    );
    flock(&unused, FlockOperation::NonBlockingLockExclusive).ok()?;
    fs::remove_file(dir.with_extension("stamp")).ok()?;
    fs::remove_dir_all(dir).ok()
}
