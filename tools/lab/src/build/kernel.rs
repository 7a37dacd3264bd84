// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guests' kernels.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{
    Cache, Root, Sandbox,
    cache::{Product, digest},
    cross,
    own_kernel::OwnKernel,
    sandbox::script,
};
use crate::options::{Arch, KernelKind, supported_series};

const CLANG: &str = "clang";
const FRAGMENT: &str = "tools/lab/debug.config";

pub(crate) struct Kernel<'a> {
    cache: &'a Cache,
    /// Has the kernel's compilers.
    root: Root,
    /// Tells what is built for this kernel from what is built for others.
    pub(crate) name: String,
    pub(super) arch: Arch,
    is_built_by_clang: bool,
    /// Whether `source` and `build` are the user's, and so outside the cache.
    is_external: bool,
    pub(super) source: Product,
    /// The folder that modules are built against.
    pub(crate) build: Product,
    /// Holds vmlinux and the modules. Its name has a digest of its inputs, so it never changes under
    /// a running guest.
    pub(crate) image: Product,
}

fn compilers(cache: &Cache, arch: Arch, clang: bool, packages: &[String]) -> Result<Root> {
    let mut packages = packages.to_vec();
    packages.extend(clang.then(|| CLANG.into()));
    if arch.is_foreign() {
        packages.extend(cross::PACKAGES.iter().map(|&name| name.into()));
    }
    Root::with(cache, &packages)
}

/// The name of a product for `arch`, if that of the host's is `name`.
fn qualified(name: &str, arch: Arch) -> String {
    match arch.is_foreign() {
        true => format!("{name}-{arch}"),
        false => name.into(),
    }
}

impl<'a> Kernel<'a> {
    pub(crate) fn build(cache: &'a Cache, kind: &KernelKind, arch: Arch) -> Result<Self> {
        ensure!(
            kind.is_packaged() || !arch.is_foreign(),
            "there is no kernel {kind} for {arch}"
        );
        let series = match kind {
            KernelKind::Folder(folder) => return Self::adopt(cache, folder),
            KernelKind::Series(series) => vec![series.as_str()],
            KernelKind::Stock | KernelKind::Debug => supported_series(),
        };
        let (version, release) = choose(cache, arch, &series)?;
        let folder = format!("linux/{}", version.replace(['~', '+', ':'], "-"));

        let source = cache.shared(&format!("{folder}/source"));
        source.remake("", || {
            let series = Vec::from_iter(version.split(['.', '-', '~']).take(2)).join(".");
            let package = format!("linux-source-{series}={version}");
            Sandbox::new(cache, &Root::base(cache)).step(
                &format!("fetching the source of Linux {version}"),
                &source,
                &[&script("fetch-linux"), source.inside(), &package],
            )
        })?;

        // With Rust, KASAN needs clang.
        let is_debug = *kind == KernelKind::Debug;
        let root = compilers(cache, arch, is_debug, &[])?;
        let (flavour, inputs) = if is_debug {
            let fragment = fs::read_to_string(cache.checkout.join(FRAGMENT))?;
            let options = fragment
                .split_inclusive('\n')
                .filter(|line| line.contains("CONFIG_"));
            let inputs = root.versions(&["rustc", "bindgen", "clang-19"])?;
            ("debug".into(), inputs + &options.collect::<String>())
        } else {
            (
                qualified("stock", arch),
                root.versions(&["rustc", "bindgen", "gcc-14"])?,
            )
        };
        let kernel = Self {
            cache,
            root,
            name: qualified(&kind.to_string(), arch),
            arch,
            is_built_by_clang: is_debug,
            is_external: false,
            source,
            build: cache.shared(&format!("{folder}/{flavour}")),
            image: cache.shared(&format!("{folder}/{flavour}-{}", digest(&inputs))),
        };
        match is_debug {
            true => kernel.make_debug(&inputs)?,
            false => kernel.make_stock(&inputs, &version, &release)?,
        }
        Ok(kernel)
    }

    /// Takes the kernel that the user has built in `folder`, which stays as it is.
    fn adopt(cache: &'a Cache, folder: &Path) -> Result<Self> {
        let own = OwnKernel::inspect(folder)?;
        let kernel = Self {
            cache,
            root: compilers(cache, Arch::Amd64, own.is_built_by_clang, &[])?,
            name: format!("own-{}", digest(folder)),
            arch: Arch::Amd64,
            is_built_by_clang: own.is_built_by_clang,
            is_external: true,
            source: Product::external(own.source),
            build: Product::external(folder.into()),
            image: cache.shared(&format!("linux/own/{}", own.version)),
        };
        kernel.install_built()?;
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
        let (source, build) = (self.source.inside(), self.build.inside());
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
        self.install_built()
    }

    /// Makes the image of a kernel that was built from source.
    fn install_built(&self) -> Result<()> {
        self.image.remake("", || {
            let script = script("install-built-kernel");
            let arguments = [&script, self.image.inside(), self.build.inside()];
            self.sandbox()
                .step("installing the kernel", &self.image, &arguments)
        })?;
        Ok(())
    }

    /// Lets `sandbox` read the kernel's source and its build folder.
    pub(super) fn mount(&self, sandbox: Sandbox) -> Sandbox {
        if !self.is_external {
            return sandbox;
        }
        // The source of a kernel that was built in the build root may exist only there.
        let (source, build) = (&self.source.path, &self.build.path);
        (sandbox.option("--ro-bind-try", &[source, source])).bind_read_only(build, build)
    }

    /// A sandbox in which make uses this kernel's compilers.
    pub(crate) fn sandbox(&self) -> Sandbox {
        let mut sandbox = self.mount(Sandbox::new(self.cache, &self.root));
        if self.arch.is_foreign() {
            sandbox = cross::configure(sandbox);
        }
        match self.is_built_by_clang {
            true => sandbox.env("MAKEFLAGS", "CC=clang"),
            false => sandbox,
        }
    }

    /// Adds `packages` to what [`Self::sandbox`] has.
    pub(crate) fn with(self, packages: &[String]) -> Result<Self> {
        let root = compilers(self.cache, self.arch, self.is_built_by_clang, packages)?;
        Ok(Self { root, ..self })
    }

    /// What `uname -r` prints.
    pub(crate) fn release(&self) -> Result<String> {
        let release = fs::read_to_string(self.build.path.join("include/config/kernel.release"))?;
        Ok(release.trim().into())
    }
}

/// The package version and the release name of the newest kernel in the first of `series` that the
/// mirror has. The choice lasts as long as the cache.
fn choose(cache: &Cache, arch: Arch, series: &[&str]) -> Result<(String, String)> {
    let choice = cache.shared(&qualified(&format!("linux/{}", series.join("-or-")), arch));
    choice.remake("", || {
        let (script, file) = (
            script("choose-linux"),
            format!("{}/newest", choice.inside()),
        );
        let flavour = arch.to_string();
        let arguments = [&[script.as_str(), &file, &flavour], series].concat();
        let root = compilers(cache, arch, false, &[])?;
        Sandbox::new(cache, &root).step("choosing a kernel", &choice, &arguments)
    })?;
    let text = fs::read_to_string(choice.path.join("newest"))?;
    let (version, release) = text
        .trim()
        .split_once(' ')
        .context("no kernel was chosen")?;
    Ok((version.into(), release.into()))
}
