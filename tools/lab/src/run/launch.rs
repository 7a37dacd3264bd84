// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's side of a run: builds what it needs and starts the supervisor in a sandbox.
//!
//! The supervisor is the first process in new PID and network namespaces, and is killed when this
//! process exits. However a run ends, the kernel therefore removes its processes and sockets.

use std::{
    env,
    fs::{self, File},
    io::{self, IsTerminal},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::termios;

use super::{
    directory::RunDir,
    paths::{self, CAPTURE, LOGS, SHARES, STAGING, TRACE},
};
use crate::{
    build::{self, Cache, Kernel, Sandbox},
    options::{Options, Uplink},
    protocol::{self, Plan, Task},
};

const TUN: &str = "/dev/net/tun";

/// The guest directories that a shared directory must not hide.
const SYSTEM_DIRS: &[&str] = &[
    "/dev",
    "/etc",
    "/proc",
    "/sys",
    "/usr/bin",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib/modules",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/libexec",
    "/usr/sbin",
];

/// Runs `task` and returns the lab's exit status.
pub(crate) fn launch(options: &Options, task: Task) -> Result<u8> {
    let working_directory = env::current_dir().context("cannot find the working directory")?;
    let shares = shares(&working_directory, &options.share)?;
    let mut outputs = Vec::new();
    for (what, file, inside) in [
        ("capture", &options.link.pcap, CAPTURE),
        ("trace", &options.trace, TRACE),
    ] {
        if let Some(file) = file {
            outputs.push((create_output(what, file)?, inside));
        }
    }
    let has_taps = options.link.uplink == Some(Uplink::Tap);
    if has_taps {
        let tun = File::options().read(true).write(true).open(TUN);
        tun.with_context(|| format!("--uplink tap needs {TUN}"))?;
    }
    rustix::process::umask(0o022.into());

    let cache = Cache::from_env()?;
    let dir = RunDir::create(&cache)?;
    let staging = dir.staging();
    fs::create_dir(&staging)?;
    fs::copy("/proc/self/exe", staging.join("ferrule-lab"))?;
    let kernels = build_adapter_and_kernels(&cache, options, &staging)?;

    let mut sandbox = Sandbox::new(&cache, &build::qemu_root(&cache, options)?)
        .option("--unshare-net", &[])
        .option("--as-pid-1", &[])
        .chdir("/")
        .option("--dev-bind-try", &[&"/dev/kvm", &"/dev/kvm"])
        .bind(&dir.path, LOGS)
        .bind_read_only(&staging, STAGING);
    for kernel in &kernels {
        sandbox = add_guest_system(sandbox, &cache, options, kernel, &staging)?;
    }
    for (index, share) in shares.iter().enumerate() {
        sandbox = sandbox.bind(share, format!("{SHARES}/{}", protocol::share_tag(index)));
    }
    for (file, inside) in outputs {
        sandbox = sandbox.bind(file, inside);
    }
    if has_taps {
        sandbox = sandbox
            .option("--dev-bind", &[&TUN, &TUN])
            .option("--cap-add", &[&"CAP_NET_ADMIN"])
            .option("--cap-add", &[&"CAP_SYS_ADMIN"]);
    }

    let plan = Plan {
        options: options.clone(),
        task,
        working_directory,
        shares,
        logs: dir.path.clone(),
    };
    protocol::send(File::create(staging.join("plan"))?, &plan)?;

    // QEMU puts the terminal in raw mode for a shell, and is killed before it can restore it.
    let terminal = matches!(plan.task, Task::Shell { .. }).then(|| termios::tcgetattr(io::stdin()));
    let status = sandbox
        .command(&[format!("{STAGING}/ferrule-lab").as_str(), "supervise"])
        .status()?;
    if let Some(Ok(settings)) = terminal {
        termios::tcsetattr(io::stdin(), termios::OptionalActions::Now, &settings)?;
    }
    let code = status.code().and_then(|code| code.try_into().ok());
    code.with_context(|| format!("the supervisor ended with {status}"))
}

/// Installs the adapter in `staging`, and returns the kernel of each architecture.
///
/// The two builds run in parallel, because each has long steps that use only one core. An error in
/// the adapter is returned at once: exiting ends the kernel's build, and the next run resumes it.
fn build_adapter_and_kernels(
    cache: &Cache,
    options: &Options,
    staging: &Path,
) -> Result<Vec<Kernel>> {
    let (shared, kind, arches) = (cache.clone(), options.kernel.clone(), options.arches());
    let build = move |arch| Kernel::build(&shared, &kind, arch);
    let kernels = thread::spawn(|| arches.into_iter().map(build).collect());
    build::install_adapter(cache, &staging.join("ferrule-adapter"))?;
    kernels
        .join()
        .map_err(|_| anyhow!("cannot build the kernel"))?
}

/// Builds the root file system of the guests that run `kernel`, and mounts both in `sandbox`.
fn add_guest_system(
    mut sandbox: Sandbox,
    cache: &Cache,
    options: &Options,
    kernel: &Kernel,
    staging: &Path,
) -> Result<Sandbox> {
    let (arch, staging) = (kernel.arch, staging.join(kernel.arch.to_string()));
    let files = build::guest_dirs(cache, arch, &options.with)?;
    build::install_guest(kernel, options, &staging)?;

    let root = paths::guest_root(arch);
    for (name, dir) in ["usr", "etc", "var"].into_iter().zip(files) {
        sandbox = sandbox.bind_read_only(dir, format!("{root}/{name}"));
    }
    let modules = format!("{root}/usr/lib/modules");
    Ok(sandbox
        .bind_read_only(&kernel.image.path, paths::kernel(arch))
        .bind_read_only(staging.join("local"), format!("{root}/usr/local"))
        .bind_read_only(staging.join("modules"), &modules)
        .bind_read_only(
            kernel.image.path.join("modules/kernel"),
            format!("{modules}/{}/kernel", kernel.release()?),
        ))
}

/// Returns the task for an interactive shell, with the size and type of the caller's terminal.
pub(crate) fn shell_task() -> Result<Task> {
    ensure!(
        io::stdin().is_terminal(),
        "a shell needs a terminal; for a script, use `run`"
    );
    let size = termios::tcgetwinsize(io::stdin())?;
    Ok(Task::Shell {
        rows: size.ws_row,
        columns: size.ws_col,
        term: env::var_os("TERM").unwrap_or("dumb".into()),
    })
}

/// Creates the output file of `--pcap` or `--trace`, and returns its canonical path.
fn create_output(what: &str, file: &Path) -> Result<PathBuf> {
    // A FIFO is not opened, because closing it again would give its reader an end of file.
    let is_pipe = file.metadata().is_ok_and(|file| file.file_type().is_fifo());
    let created = if is_pipe {
        Ok(())
    } else {
        File::create(file).map(drop)
    };
    created
        .and_then(|()| file.canonicalize())
        .with_context(|| format!("cannot write the {what} to {}", file.display()))
}

/// Returns the host directories to mount in the guests, with parents before their children.
fn shares(working_directory: &Path, others: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut shares = Vec::new();
    for given in others
        .iter()
        .map(PathBuf::as_path)
        .chain([working_directory])
    {
        let context = || format!("cannot share {}", given.display());
        let real = given.canonicalize().with_context(context)?;
        ensure!(real.is_dir(), "{}: it is not a directory", context());
        ensure!(
            !SYSTEM_DIRS
                .iter()
                .any(|system| Path::new(system).starts_with(&real)),
            "{}: it would hide the guests' system files; use another directory",
            context()
        );
        shares.push(real);
        // A directory that was named through a symbolic link is also mounted at that path.
        if given.is_absolute() && !given.components().any(|part| part.as_os_str() == "..") {
            shares.push(given.components().collect());
        }
    }
    shares.sort();
    shares.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_beneath_a_share_is_not_shared_again() {
        let others =
            ["/usr/share/doc/", "/usr/include", "/usr/include/../share"].map(PathBuf::from);
        let shares = shares(Path::new("/usr/include"), &others).unwrap();
        assert_eq!(shares, ["/usr/include", "/usr/share"].map(PathBuf::from));
    }

    #[test]
    fn only_directories_that_leave_the_system_visible_are_shared() {
        for path in [
            "/",
            "/usr",
            "/bin",
            "/etc",
            "/etc/passwd",
            "/no/such/directory",
        ] {
            let error = shares(Path::new("/tmp"), &[path.into()]).unwrap_err();
            assert!(error.to_string().contains(path), "{error}");
        }
    }
}
