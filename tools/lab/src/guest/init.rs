// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Process 1: mounts the guest's file systems, starts the agent and reaps orphans.

use std::{
    env,
    ffi::CStr,
    fs::{self, File},
    io,
    os::unix::fs::{chroot, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, bail};
use rustix::{
    mount::{self, MountFlags},
    process::{self, WaitOptions},
    system,
};

use super::{PATH, write};
use crate::protocol::{self, BOOT_TAG, EARLY_MODULES, ROOT_TAG, SETUP_FILE, Setup};

/// The type, the place and the options of each file system that has no source.
const VIRTUAL_FILE_SYSTEMS: &[(&str, &str, &CStr)] = &[
    ("proc", "/proc", c""),
    ("sysfs", "/sys", c""),
    ("devtmpfs", "/dev", c""),
    ("devpts", "/dev/pts", c"ptmxmode=666"),
    ("tmpfs", "/dev/shm", c""),
    ("hugetlbfs", "/dev/hugepages", c""),
    ("tmpfs", "/tmp", c""),
    ("tmpfs", "/run", c"mode=755"),
    ("debugfs", "/sys/kernel/debug", c""),
    ("cgroup2", "/sys/fs/cgroup", c""),
];

const LINKS: &[(&str, &str)] = &[
    ("/bin", "usr/bin"),
    ("/sbin", "usr/sbin"),
    ("/lib", "usr/lib"),
    ("/lib64", "usr/lib64"),
    // The loader's cache knows nothing of /usr/local.
    ("/usr/lib/libferrule.so.1", "../local/lib/libferrule.so.1"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

pub(super) fn run() -> Result<u8> {
    mount("devtmpfs", "devtmpfs", "/dev", c"")?;
    let setup: Setup = protocol::receive(File::open(SETUP_FILE)?)?;
    let for_agent = File::open(SETUP_FILE)?;

    load_early_modules()?;
    switch_root()?;
    for (kind, place, options) in VIRTUAL_FILE_SYSTEMS {
        mount(kind, kind, place, options)?;
    }
    for (link, target) in LINKS {
        symlink(target, link)?;
    }
    for folder in ["/root", "/home", "/mnt", "/run/lock"] {
        fs::create_dir_all(folder)?;
    }
    // The log now gets every message, whatever the task does to the console's level.
    write("/sys/module/printk/parameters/ignore_loglevel", "1")?;
    name_hosts(&setup)?;
    if setup.plan.options.reboots != 0 {
        mount("9p", BOOT_TAG, "/boot", c"ro,trans=virtio,msize=512000")?;
    }
    for (index, path) in setup.plan.shares.iter().enumerate() {
        // Uncached, so that the host and the other guests see each write at once.
        mount(
            "9p",
            &protocol::share_tag(index),
            path,
            c"trans=virtio,msize=512000,cache=none",
        )?;
    }

    let mut agent = Command::new("/proc/self/exe");
    agent
        .arg("agent")
        .env_clear()
        .env("PATH", PATH)
        .stdin(for_agent);
    let agent = process::Pid::from_child(&agent.spawn().context("cannot start the agent")?);
    while process::wait(WaitOptions::empty())?.is_none_or(|(pid, _)| pid != agent) {}
    bail!("the lab's agent has ended")
}

fn load_early_modules() -> Result<()> {
    let modules = fs::read_dir(EARLY_MODULES)?.map(|entry| Ok(entry?.path()));
    let mut modules = modules.collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        system::finit_module(File::open(module)?, c"", 0).context("cannot load a module")?;
    }
    Ok(())
}

/// Moves to the build root, under a layer of memory that takes the guest's changes.
fn switch_root() -> Result<()> {
    mount(
        "9p",
        ROOT_TAG,
        "/lower",
        c"ro,trans=virtio,msize=512000,cache=loose",
    )?;
    mount("tmpfs", "tmpfs", "/layer", c"")?;
    fs::create_dir("/layer/upper")?;
    fs::create_dir("/layer/work")?;
    mount(
        "overlay",
        "overlay",
        "/new",
        c"lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work",
    )?;
    env::set_current_dir("/new")?;
    mount::mount_move(".", "/")?;
    Ok(chroot(".")?)
}

fn name_hosts(setup: &Setup) -> Result<()> {
    let name = setup.guest.to_string();
    system::sethostname(name.as_bytes())?;
    let mut hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for guest in setup.plan.options.guests() {
        hosts += &format!("{} {guest}\n", guest.address());
        hosts += &format!("{} {guest}-ipv6\n", guest.ipv6_address());
    }
    write("/etc/hostname", &(name + "\n"))?;
    write("/etc/hosts", &hosts)?;
    write("/etc/resolv.conf", "")
}

fn mount(kind: &str, source: &str, place: impl AsRef<Path>, options: &CStr) -> Result<()> {
    let place = place.as_ref();
    fs::create_dir_all(place)
        .and_then(|()| {
            Ok(mount::mount(
                source,
                place,
                kind,
                MountFlags::empty(),
                options,
            )?)
        })
        .with_context(|| format!("cannot mount {kind} on {}", place.display()))
}
