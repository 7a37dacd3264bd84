// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's init, which mounts the file systems, starts the agent and reaps orphans.

use std::{
    env,
    ffi::CStr,
    fs::{self, File},
    io,
    os::unix::fs::{chroot, symlink},
    process::Command,
};

use anyhow::{Context, Result, bail};
use rustix::{
    mount,
    process::{self, WaitOptions},
    system,
};

use super::{PATH, RUNTIME_DIR, mount, mount_root, own_root, write};
use crate::guest_id::{GuestId, MAX_GUEST_ID};
use crate::protocol::{self, BOOT_TAG, CONFIG_FILE, EARLY_MODULES, GuestConfig, ROOT_TAG};

/// The type, mount point and options of each file system that has no backing device.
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
    // The dynamic loader's cache does not cover /usr/local.
    ("/usr/lib/libferrule.so.1", "../local/lib/libferrule.so.1"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

pub(super) fn run() -> Result<u8> {
    mount("devtmpfs", "devtmpfs", "/dev", c"")?;
    let config: GuestConfig = protocol::receive(File::open(CONFIG_FILE)?)?;
    let for_agent = File::open(CONFIG_FILE)?;

    load_early_modules()?;
    switch_root()?;
    for (kind, target, options) in VIRTUAL_FILE_SYSTEMS {
        mount(kind, kind, target, options)?;
    }
    for (link, target) in LINKS {
        symlink(target, link)?;
    }
    for dir in ["/root", "/home", "/mnt", "/run/lock", RUNTIME_DIR] {
        fs::create_dir_all(dir)?;
    }
    // The serial log gets every message, even if the task changes the console log level.
    write("/sys/module/printk/parameters/ignore_loglevel", "1")?;
    configure_hostnames(&config)?;
    if config.plan.options.reboots != 0 {
        mount("9p", BOOT_TAG, "/boot", c"ro,trans=virtio,msize=512000")?;
    }
    for (index, path) in config.plan.shares.iter().enumerate() {
        // The mount is uncached, so that the host and the other guests see each write at once.
        let (kind, options) = match config.plan.has_virtiofs {
            true => ("virtiofs", c""),
            false => ("9p", c"trans=virtio,msize=512000,cache=none"),
        };
        mount(kind, &protocol::share_tag(index), path, options)?;
    }
    if config.plan.options.system.is_own() {
        own_root::mount(&config.plan.shares)?;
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

/// Switches to the lab's root file system.
fn switch_root() -> Result<()> {
    mount_root(ROOT_TAG, "/lab")?;
    env::set_current_dir("/lab/root")?;
    mount::mount_move(".", "/")?;
    Ok(chroot(".")?)
}

fn configure_hostnames(config: &GuestConfig) -> Result<()> {
    let name = config.guest.to_string();
    system::sethostname(name.as_bytes())?;
    let mut hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
    let options = &config.plan.options;
    // A tunnel may lead to any other guest.
    let guests = match options.vxlan {
        Some(_) => Vec::from_iter((1..=MAX_GUEST_ID).map(GuestId)),
        None => Vec::from_iter(options.guests()),
    };
    for port in guests.into_iter().flat_map(|guest| options.ports_of(guest)) {
        hosts += &format!("{} {}\n", port.address(), port.host_name());
        hosts += &format!("{} {}-ipv6\n", port.ipv6_address(), port.host_name());
    }
    write("/etc/hostname", &(name + "\n"))?;
    write("/etc/hosts", &hosts)?;
    write("/etc/resolv.conf", "")
}
