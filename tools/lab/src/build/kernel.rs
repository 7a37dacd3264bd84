// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fetches or builds the guests' kernels.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    cache::{Artifact, Cache, digest},
    cross, root,
    sandbox::{Sandbox, script},
    user_kernel::{UserKernel, has_option},
};
use crate::options::{Arch, KernelKind, supported_series};

const DEBUG_CONFIG: &str = "tools/lab/debug.config";

/// A kernel that guests can boot and that modules can be built for.
pub(crate) struct Kernel {
    pub(super) cache: Cache,
    /// The build root that has the kernel's compilers.
    root: PathBuf,
    /// A unique name, which is part of the name of each artifact that is built for this kernel.
    pub(crate) name: String,
    pub(crate) arch: Arch,
    is_built_by_clang: bool,
    /// Whether `source` and `build` belong to the user and are outside the cache.
    is_external: bool,
    pub(super) source: Artifact,
    /// The build directory that external modules are built against (`KDIR`).
    pub(crate) build: Artifact,
    /// The directory with vmlinux and the in-tree modules. Its name includes a digest of its
    /// inputs, so it never changes while a guest uses it.
    pub(crate) image: Artifact,
}

/// Returns a build root with the compilers for `arch`, and with `packages`.
fn compiler_root(cache: &Cache, arch: Arch, clang: bool, packages: &[String]) -> Result<PathBuf> {
    let mut packages = Vec::from_iter(packages.iter().map(String::as_str));
    packages.extend(clang.then_some("clang"));
    if arch.is_foreign() {
        packages.extend(cross::PACKAGES);
    }
    root::with_packages(cache, &packages)
}

/// Appends the architecture to an artifact's name, unless it is the host's.
fn with_arch(name: &str, arch: Arch) -> String {
    match arch.is_foreign() {
        true => format!("{name}-{arch}"),
        false => name.into(),
    }
}

impl Kernel {
    /// Returns whether the kernel can mount virtiofs.
    pub(crate) fn has_virtiofs(&self) -> bool {
        let config = fs::read_to_string(self.build.path.join(".config"));
        config.is_ok_and(|config| has_option(&config, "VIRTIO_FS"))
    }

    /// Returns the kernel that `kind` selects, after fetching or building whatever is missing.
    pub(crate) fn build(cache: &Cache, kind: &KernelKind, arch: Arch) -> Result<Self> {
        ensure!(
            kind.is_packaged() || !arch.is_foreign(),
            "there is no kernel {kind} for {arch}"
        );
        let series = match kind {
            KernelKind::Dir(dir) => return Self::from_user_build(cache, dir),
            KernelKind::Series(series) => vec![series.as_str()],
            KernelKind::Stock | KernelKind::Debug => supported_series(),
        };
        let (version, release) = choose(cache, arch, &series)?;
        let dir = format!("linux/{}", version.replace(['~', '+', ':'], "-"));

        let source = cache.shared(&format!("{dir}/source"));
        source.rebuild("", || {
            let series = Vec::from_iter(version.split(['.', '-', '~']).take(2)).join(".");
            let package = format!("linux-source-{series}={version}");
            let title = format!("fetching the source of Linux {version}");
            Sandbox::base(cache).build(&title, &source, "fetch-linux", &[&package])
        })?;

        // A kernel with Rust supports KASAN only if it is built with clang.
        let is_debug = *kind == KernelKind::Debug;
        let root = compiler_root(cache, arch, is_debug, &[])?;
        let (flavour, inputs) = if is_debug {
            let fragment = fs::read_to_string(cache.checkout.join(DEBUG_CONFIG))?;
            let options = fragment
                .split_inclusive('\n')
                .filter(|line| line.contains("CONFIG_"));
            let inputs = root::versions(&root, &["rustc", "bindgen", "clang-19"])?;
            ("debug".into(), inputs + &options.collect::<String>())
        } else {
            let inputs = root::versions(&root, &["rustc", "bindgen", "gcc-14"])?;
            (with_arch("stock", arch), inputs)
        };
        let kernel = Self {
            cache: cache.clone(),
            root,
            name: with_arch(&kind.to_string(), arch),
            arch,
            is_built_by_clang: is_debug,
            is_external: false,
            source,
            build: cache.shared(&format!("{dir}/{flavour}")),
            image: cache.shared(&format!("{dir}/{flavour}-{}", digest(&inputs))),
        };
        match is_debug {
            true => kernel.make_debug(&inputs)?,
            false => kernel.make_stock(&inputs, &version, &release)?,
        }
        Ok(kernel)
    }

