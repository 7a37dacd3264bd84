// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates bindings to the private interface of libibverbs, from the rdma-core source tree in
//! `RDMA_CORE_SRC`.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const UAPI: &str = "../../uapi";
const FUNCTIONS: &str = "ibv_cmd_(query_(context|device_any|port|qp|srq|mr)|\
    (de)?alloc_(pd|mw)|(de|re)?reg_mr|reg_dmabuf_mr|create_(ah|qp|srq)|\
    destroy_(ah|cq|qp|srq)|modify_(cq|qp_ex|srq)|resize_cq|(at|de)tach_mcast)|\
    ibv_do(nt)?fork_range|_verbs_init_and_alloc_context|verbs_(set_ops|uninit_context)|\
    ibv_qp_to_qp_ex";
const TYPES: &str = "verbs_(device_ops|cq|qp|qp_mask)|ibv_(get_context|create_cq_ex)|\
    ib_uverbs_(get_context|ex_create_cq)_resp|rdma_driver_id|ib_uverbs_device_cap_flags|\
    ibv_((qp|srq)_attr_mask|(send|wc|access|device_cap)_flags|create_cq_(wc|attr)_flags|\
    (cq|qp|srq|parent_domain)_init_attr_mask|qp_create_send_ops_flags|placement_type|\
    selectivity_level|values_mask)|ferruledv_(wr|ring|opcode)";
/// The uverbs commands and responses that only libibverbs accesses. The provider needs only their
/// sizes.
const OPAQUE: &str = "ibv_(get_context|query_(port|qp|srq)|alloc_(pd|mw)|(re)?reg_mr|\
    create_(cq_ex|qp|srq)|modify_(cq|qp_ex|srq)|resize_cq)|\
    ib_uverbs_(get_context|alloc_(pd|mw)|(re)?reg_mr|create_(ah|qp|srq)|resize_cq|\
    ex_(create_cq|modify_qp))_resp";

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed=RDMA_CORE_SRC");
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed={UAPI}/infiniband");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), String> {
    let tree = env::var_os("RDMA_CORE_SRC")
        .map(PathBuf::from)
        .filter(|tree| tree.is_absolute())
        .ok_or(
            "Set RDMA_CORE_SRC to the absolute path of the source tree of rdma-core 56 to 65.",
        )?;
    let unsuitable = |why: String| {
        let tree = tree.display();
        format!("RDMA_CORE_SRC is {tree}, which is not an rdma-core source tree: {why}.")
    };
    let read = |name: &str| {
        let path = tree.join(name);
        println!("cargo::rerun-if-changed={}", path.display());
        fs::read_to_string(path).map_err(|error| unsuitable(format!("{name}: {error}")))
    };

    let release = release(&read("CMakeLists.txt")?)
        .ok_or_else(|| unsuitable("CMakeLists.txt sets no PACKAGE_VERSION".into()))?;
    if !(56..=65).contains(&release) {
        return Err(format!(
            "RDMA_CORE_SRC is rdma-core {release}, but the provider builds with 56 to 65. \
             Whichever it is built with, it works with 36 to 65."
        ));
    }
    let commands = read("kernel-headers/rdma/ib_user_verbs.h")?;

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("Build the provider with cargo.")?);
    let headers = out.join("headers");
    stage_headers(&tree, &headers, &commands)
        .map_err(|error| format!("Cannot write {}: {error}.", headers.display()))?;
    bindgen(&tree, &headers, &out.join("bindings.rs"))?;

    println!("cargo::rustc-env=RDMA_CORE_RELEASE={release}");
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

/// Returns the major version of rdma-core, given its CMakeLists.txt.
fn release(cmake_lists: &str) -> Option<u32> {
    let (_, rest) = cmake_lists.split_once("set(PACKAGE_VERSION \"")?;
    rest.split_once('.')?.0.parse().ok()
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

/// Recreates the include directories that rdma-core's own build generates.
fn stage_headers(tree: &Path, headers: &Path, commands: &str) -> io::Result<()> {
    if headers.exists() {
        fs::remove_dir_all(headers)?;
    }
    for (dir, target) in [("library", "libibverbs"), ("kernel", "kernel-headers/rdma")] {
        fs::create_dir_all(headers.join(dir))?;
        symlink(tree.join(target), headers.join(dir).join("infiniband"))?;
    }

    // rdma-core generates an anonymous copy of each command's structure, to put in a union with the
    // structure itself. With `-fms-extensions`, naming the structure has the same effect.
    let mut copies = String::new();
    for line in commands.lines() {
        if let ["struct", name, "{"] = line.split_whitespace().collect::<Vec<_>>()[..] {
            copies += &format!("#define _STRUCT_{name} struct {name}\n");
        }
    }
    fs::create_dir(headers.join("kernel/kernel-abi"))?;
    fs::write(headers.join("kernel/kernel-abi/ib_user_verbs.h"), copies)
}

fn bindgen(tree: &Path, headers: &Path, output: &Path) -> Result<(), String> {
    let mut command = Command::new("bindgen");
    command
        .arg("include/bindings.h")
        .args(["--rust-target=1.85", "--rust-edition=2024"])
        .args(["--formatter=prettyplease", "--no-doc-comments"])
        .args(["--no-prepend-enum-name", "--with-derive-default"])
        .arg("--wrap-unsafe-ops")
        .args(["--allowlist-function", FUNCTIONS])
        .args(["--allowlist-type", TYPES])
        .args(["--allowlist-var", "VERBS_MATCH_.*"])
        .args(["--opaque-type", OPAQUE])
        .arg("--output")
        .arg(output)
        .args(["--", "-w", "-fms-extensions"])
        .arg(format!(
            "--target={}",
            env::var("TARGET").unwrap_or_default()
        ));
    for dir in [
        Path::new("include"),
        Path::new(UAPI),
        &headers.join("library"),
        &headers.join("kernel"),
        &tree.join("kernel-headers"),
        tree,
    ] {
        command.arg("-I").arg(dir);
    }
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err(format!(
            "bindgen cannot read the headers in {}.",
            tree.display()
        )),
        Err(error) => Err(format!("Cannot run bindgen: {error}. Is it installed?")),
    }
}
