// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is built from the checkout: the programs, the provider, the modules and the selftests.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::Result;

use super::{
    Cache, Kernel, Root, Sandbox,
    cache::{copy, digest},
    cross, rdma_core_source,
    sandbox::script,
};
use crate::options::{Driver, Options, Provider};

const DRIVER_SOURCES: &[&str] = &["Kbuild", "mk", "rust", "drivers", "uapi"];
const SELFTEST_MODULE: &str = "selftests/module";
const BUILD_ALL: &str = "cargo build --locked --release --workspace --exclude ferrule-testing \
    --lib --bins --example kv-bench --example kv-check";
/// The crates of the adapter, which a guest of another architecture does not get.
const NOT_ADAPTER: &str = "--exclude ferrule-adapter --exclude ferrule-device \
    --exclude ferrule-engine --exclude ferrule-fabric --exclude ferrule-vfio-user";
/// The lab is static because it runs before there is a root file system, and the provider's
/// installer because it runs in other systems' containers.
const NOT_STATIC: &str = "--exclude ferrule-lab --exclude ferrule-install-provider";
/// What cargo builds, and where each goes in /usr/local.
const PROGRAMS: &[(&str, &str)] = &[
    ("ferrule-cc", "bin/ferrule-cc"),
    ("ferrule-install-provider", "bin/ferrule-install-provider"),
    ("ferrule-kv", "bin/ferrule-kv"),
    ("ferrule-kv-get", "bin/ferrule-kv-get"),
    ("examples/kv-bench", "libexec/kv-bench"),
    ("examples/kv-check", "libexec/kv-check"),
];

/// Builds the workspace for the host, and installs the adapter as `to`. Cargo tracks the inputs.
pub(crate) fn install_adapter(cache: &Cache, to: &Path) -> Result<()> {
    let target = cache.own("target");
    let _target = target.update("", || Ok(()))?;
    let sandbox = Sandbox::new(cache, &Root::base(cache));
    let title = "building the adapter, the provider and the tools";
    cargo(cache, sandbox, title, &format!("{BUILD_ALL} {NOT_STATIC}"))?;
    copy("-l", target.path.join("release/ferrule-adapter"), to)
}

/// Builds what `options` need for guests that run `kernel`, and puts it in `stage`, where later
/// builds leave it alone: `local` is the guests' /usr/local, `modules` their /usr/lib/modules and
/// `init` their first program. [`install_adapter`] must have run.
pub(crate) fn install(
    cache: &Cache,
    kernel: &Kernel,
    options: &Options,
    stage: &Path,
) -> Result<()> {
    let local = stage.join("local");
    for folder in ["bin", "include", "lib", "libexec", "share/ferrule"] {
        fs::create_dir_all(local.join(folder))?;
    }
    let target = cache.own("target");
    let lock = target.update("", || Ok(()))?;
    let mut release = String::from("release");
    if kernel.arch.is_foreign() {
        release = format!("{}/release", cross::TARGET);
        let all = format!("{BUILD_ALL} {NOT_STATIC} {NOT_ADAPTER}");
        cargo(
            cache,
            kernel.sandbox(),
            "building the provider and the tools for arm64",
            &all,
        )?;
        cargo(
            cache,
            kernel.sandbox(),
            "building the guests' init for arm64",
            &build_static("ferrule-lab"),
        )?;
        copy(
            "-l",
            target.path.join(&release).join("ferrule-lab"),
            stage.join("init"),
        )?;
    } else {
        copy(
            "-l",
            target.path.join("release/ferrule-adapter"),
            local.join("bin/ferrule-adapter"),
        )?;
        fs::copy("/proc/self/exe", stage.join("init"))?;
    }
    let sandbox = match kernel.arch.is_foreign() {
        true => kernel.sandbox(),
        false => Sandbox::new(cache, &Root::base(cache)),
    };
    let installer = build_static("ferrule-install-provider");
    cargo(
        cache,
        sandbox,
        "building the provider's installer",
        &installer,
    )?;
    let built = target.path.join(&release);
    programs(cache, &built, &local)?;
    if options.has_pci() && options.provider == Provider::Ferrule {
        provider(cache, &built, &local)?;
    }
    drop(lock);
    selftests(
        cache,
        kernel,
        &format!("{}/{release}", target.inside()),
        &local,
    )?;
    modules(cache, kernel, options, &stage.join("modules"))
}

fn build_static(package: &str) -> String {
    format!(
        "cargo rustc --locked --release --package {package} --bin {package} -- -C target-feature=+crt-static -C strip=debuginfo"
    )
}

fn cargo(cache: &Cache, sandbox: Sandbox, title: &str, command: &str) -> Result<()> {
    let sandbox = sandbox.env("RDMA_CORE_SRC", rdma_core_source(cache)?.inside());
    sandbox.step(
        title,
        &cache.own("target"),
        &Vec::from_iter(command.split(' ')),
    )
}

/// Installs the programs that cargo has put in `built`.
fn programs(cache: &Cache, built: &Path, local: &Path) -> Result<()> {
    let examples = cache.checkout.join("tools/chain/examples");
    copy("-r", examples, local.join("share/ferrule/examples"))?;
    (PROGRAMS.iter()).try_for_each(|(from, to)| copy("-l", built.join(from), local.join(to)))
}

