// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QEMU's and the guest kernel's command lines.

use std::{
    fs::{self, File},
    process::{Command, Stdio},
};

use super::{paths, scratch};
use crate::{
    options::{KernelKind, Options},
    protocol::{self, CONTROL_PORT, GuestId, Plan, ROOT_TAG, Task},
};

/// Work that Debian's kernel does at boot, that is slow under emulation and that no guest needs.
const SKIPPED_INITCALLS: &[&str] = &[
    "btf_module_init",
    "init_kprobe_trace",
    "tracer_init_tracefs",
    "trace_eval_init",
    "ftrace_check_for_weak_functions",
    "load_system_certificate_list",
    "slab_sysfs_init",
];

/// The command that runs `guest`.
pub(super) fn command(plan: &Plan, guest: GuestId) -> Command {
    let options = &plan.options;
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"])
        .stdin(Stdio::null());
    let mut add = |name: &str, value: &str| {
        qemu.args([name, value]);
    };

    add("-name", &guest.to_string());
    add("-display", "none");
    add(
        "-machine",
        "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
    );
    // The adapter maps the guest's memory.
    add(
        "-object",
        &format!(
            "memory-backend-memfd,id=ram,size={}M,share=on",
            options.memory
        ),
    );
    if has_kvm() {
        add("-accel", "kvm");
        add("-cpu", "host");
    } else {
        add("-accel", "tcg,thread=multi");
        // x86-64-v2, as wider vectors only cost time when emulated. RDRAND seeds the kernel at once.
        add("-cpu", "Nehalem,+rdrand");
    }
    // With one possible CPU, TCG drops the barriers and atomics that the adapter depends on.
    add(
        "-smp",
        &format!("{},maxcpus={}", options.cpus, options.cpus.max(2)),
    );
    if let Some(seed) = options.seed {
        add("-seed", &seed.wrapping_add(guest.0.into()).to_string());
    }
    if options.iommu {
        add("-device", "intel-iommu,caching-mode=on,intremap=off");
    }

    let compressed = options.plain_boot && options.kernel == KernelKind::Stock;
    let image = if compressed { "vmlinuz" } else { "vmlinux" };
    add("-kernel", &format!("{}/{image}", paths::KERNEL));
    add("-initrd", &scratch(guest, "initramfs"));
    add("-append", &kernel_arguments(options));
    add("-serial", &format!("file:{}/{guest}.log", paths::LOGS));

    let export = "local,security_model=none,multidevs=remap";
    add(
        "-virtfs",
        &format!(
            "{export},mount_tag={ROOT_TAG},path={},readonly=on",
            paths::GUEST_ROOT
        ),
    );
    for tag in (0..plan.shares.len()).map(protocol::share_tag) {
        add(
            "-virtfs",
            &format!("{export},mount_tag={tag},path={}/{tag}", paths::SHARES),
        );
    }

    add("-device", "virtio-serial-pci,max_ports=2");
    add(
        "-chardev",
        &format!("socket,id=control,path={}", scratch(guest, "control")),
    );
    add(
        "-device",
        &format!("virtserialport,chardev=control,name={CONTROL_PORT}"),
    );

    if options.has_adapter() {
        let socket = scratch(guest, "net");
        add(
            "-netdev",
            &format!("stream,id=net,server=off,addr.type=unix,addr.path={socket}"),
        );
    } else {
        add("-netdev", "hubport,id=net,hubid=0");
    }
    add(
        "-device",
        &format!("virtio-net-pci,netdev=net,mac={},romfile=", guest.mac()),
    );
    if options.drivers()[guest.index()].is_pci() {
        // A reply that outlasts the timeout breaks the connection for good.
        let socket = format!(r#"{{"type":"unix","path":"{}"}}"#, scratch(guest, "pci"));
        add(
            "-device",
            &format!(r#"{{"driver":"vfio-user-pci","x-msg-timeout":60000,"socket":{socket}}}"#),
        );
    }

    if matches!(plan.task, Task::Shell { .. }) && guest == GuestId(1) {
        add("-chardev", "stdio,id=terminal,signal=off");
        add("-device", "virtconsole,chardev=terminal");
        qemu.stdin(Stdio::inherit());
    } else {
        qemu.stdout(Stdio::null());
    }
    qemu
}

fn kernel_arguments(options: &Options) -> String {
    let mut line = String::from("console=ttyS0 loglevel=5 printk.devkmsg=on log_buf_len=1M");
    line += " oops=panic panic=-1";
    // On a busy host the kernel's checks of its timers fail for no fault of theirs.
    line += " no_timer_check tsc=reliable";
    if options.iommu {
        // Strict, so that the adapter loses a page as soon as the driver unmaps it.
        line += " intel_iommu=on iommu.strict=1";
    }
    match options.kernel {
        KernelKind::Debug => line += " kmemleak.verbose=1",
        KernelKind::Stock if options.plain_boot => {}
        KernelKind::Stock => {
            line += " rodata=off cryptomgr.notests mitigations=off initcall_blacklist=";
            line += &SKIPPED_INITCALLS.join(",");
        }
    }
    line + " -- init"
}

/// Some virtual machines have a /dev/kvm that hangs its guests, so the CPU must agree.
fn has_kvm() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace()
        .any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}
