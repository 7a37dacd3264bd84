// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds Ferrule and runs commands in QEMU guests that are connected by RDMA.
//!
//! One static program has three roles. On the host it builds what a run needs ([`build`]) and
//! creates a sandbox for the run. In that sandbox it supervises the adapter and the guests
//! ([`run`]). In each guest it is init ([`guest`]).

mod bench;
mod build;
mod cli;
mod guest;
mod guest_id;
mod options;
mod outage;
mod protocol;
mod run;

use std::{ffi::OsString, os::unix::process::CommandExt, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use crate::{
    build::{Cache, Kernel},
    cli::{Action, Cli},
    options::{Arch, KernelKind},
    protocol::Task,
};

/// The exit status when the lab, the adapter or a guest's kernel failed, rather than COMMAND.
const LAB_FAILED: u8 = 125;

fn main() -> ExitCode {
    let result = match Cli::parse().action {
        Action::Run { options, command } => run::launch(&options.checked(), Task::Run(command)),
        Action::Shell { options } => {
            let options = options.checked();
            run::shell_task().and_then(|task| run::launch(&options, task))
        }
        Action::Exec {
            kernel,
            arch,
            with,
            command,
        } => exec(&kernel, arch, &with, &command),
        Action::Bench {
            rounds,
            chart,
            parts,
        } => bench::compare(rounds, &parts, chart.as_deref()),
        Action::TestOutages { suite } => Ok(outage::test(suite)),
        Action::Clean => Err(anyhow::anyhow!("start the lab with tools/ferrule-lab")),
        Action::Supervise => run::supervise(),
        Action::Init => guest::init(),
        Action::Agent => guest::agent(),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!("ferrule-lab: {error:#}");
        LAB_FAILED
    }))
}

/// Replaces this process with `command`, running in the build root.
fn exec(kernel: &KernelKind, arch: Arch, packages: &[String], command: &[OsString]) -> Result<u8> {
    let cache = Cache::from_env()?;
    let rdma_core = build::rdma_core_source(&cache)?;
    let kernel = Kernel::build(&cache, kernel, arch)?.with_packages(packages)?;
    let sandbox = kernel
        .sandbox()
        .env("RDMA_CORE_SRC", rdma_core.sandbox_path())
        .env("KDIR", kernel.build.sandbox_path())
        .env("MO", format!("/build/exec-{}", kernel.name))
        .bind(&cache.checkout, "/src");

    let here = std::env::current_dir().context("cannot find the working directory")?;
    let sandbox = match here.strip_prefix(&cache.checkout) {
        Ok(dir) => sandbox.chdir(std::path::Path::new("/src").join(dir)),
        Err(_) => sandbox.bind(&here, "/mnt").chdir("/mnt"),
    };
    Err(sandbox.command(command).exec()).context("cannot enter the build root")
}
