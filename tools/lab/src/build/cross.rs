// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cross-building for arm64 guests. No arm64 program is ever run on the host.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    cache::{Cache, digest},
    root,
    sandbox::Sandbox,
};
use crate::options::{Arch, Options};

/// The Rust target of arm64 guests.
pub(super) const TARGET: &str = "aarch64-unknown-linux-gnu";

/// The packages that a build root needs to build for arm64 guests and to emulate them.
pub(super) const PACKAGES: &[&str] = &[
    "gcc-aarch64-linux-gnu",
    "libc6-dev:arm64",
    "libc6-dev-arm64-cross",
    "libibverbs-dev:arm64",
    "librdmacm-dev:arm64",
    "libstd-rust-dev:arm64",
    "qemu-system-arm",
];

/// Configures Kbuild, the selftests and cargo in `sandbox` to build for arm64.
pub(super) fn configure(sandbox: Sandbox) -> Sandbox {
    (sandbox.env("ARCH", "arm64"))
        .env("CROSS_COMPILE", "aarch64-linux-gnu-")
        .env("CARGO_BUILD_TARGET", TARGET)
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        )
}

/// Returns a build root that has QEMU for every architecture in `options`.
pub(crate) fn qemu_root(cache: &Cache, options: &Options) -> Result<PathBuf> {
    let needs_arm64 = options.arches().into_iter().any(Arch::is_foreign);
    root::with_packages(cache, if needs_arm64 { PACKAGES } else { &[] })
}

/// Returns the /usr, /etc and /var of a guest in which `packages` are installed.
///
/// The maintainer scripts of arm64 packages cannot run on the host. An arm64 guest therefore gets a
/// /usr that is only unpacked, and the /etc and /var of an amd64 guest with the same packages.
pub(crate) fn guest_dirs(cache: &Cache, arch: Arch, packages: &[String]) -> Result<[PathBuf; 3]> {
    let native = root::with_packages(cache, packages)?;
    let [mut usr, etc, var] = ["usr", "etc", "var"].map(|name| native.join(name));
    if arch.is_foreign() {
        let unpacked = cache.shared(&format!("roots/arm64-{}", digest(native.file_name())));
        unpacked.rebuild("", || {
            let mut arguments = vec!["/mnt"];
            arguments.extend(packages.iter().map(String::as_str));
            let title = "unpacking Debian for arm64 guests";
            Sandbox::new(cache, &root::with_packages(cache, PACKAGES)?)
                .bind_read_only(&usr, "/mnt")
                .build(title, &unpacked, "unpack-arm64", &arguments)
        })?;
        usr = unpacked.path.join("usr");
    }
    Ok([usr, etc, var])
}
