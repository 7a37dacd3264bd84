// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Build roots: Debian 13 trees that hold the toolchain and QEMU, and that guests boot from.

use std::{collections::BTreeSet, fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    Cache, Sandbox,
    cache::{Product, copy, digest},
    sandbox::script,
};

pub(crate) struct Root {
    pub(crate) path: PathBuf,
}

impl Root {
    pub(crate) fn base(cache: &Cache) -> Self {
        Self {
            path: cache.root.clone(),
        }
    }

    /// The base root with `packages` added. It shares the base's /usr by hard links, which is safe
    /// because dpkg replaces files and never writes into them.
    pub(crate) fn with(cache: &Cache, packages: &[String]) -> Result<Self> {
        let base = Self::base(cache);
        let packages: BTreeSet<_> = packages.iter().map(String::as_str).collect();
        if packages.is_empty() {
            return Ok(base);
        }
        let packages = Vec::from_iter(packages);
        let key = digest((base.path.file_name(), &packages));
        let product = cache.shared(&format!("roots/with-{key}"));
        product.remake("", || {
            let mut sandbox = Sandbox::new(cache, &base);
            for (folder, flags) in [("usr", "-al"), ("etc", "-a"), ("var", "-a")] {
                let path = product.path.join(folder);
                copy(flags, base.path.join(folder), &path)?;
                sandbox = sandbox.bind(path, format!("/{folder}"));
            }
            for file in ["/etc/hosts", "/etc/resolv.conf"] {
                sandbox = sandbox.option("--ro-bind-try", &[&file, &file]);
            }
            sandbox.step(
                &format!("adding {} to the build root", packages.join(", ")),
                &product,
                &[&[script("add-packages").as_str()], &packages[..]].concat(),
            )
        })?;
        Ok(Self { path: product.path })
    }

    /// The installed versions of `packages`, as an input of what they build.
    pub(super) fn versions(&self, packages: &[&str]) -> Result<String> {
        let status = fs::read_to_string(self.path.join("var/lib/dpkg/status"))?;
        let versions = packages.iter().map(|name| {
            let heading = format!("Package: {name}\n");
            let entry = status
                .split("\n\n")
                .find(|entry| entry.starts_with(&heading));
            entry
                .and_then(|entry| {
                    entry
                        .lines()
                        .find_map(|line| line.strip_prefix("Version: "))
                })
                .map(|version| format!("{name} {version}\n"))
                .with_context(|| format!("the build root lacks {name}"))
        });
        versions.collect()
    }
}

/// The source of the guests' rdma-core, whose private headers the provider needs.
pub(crate) fn rdma_core_source(cache: &Cache) -> Result<Product> {
    let root = Root::base(cache);
    let key = digest(root.versions(&["libibverbs1"])?);
    let source = cache.shared(&format!("rdma-core/{key}"));
    source.remake("", || {
        let arguments = [&script("fetch-rdma-core"), source.inside()];
        Sandbox::new(cache, &root).step("fetching rdma-core's source", &source, &arguments)
    })?;
    Ok(source)
}
