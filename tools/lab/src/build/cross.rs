// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Building for arm64 guests. Nothing that is built for them, or unpacked, runs on the host.

use std::path::PathBuf;

use anyhow::Result;

use super::{Cache, Root, Sandbox, cache::digest, sandbox::script};
use crate::options::{Arch, Options};

/// Cargo's name for the guests' platform.
pub(super) const TARGET: &str = "aarch64-unknown-linux-gnu";

/// What a build root needs to build for such guests, and to run them.
pub(super) const PACKAGES: &[&str] = &[
    "gcc-aarch64-linux-gnu",
    "libc6-dev:arm64",
    "libc6-dev-arm64-cross",
    "libibverbs-dev:arm64",
    "librdmacm-dev:arm64",
    "libstd-rust-dev:arm64",
    "qemu-system-arm",
];

/// The root that has [`PACKAGES`].
pub(super) fn root(cache: &Cache) -> Result<Root> {
    Root::with(
        cache,
        &Vec::from_iter(PACKAGES.iter().map(|&name| name.into())),
    )
}

/// Has Kbuild, the selftests and cargo in `sandbox` build for arm64.
pub(super) fn configure(sandbox: Sandbox) -> Sandbox {
    (sandbox.env("ARCH", "arm64"))
        .env("CROSS_COMPILE", "aarch64-linux-gnu-")
        .env("CARGO_BUILD_TARGET", TARGET)
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        )
}

/// The root that has the QEMU for every guest of a run.
pub(crate) fn run_root(cache: &Cache, options: &Options) -> Result<Root> {
    match options.arches().into_iter().any(Arch::is_foreign) {
        true => root(cache),
        false => Ok(Root::base(cache)),
    }
}

/// The /usr, /etc and /var of a guest, with `packages` added.
///
/// No package can be configured for arm64 here. So such a guest has its own /usr, which is only
/// unpacked, and the /etc and /var of an amd64 guest with the same packages.
pub(crate) fn guest_files(cache: &Cache, arch: Arch, packages: &[String]) -> Result<[PathBuf; 3]> {
    let native = Root::with(cache, packages)?;
    let [mut usr, etc, var] = ["usr", "etc", "var"].map(|name| native.path.join(name));
    if arch.is_foreign() {
        let product = cache.shared(&format!("roots/arm64-{}", digest(native.path.file_name())));
        product.remake("", || {
            let script = script("unpack-arm64");
            let mut arguments = vec![script.as_str(), product.inside(), "/mnt"];
            arguments.extend(packages.iter().map(String::as_str));
            (Sandbox::new(cache, &root(cache)?).bind_read_only(&usr, "/mnt")).step(
                "unpacking Debian for arm64 guests",
                &product,
                &arguments,
            )
        })?;
        usr = product.path.join("usr");
    }
    Ok([usr, etc, var])
}
