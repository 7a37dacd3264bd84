// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the two shared libraries that `ferrule-run` contains, so that the program is one file,
//! which is all that `cargo install` installs. Cargo has no stable way to depend on a `cdylib`.
//!
//! The nested cargo inherits the environment and reads the configuration files of the checkout and
//! of `CARGO_HOME`, but cannot see the outer one's options, such as `--offline`. The libraries must
//! therefore use only crates that the program also uses, which have been downloaded already.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (out, target) = (variable("OUT_DIR"), variable("TARGET"));
    let out = Path::new(&out);
    // Every profile and every kind of build shares one directory, so that they build this once.
    let build = out.ancestors().nth(4).unwrap_or(out).join("embedded");
    // A shared library cannot have a static C library, even if the program does.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS").replace("+crt-static", "-crt-static");
    // The linker determines the oldest glibc that can load the libraries.
    let linker = format!("CARGO_TARGET_{target}_LINKER").replace(['-', '.'], "_");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--target", &target])
        .args([
            "--package",
            "ferrule-preload",
            "--package",
            "ferrule-provider",
        ])
        .arg("--target-dir")
        .arg(&build)
        // The outer cargo holds the lock of any build directory that the user has configured.
        .env("CARGO_BUILD_BUILD_DIR", &build)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .envs(env::var_os("RUSTC_LINKER").map(|path| (linker.to_uppercase(), path)))
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "the libraries did not build"
    );
    for name in ["libferrule.so", "libferrule_preload.so"] {
        let built = build.join(&target).join("release").join(name);
        fs::copy(built, out.join(name)).expect("cargo has built the library");
    }
    for source in [
        "../preload",
        "../preload-abi",
        "../provider",
        "../../uapi/hw",
        "../../Cargo.lock",
        "../../Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
}