    /// Returns the kernel that the user has built in `dir`. The directory is only read.
    fn from_user_build(cache: &Cache, dir: &Path) -> Result<Self> {
        let user = UserKernel::inspect(dir)?;
        let kernel = Self {
            cache: cache.clone(),
            root: compiler_root(cache, Arch::Amd64, user.is_built_by_clang, &[])?,
            name: format!("own-{}", digest(dir)),
            arch: Arch::Amd64,
            is_built_by_clang: user.is_built_by_clang,
            is_external: true,
            source: Artifact::external(user.source),
            build: Artifact::external(dir.into()),
            image: cache.shared(&format!("linux/own/{}", user.version)),
        };
        kernel.install_built()?;
        Ok(kernel)
    }

    fn make_stock(&self, inputs: &str, version: &str, release: &str) -> Result<()> {
        let _lock = self.build.update(inputs, || {
            let title = "preparing Debian's kernel for Rust modules (once, about 3 minutes)";
            let arguments = [self.source.sandbox_path(), version, release];
            self.sandbox()
                .build(title, &self.build, "prepare-stock-kernel", &arguments)
        })?;
        self.image.rebuild("", || {
            let title = "unpacking Debian's kernel, and building erdma and siw for it";
            let arguments = [self.build.sandbox_path(), version, release];
            self.sandbox()
                .build(title, &self.image, "install-stock-kernel", &arguments)
        })?;
        Ok(())
    }

    fn make_debug(&self, inputs: &str) -> Result<()> {
        let _lock = self.build.update(inputs, || {
            let title = "building the debug kernel (once, about 30 minutes on 2 cores)";
            let arguments = [self.source.sandbox_path(), &format!("/src/{DEBUG_CONFIG}")];
            self.sandbox()
                .build(title, &self.build, "build-debug-kernel", &arguments)
        })?;
        self.install_built()
    }

    /// Fills the image directory from a kernel that was built from source.
    fn install_built(&self) -> Result<()> {
        self.image.rebuild("", || {
            let (title, arguments) = ("installing the kernel", [self.build.sandbox_path()]);
            self.sandbox()
                .build(title, &self.image, "install-built-kernel", &arguments)
        })?;
        Ok(())
    }

    /// Makes the kernel's source and build directories readable in `sandbox`.
    fn mount(&self, sandbox: Sandbox) -> Sandbox {
        if !self.is_external {
            return sandbox;
        }
        // If the kernel was built under `exec`, its source path may exist only in the sandbox.
        let (source, build) = (&self.source.path, &self.build.path);
        (sandbox.option("--ro-bind-try", &[source, source])).bind_read_only(build, build)
    }

    /// Returns a sandbox in which make uses this kernel's compilers.
    pub(crate) fn sandbox(&self) -> Sandbox {
        let mut sandbox = self.mount(Sandbox::new(&self.cache, &self.root));
        if self.arch.is_foreign() {
            sandbox = cross::configure(sandbox);
        }
        match self.is_built_by_clang {
            true => sandbox.env("MAKEFLAGS", "CC=clang"),
            false => sandbox,
        }
    }

    /// Returns a sandbox for building the programs of guests that run this kernel. It uses gcc even
    /// if the kernel was built with clang.
    pub(super) fn userspace_sandbox(&self) -> Sandbox {
        match self.arch.is_foreign() {
            true => self.sandbox(),
            false => self.mount(Sandbox::base(&self.cache)),
        }
    }

    /// Installs `packages` in the build root of [`Self::sandbox`].
    pub(crate) fn with_packages(self, packages: &[String]) -> Result<Self> {
        let root = compiler_root(&self.cache, self.arch, self.is_built_by_clang, packages)?;
        Ok(Self { root, ..self })
    }

    /// Returns the kernel release, as `uname -r` prints it.
    pub(crate) fn release(&self) -> Result<String> {
        let release = fs::read_to_string(self.build.path.join("include/config/kernel.release"))?;
        Ok(release.trim().into())
    }
}

/// Returns the package version and the release of the newest kernel in the first of `series` that
/// the mirror has. The choice is kept until the cache is emptied.
fn choose(cache: &Cache, arch: Arch, series: &[&str]) -> Result<(String, String)> {
    let choice = cache.shared(&with_arch(&format!("linux/{}", series.join("-or-")), arch));
    choice.rebuild("", || {
        let (script, flavour) = (script("choose-linux"), arch.to_string());
        let file = format!("{}/newest", choice.sandbox_path());
        let arguments = [&[script.as_str(), &file, &flavour], series].concat();
        let root = compiler_root(cache, arch, false, &[])?;
        Sandbox::new(cache, &root).step("choosing a kernel", &choice, &arguments)
    })?;
    let text = fs::read_to_string(choice.path.join("newest"))?;
    let (version, release) = text
        .trim()
        .split_once(' ')
        .context("no kernel was chosen")?;
    Ok((version.into(), release.into()))
}
