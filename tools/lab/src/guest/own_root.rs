// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The root file system of `--root` or `--image`, in which commands run.
//!
//! The guest still boots the lab's Debian, which loads the modules and configures the network. The
//! user's system therefore needs no init, and none of those tools.

use std::{
    env,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, chroot},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::{
    fs::CWD,
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
    process::fchdir,
};

use super::{RUNTIME_DIR, mount_root, system};
use crate::protocol::OWN_ROOT_TAG;

/// Where the user's root file system is mounted in the lab's.
pub(super) const ROOT: &str = "/own/root";
/// Where the lab's tools are in the user's root file system.
pub(super) const TOOLS: &str = "/run/ferrule/bin";

/// Each directory of the lab's system that the user's system gets, and its path there.
const LENT: &[(&str, &str)] = &[
    ("/proc", "/proc"),
    ("/sys", "/sys"),
    ("/dev", "/dev"),
    ("/usr/lib/modules", "/lib/modules"),
    (RUNTIME_DIR, RUNTIME_DIR),
    ("/usr/local/bin", TOOLS),
];
/// The files of the lab's system that replace those of the user's.
const COPIED: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

/// Mounts the user's root file system, and in it the kernel's file systems and the `shares`.
pub(super) fn mount(shares: &[PathBuf]) -> Result<()> {
    mount_root(OWN_ROOT_TAG, "/own")?;
    let lent = LENT
        .iter()
        .map(|(from, to)| (Path::new(from), Path::new(to)));
    let mut trees = Vec::new();
    for (from, to) in lent.chain(
        shares
            .iter()
            .map(|share| (share.as_path(), share.as_path())),
    ) {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
        trees.push((
            open_tree(CWD, from, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)?,
            to,
        ));
    }
    let (files, lab_root) = (COPIED.map(fs::read), File::open("/")?);

    // Symbolic links in the user's system are followed as its programs follow them.
    chroot(ROOT)?;
    env::set_current_dir("/")?;
    for dir in ["/etc", "/root", "/tmp"] {
        fs::create_dir_all(dir)?;
    }
    fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    fs::set_permissions("/", Permissions::from_mode(0o755))?;
    for (path, contents) in COPIED.into_iter().zip(files) {
        let _ = fs::remove_file(path);
        fs::write(path, contents?)?;
    }
    for (tree, to) in trees {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        (fs::create_dir_all(to).and_then(|()| Ok(move_mount(tree, "", CWD, to, flags)?)))
            .with_context(|| format!("cannot mount {} in your root file system", to.display()))?;
    }
    fchdir(lab_root)?;
    Ok(chroot(".")?)
}

/// Makes every libibverbs in the user's system load Ferrule's provider.
pub(super) fn install_provider() -> Result<()> {
    system(&format!("ferrule-install-provider {ROOT}"), "")
        .context("cannot put the provider in your system; `--provider stock` leaves it out")
}
