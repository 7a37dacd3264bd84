// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds Ferrule and runs commands in QEMU guests that are connected by RDMA.
//!
//! One static program has four roles. On the host it builds what a run needs ([`build`]) and
//! creates a sandbox for the run. In that sandbox it supervises the adapter and the guests
//! ([`run`]). In each guest it is init, and a few tools ([`guest`]). It also operates a lab that is
//! up ([`client`]).

mod bench;
mod build;
mod cli;
mod client;
mod guest;
mod guest_id;
mod options;
mod outage;
mod protocol;
mod run;
mod user;

use std::{env, ffi::OsString, os::unix::process::CommandExt, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;

use crate::{
    build::{Cache, Kernel},
    cli::{Action, Cli},
    options::{Arch, KernelKind},
    protocol::{Task, session::Terminal},
};

/// The exit status when the lab, the adapter or a guest's kernel failed, rather than COMMAND.
const LAB_FAILED: u8 = 125;

fn main() -> ExitCode {
    if let Some(status) = guest::tools::run_if_called() {
        return status;
    }
    ExitCode::from(dispatch(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("ferrule-lab: {error:#}");
        LAB_FAILED
    }))
}

/// Executes the command line, and returns the exit status.
fn dispatch(Cli { action, name }: Cli) -> Result<u8> {
    let or_default = |name: Option<String>| match (name, env::var("FERRULE_LAB")) {
        (Some(name), _) => Ok(name),
        (None, Ok(name)) => cli::lab_name(&name).map_err(|error| anyhow!("FERRULE_LAB: {error}")),
        (None, Err(_)) => Ok("default".into()),
    };
    match action {
        Action::Run { options, command } => {
            run::launch(&options.checked(), Task::Run(command), name.as_deref())
        }
        Action::Shell { options } => {
            let options = options.checked();
            let terminal = Terminal::of_caller();
            let terminal = terminal.context("a shell needs a terminal; for a script, use `run`")?;
            run::launch(&options, Task::Shell(terminal), name.as_deref())
        }
        Action::Up { options } => client::up(&options.checked(), &or_default(name)?),
        Action::On {
            guest,
            command,
            process,
        } => client::on(&or_default(name)?, guest, command, process),
        Action::Order(command) => client::order(&or_default(name)?, command),
        Action::Down => client::down(&or_default(name)?),
        _ if name.is_some() => bail!("this command takes no --name"),
        Action::List => client::list(),
        Action::Exec {
            kernel,
            arch,
            with,
            command,
        } => exec(&kernel, arch, &with, &command),
        Action::Bench(options) => bench::run(&options),
        Action::TestOutages { suite } => Ok(outage::test(suite)),
        Action::Clean => bail!("start the lab with tools/ferrule-lab"),
        Action::Supervise => run::supervise(),
        Action::Init => guest::init(),
        Action::Agent => guest::agent(),
    }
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
        .bind_read_only("/sys", "/sys")
        .bind(&cache.checkout, "/src");

    let here = env::current_dir().context("cannot find the working directory")?;
    let sandbox = match here.strip_prefix(&cache.checkout) {
        Ok(dir) => sandbox.chdir(std::path::Path::new("/src").join(dir)),
        Err(_) => sandbox.bind(&here, "/mnt").chdir("/mnt"),
    };
    Err(sandbox.command(command).exec()).context("cannot enter the build root")
}
