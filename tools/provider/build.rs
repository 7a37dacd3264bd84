// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Links the provider to the soname of libibverbs, without needing that library.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), String> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("Build the provider with cargo.")?);
    // Linking with the real library would bind each private symbol to one private ABI's version.
    let stub = out.join("libibverbs-stub.so");
    link_stub(&stub)?;
    for argument in [
        "-Wl,--no-as-needed",
        &stub.to_string_lossy(),
        "-Wl,--as-needed",
    ] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    // libibverbs keeps a pointer to the provider's `verbs_device_ops`, so the library must stay
    // loaded even if a plugin that links with it is closed.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libferrule.so.1");
    Ok(())
}

/// Links an empty library that has the soname of libibverbs.
fn link_stub(path: &Path) -> Result<(), String> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let source = path.with_extension("c");
    let status = fs::write(&source, "").and_then(|()| {
        Command::new(linker)
            .args(["-shared", "-nostdlib", "-Wl,-soname,libibverbs.so.1", "-o"])
            .args([path, &source])
            .status()
    });
    match status {
        Ok(status) if status.success() => Ok(()),
        outcome => Err(format!("Cannot link {}: {outcome:?}.", path.display())),
    }
}