/// Installs the provider, for libibverbs to load and for programs to link with.
fn provider(cache: &Cache, built: &Path, local: &Path) -> Result<()> {
    let (lib, name) = (local.join("lib"), "libferrule.so.1");
    copy("-l", built.join("libferrule.so"), lib.join(name))?;
    symlink(name, lib.join("libferrule.so"))?;
    for abi in include_str!("../../../provider/abis").split_whitespace() {
        symlink(name, lib.join(format!("libferrule-rdmav{abi}.so")))?;
    }
    copy(
        "-r",
        cache.checkout.join("uapi/infiniband"),
        local.join("include/infiniband"),
    )
}

fn selftests(cache: &Cache, kernel: &Kernel, provider_folder: &str, local: &Path) -> Result<()> {
    let root = Root::base(cache);
    let inputs =
        cache.digest_of(&["selftests", "uapi"])? + &root.versions(&["gcc-14", "libibverbs1"])?;
    // They are built with the kernel's own harness.
    let name = format!(
        "selftests-{}",
        digest((kernel.source.inside(), provider_folder))
    );
    let (objects, installed) = (cache.own(&format!("{name}-objects")), cache.own(&name));
    let _installed = installed.remake(&inputs, || {
        fs::create_dir_all(&objects.path)?;
        // The kernel's own compiler may be clang.
        let sandbox = match kernel.arch.is_foreign() {
            true => kernel.sandbox(),
            false => kernel.mount(Sandbox::new(cache, &root)),
        };
        sandbox.step(
            "building the selftests",
            &installed,
            &[
                "make",
                &jobs(),
                "-C",
                "selftests",
                &format!(
                    "KSFT_DIR={}/tools/testing/selftests",
                    kernel.source.inside()
                ),
                &format!("PROVIDER_DIR={provider_folder}"),
                &format!("OUTPUT={}", objects.inside()),
                &format!("INSTALL_PATH={}", installed.inside()),
                "install",
            ],
        )
    })?;
    copy(
        "-al",
        &installed.path,
        local.join("libexec/ferrule-selftests"),
    )?;

    for (name, program) in [
        ("ferrule-selftests", "run_kselftest.sh"),
        ("ferrule-check", "ferrule/ferrule-check"),
    ] {
        let starter = local.join("bin").join(name);
        let text =
            format!("#!/bin/sh\nexec /usr/local/libexec/ferrule-selftests/{program} \"$@\"\n");
        fs::write(&starter, text)?;
        fs::set_permissions(starter, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Builds the checkout's modules and indexes them together with the kernel's own.
fn modules(cache: &Cache, kernel: &Kernel, options: &Options, to: &Path) -> Result<()> {
    let with_driver = options.drivers().contains(&Driver::Ferrule);
    let (kind, kdir) = (&kernel.name, kernel.build.inside());
    let mut inputs = kernel.image.inside().to_owned();
    let mut files = Vec::new();
    let mut locks = Vec::new();
    let mut build = |name: &str, sources: &[&str], arguments: &[&str]| -> Result<()> {
        let product = cache.own(&format!("{name}-{kind}"));
        let sources = cache.digest_of(sources)? + kernel.image.inside();
        locks.push(product.update(&sources, || {
            let (jobs, output) = (jobs(), format!("MO={}", product.inside()));
            let arguments = [&["make", &jobs, &output, "modules"], arguments].concat();
            kernel
                .sandbox()
                .step(&format!("building {name}.ko"), &product, &arguments)
        })?);
        inputs += &sources;
        files.push(format!("{}/{name}.ko", product.inside()));
        Ok(())
    };
    if with_driver {
        // Only the debug kernel has KUnit.
        let arguments = [&format!("KDIR={kdir}"), "CONFIG_FERRULE_KUNIT_TEST=y"];
        build("ferrule", DRIVER_SOURCES, &arguments)?;
    }
    if options.example {
        let arguments = [&format!("KDIR={kdir}"), "RDMA_EXAMPLE=null"];
        build("rdma_null", &["Kbuild", "mk", "rust"], &arguments)?;
    }
    let folder = format!("M=/src/{SELFTEST_MODULE}");
    build(
        "ferrule_selftest",
        &[SELFTEST_MODULE, "uapi"],
        &["-C", kdir, &folder],
    )?;

    let variant = if with_driver { "all" } else { "peers" };
    let example = if options.example { "-example" } else { "" };
    let tree = cache.own(&format!("modules-{kind}-{variant}{example}"));
    let _tree = tree.remake(&inputs, || {
        let (script, release) = (script("index-modules"), kernel.release()?);
        let own = format!("{}/modules", kernel.image.inside());
        let mut arguments = vec![script.as_str(), tree.inside(), &own, &release];
        arguments.extend(files.iter().map(String::as_str));
        kernel
            .sandbox()
            .step("indexing the modules", &tree, &arguments)
    })?;
    copy("-al", &tree.path, to)
}

fn jobs() -> String {
    format!(
        "-j{}",
        std::thread::available_parallelism().map_or(1, usize::from)
    )
}
