// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host directories that are shared with the guests, and the daemons that export them.

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::net::UnixListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{paths, scratch};
use crate::{
    guest_id::GuestId,
    protocol::{self, Plan},
};

/// The guest directories that a shared directory must not hide.
const SYSTEM_DIRS: &[&str] = &[
    "/dev",
    "/etc",
    "/proc",
    "/run/ferrule",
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

/// Starts a virtiofsd for each of a guest's shared directories. Each listens on the socket that is
/// named after its mount tag, and exits with QEMU.
pub(super) fn start_daemons(plan: &Plan, guest: GuestId, log: &File) -> Result<()> {
    let count = if plan.has_virtiofs {
        plan.shares.len()
    } else {
        0
    };
    for tag in (0..count).map(protocol::share_tag) {
        let listener = UnixListener::bind(scratch(guest, &tag))?;
        let mut daemon = Command::new("/usr/libexec/virtiofsd");
        daemon.arg(format!("--shared-dir={}/{tag}", paths::SHARES));
        daemon.args(["--fd=0", "--sandbox=chroot", "--log-level=error"]);
        // Nothing is cached, so that the host and the other guests see each write at once.
        daemon.args([
            "--cache=never",
            "--allow-mmap",
            "--inode-file-handles=never",
        ]);
        // No guest may create a device node or a file with capabilities on the host. The daemon
        // fails if it cannot keep the others that it wants.
        daemon.arg(match plan.is_privileged {
            true => "--modcaps=-mknod:-setfcap",
            false => {
                "--modcaps=-mknod:-setfcap:-chown:-dac_override:-fowner:-fsetid:-setgid:-setuid"
            }
        });
        if !plan.is_privileged || plan.user.is_some() {
            // Every file is created for the caller, and the caller's files belong to `--user`.
            let (uid, gid) = plan
                .user
                .as_ref()
                .map_or((0, 0), |user| (user.uid, user.gid));
            for (kind, id) in [("uid", uid), ("gid", gid)] {
                daemon.arg(format!("--translate-{kind}=squash-guest:0:0:{}", u32::MAX));
                daemon.arg(format!("--translate-{kind}=host:0:{id}:1"));
            }
        }
        daemon.stdin(OwnedFd::from(listener)).stdout(Stdio::null());
        (daemon.stderr(log.try_clone()?).spawn()).context("cannot start virtiofsd")?;
    }
    Ok(())
}

/// Returns the host directories to mount in the guests, with parents before their children.
pub(super) fn shares(working_directory: &Path, others: &[PathBuf]) -> Result<Vec<PathBuf>> {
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
