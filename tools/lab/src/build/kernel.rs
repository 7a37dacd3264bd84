// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guests' kernels.

use std::fs;

use anyhow::{Context, Result};

use super::{
    Cache, Root, Sandbox,
    cache::{Product, digest},
    sandbox::script,
};
use crate::options::KernelKind;

const SERIES: &str = "7.3";
const DEBUG_COMPILER: &str = "clang";
const FRAGMENT: &str = "tools/lab/debug.config";

pub(crate) struct Kernel<'a> {
    cache: &'a Cache,
    /// Has the kernel's compilers.
    root: Root,
    pub(crate) kind: KernelKind,
    pub(super) source: Product,
    /// The folder that modules are built against.
    pub(crate) build: Product,
    /// Holds vmlinux and the modules. Its name has a digest of its inputs, so it never changes under
    /// a running guest.
    pub(crate) image: Product,
}

impl<'a> Kernel<'a> {
    pub(crate) fn build(cache: &'a Cache, kind: KernelKind) -> Result<Self> {
        let (version, release) = choose(cache)?;
        let folder = format!("linux/{}", version.replace(['~', '+', ':'], "-"));

        let source = cache.shared(&format!("{folder}/source"));
        source.remake("", || {
            let package = format!("linux-source-{SERIES}={version}");
            Sandbox::new(cache, &Root::base(cache)).step(
                &format!("fetching the source of Linux {version}"),
                &source,
                &[&script("fetch-linux"), source.inside(), &package],
            )
        })?;

        let (root, inputs) = match kind {
            KernelKind::Stock => {
                let root = Root::base(cache);
                let inputs = root.versions(&["rustc", "bindgen", "gcc-14"])?;
                (root, inputs)
            }
            KernelKind::Debug => {
                let root = Root::with(cache, &[DEBUG_COMPILER.into()])?;
                let fragment = fs::read_to_string(cache.checkout.join(FRAGMENT))?;
                let options = fragment
                    .split_inclusive('\n')
                    .filter(|line| line.contains("CONFIG_"));
                let inputs = root.versions(&["rustc", "bindgen", "clang-19"])?;
                (root, inputs + &options.collect::<String>())
            }
        };
        let kernel = Self {
            cache,
            root,
            kind,
            source,
            build: cache.shared(&format!("{folder}/{kind}")),
            image: cache.shared(&format!("{folder}/{kind}-{}", digest(&inputs))),
        };
        match kind {
            KernelKind::Stock => kernel.make_stock(&inputs, &version, &release)?,
            KernelKind::Debug => kernel.make_debug(&inputs)?,
        }
        Ok(kernel)
    }

    fn make_stock(&self, inputs: &str, version: &str, release: &str) -> Result<()> {
        let (source, build, image) = (
            self.source.inside(),
            self.build.inside(),
            self.image.inside(),
        );
        let _build = self.build.update(inputs, || {
            self.sandbox().step(
                "preparing to build modules for Debian's kernel (once, about 2 minutes)",
                &self.build,
                &[
                    &script("prepare-stock-kernel"),
                    build,
                    source,
                    version,
                    release,
                ],
            )
        })?;
        self.image.remake("", || {
            self.sandbox().step(
                "unpacking Debian's kernel, and building erdma and siw for it",
                &self.image,
                &[
                    &script("install-stock-kernel"),
                    image,
                    build,
                    version,
                    release,
                ],
            )
        })?;
        Ok(())
    }

    fn make_debug(&self, inputs: &str) -> Result<()> {
        let (source, build, image) = (
            self.source.inside(),
            self.build.inside(),
            self.image.inside(),
        );
        let _build = self.build.update(inputs, || {
            self.sandbox().step(
                "building the debug kernel (once, about 30 minutes on 2 cores)",
                &self.build,
                &[
                    &script("build-debug-kernel"),
                    build,
                    source,
                    &format!("/src/{FRAGMENT}"),
                ],
            )
        })?;
        self.image.remake("", || {
            let arguments = [&script("install-debug-kernel"), image, build];
            self.sandbox()
                .step("installing the debug kernel", &self.image, &arguments)
        })?;
        Ok(())
    }

    /// A sandbox in which make uses this kernel's compilers.
    pub(crate) fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new(self.cache, &self.root);
        match self.kind {
            KernelKind::Stock => sandbox,
            // With Rust, KASAN needs clang.
            KernelKind::Debug => sandbox.env("MAKEFLAGS", "CC=clang"),
        }
    }

    /// Adds `packages` to what [`Self::sandbox`] has.
    pub(crate) fn with(self, packages: &[String]) -> Result<Self> {
        let mut packages = packages.to_vec();
        if self.kind == KernelKind::Debug {
            packages.push(DEBUG_COMPILER.into());
        }
        let root = Root::with(self.cache, &packages)?;
        Ok(Self { root, ..self })
    }

    /// What `uname -r` prints.
    pub(crate) fn release(&self) -> Result<String> {
        let release = fs::read_to_string(self.build.path.join("include/config/kernel.release"))?;
        Ok(release.trim().into())
    }
}

/// The package version and the release name of the kernel. The choice lasts as long as the cache.
fn choose(cache: &Cache) -> Result<(String, String)> {
    let choice = cache.shared(&format!("linux/{SERIES}"));
    choice.remake("", || {
        let file = format!("{}/newest", choice.inside());
        let arguments = [&script("choose-linux"), SERIES, &file];
        Sandbox::new(cache, &Root::base(cache)).step("choosing a kernel", &choice, &arguments)
    })?;
    let text = fs::read_to_string(choice.path.join("newest"))?;
    let (version, release) = text
        .trim()
        .split_once(' ')
        .context("no kernel was chosen")?;
    Ok((version.into(), release.into()))
}
