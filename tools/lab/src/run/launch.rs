// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's side of a run: builds its parts and starts the supervisor in a sandbox.
//!
//! The supervisor is the first process of new PID and network namespaces, and dies with this one. So
//! however a run ends, the kernel removes its processes and sockets.

use std::{
    env,
    fs::{self, File},
    io::{self, IsTerminal},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::termios;

use super::{
    folder::RunFolder,
    paths::{self, CAPTURE, LOGS, SHARES, STAGE, TRACE},
};
use crate::{
    build::{self, Cache, Kernel, Sandbox},
    options::{Arch, Options, Uplink},
    protocol::{self, Plan, Task},
};

const TUN: &str = "/dev/net/tun";

/// Folders without whose own content a guest cannot work.
const SYSTEM_FOLDERS: &[&str] = &[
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
        ("capture", &options.wire.pcap, CAPTURE),
        ("trace", &options.trace, TRACE),
    ] {
        if let Some(file) = file {
            outputs.push((output(what, file)?, inside));
        }
    }
    let has_taps = options.wire.uplink == Some(Uplink::Tap);
    if has_taps {
        let tun = File::options().read(true).write(true).open(TUN);
        tun.with_context(|| format!("--uplink tap needs {TUN}"))?;
    }
    rustix::process::umask(0o022.into());

    let cache = Cache::from_env()?;
    let folder = RunFolder::create(&cache)?;
    let stage = folder.stage();
    fs::create_dir(&stage)?;
    fs::copy("/proc/self/exe", stage.join("ferrule-lab"))?;
    build::install_adapter(&cache, &stage.join("ferrule-adapter"))?;

    let mut sandbox = Sandbox::new(&cache, &build::run_root(&cache, options)?)
        .option("--unshare-net", &[])
        .option("--as-pid-1", &[])
        .chdir("/")
        .option("--dev-bind-try", &[&"/dev/kvm", &"/dev/kvm"])
        .bind(&folder.path, LOGS)
        .bind_read_only(&stage, STAGE);
    for arch in options.arches() {
        sandbox = add_guest_system(
            sandbox,
            &cache,
            options,
            arch,
            &stage.join(arch.to_string()),
        )?;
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
        logs: folder.path.clone(),
    };
    protocol::send(File::create(stage.join("plan"))?, &plan)?;

    // QEMU makes the terminal raw for a shell, and is killed before it can undo that.
    let terminal = matches!(plan.task, Task::Shell { .. }).then(|| termios::tcgetattr(io::stdin()));
    let status = sandbox
        .command(&[format!("{STAGE}/ferrule-lab").as_str(), "supervise"])
        .status()?;
    if let Some(Ok(settings)) = terminal {
        termios::tcsetattr(io::stdin(), termios::OptionalActions::Now, &settings)?;
    }
    let code = status.code().and_then(|code| code.try_into().ok());
    code.with_context(|| format!("the run ended by {status}"))
}

/// Builds the kernel and the root of the guests of one architecture, and mounts them in `sandbox`.
fn add_guest_system(
    mut sandbox: Sandbox,
    cache: &Cache,
    options: &Options,
    arch: Arch,
    stage: &Path,
) -> Result<Sandbox> {
    let files = build::guest_files(cache, arch, &options.with)?;
    let kernel = Kernel::build(cache, &options.kernel, arch)?;
    build::install(cache, &kernel, options, stage)?;

    let root = paths::guest_root(arch);
    for (name, folder) in ["usr", "etc", "var"].into_iter().zip(files) {
        sandbox = sandbox.bind_read_only(folder, format!("{root}/{name}"));
    }
    let modules = format!("{root}/usr/lib/modules");
    Ok(sandbox
        .bind_read_only(&kernel.image.path, paths::kernel(arch))
        .bind_read_only(stage.join("local"), format!("{root}/usr/local"))
        .bind_read_only(stage.join("modules"), &modules)
        .bind_read_only(
            kernel.image.path.join("modules/kernel"),
            format!("{modules}/{}/kernel", kernel.release()?),
        ))
}

/// A shell that fits the caller's terminal.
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

/// Makes the file for `--pcap` or `--trace`, and returns its real path.
fn output(what: &str, file: &Path) -> Result<PathBuf> {
    // A pipe is left alone: to open and close it would end its reader's input.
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

/// The paths to mount, each before those beneath it.
fn shares(working_directory: &Path, others: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut shares = Vec::new();
    for given in others
        .iter()
        .map(PathBuf::as_path)
        .chain([working_directory])
    {
        let refusal = || format!("cannot share {}", given.display());
        let real = given.canonicalize().with_context(refusal)?;
        ensure!(real.is_dir(), "{}: it is not a folder", refusal());
        ensure!(
            !SYSTEM_FOLDERS
                .iter()
                .any(|system| Path::new(system).starts_with(&real)),
            "{}: it would hide the guests' own system; use another folder",
            refusal()
        );
        shares.push(real);
        // A folder that was named through a link is wanted under that name too.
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
    fn a_folder_beneath_a_share_is_not_shared_again() {
        let others =
            ["/usr/share/doc/", "/usr/include", "/usr/include/../share"].map(PathBuf::from);
        let shares = shares(Path::new("/usr/include"), &others).unwrap();
        assert_eq!(shares, ["/usr/include", "/usr/share"].map(PathBuf::from));
    }

    #[test]
    fn only_folders_that_leave_the_system_visible_are_shared() {
        for path in [
            "/",
            "/usr",
            "/bin",
            "/etc",
            "/etc/passwd",
            "/no/such/folder",
        ] {
            let error = shares(Path::new("/tmp"), &[path.into()]).unwrap_err();
            assert!(error.to_string().contains(path), "{error}");
        }
    }
}
