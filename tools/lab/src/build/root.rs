// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Build roots: Debian 13 file systems that hold the toolchain and QEMU, and that guests boot from.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    cache::{Artifact, Cache, copy, digest},
    sandbox::{Sandbox, script},
};

/// Returns a copy of the base root in which `packages` are installed.
///
/// The copy shares the files in /usr with the base root through hard links. This is safe because
/// dpkg replaces files and never modifies them in place.
pub(super) fn with_packages(cache: &Cache, packages: &[impl AsRef<str>]) -> Result<PathBuf> {
    let packages = Vec::from_iter(BTreeSet::from_iter(packages.iter().map(AsRef::as_ref)));
    if packages.is_empty() {
        return Ok(cache.root.clone());
    }
    let key = digest((cache.root.file_name(), &packages));
    let root = cache.shared(&format!("roots/with-{key}"));
    root.rebuild("", || {
        let mut sandbox = Sandbox::base(cache);
        for (name, flags) in [("usr", "-al"), ("etc", "-a"), ("var", "-a")] {
            let path = root.path.join(name);
            copy(flags, cache.root.join(name), &path)?;
            sandbox = sandbox.bind(path, format!("/{name}"));
        }
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            sandbox = sandbox.option("--ro-bind-try", &[&file, &file]);
        }
        sandbox.step(
            &format!("adding {} to the build root", packages.join(", ")),
            &root,
            &[&[script("add-packages").as_str()], &packages[..]].concat(),
        )
    })?;
    Ok(root.path)
}

/// Returns the versions of `packages` in `root`, for use as the inputs of an artifact.
pub(super) fn versions(root: &Path, packages: &[&str]) -> Result<String> {
    let status = fs::read_to_string(root.join("var/lib/dpkg/status"))?;
    let version = |name| {
        let heading = format!("Package: {name}\n");
        let entry = status.split("\n\n").find(|it| it.starts_with(&heading))?;
        let version = entry.lines().find_map(|it| it.strip_prefix("Version: "))?;
        Some(format!("{name} {version}\n"))
    };
    let require = |name| version(name).with_context(|| format!("the build root lacks {name}"));
    packages.iter().map(require).collect()
}

/// Returns the source of the guests' rdma-core, whose private headers the provider's tests need.
pub(crate) fn rdma_core_source(cache: &Cache) -> Result<Artifact> {
    let key = digest(versions(&cache.root, &["libibverbs1"])?);
    let source = cache.shared(&format!("rdma-core/{key}"));
    let title = "fetching the source of rdma-core";
    source.rebuild("", || {
        Sandbox::base(cache).build(title, &source, "fetch-rdma-core", &[])
    })?;
    Ok(source)
}
