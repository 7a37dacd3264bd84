// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the two shared libraries that `ferrule-run` contains, so that the program is one file,
//! which is all that `cargo install` installs. Cargo has no stable way to depend on a `cdylib`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (out, target) = (variable("OUT_DIR"), variable("TARGET"));
    let out = Path::new(&out);
    // Every profile and every kind of build shares one directory, so that they build this once.
    let build = out.ancestors().nth(4).unwrap_or(out).join("embedded");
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
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
}
