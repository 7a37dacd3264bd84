// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a guest's task on the supervisor's orders.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::{
    fs::{Mode, fchmod},
    process::{self, Pid, Signal},
    termios,
};

use super::{attribute, log, rdma, wait_for, write};
use crate::{
    options::{Driver, KernelKind, Provider},
    protocol::{self, CONTROL_PORT, END_OF_LOG, GuestId, Order, Report, Setup, Task},
};

/// libibverbs adds the ABI version and `.so`.
const PROVIDER: &str = "/usr/local/lib/libferrule";

/// kmemleak ignores objects that are younger than 5 s.
const LEAK_AGE: Duration = Duration::from_millis(5100);

/// The port to the supervisor.
struct Control {
    port: File,
    /// Keeps the threads' messages whole.
    sending: Mutex<()>,
}

impl Control {
    fn open() -> Result<Self> {
        let port = wait_for("the control port", || {
            let mut ports = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten();
            let port = ports.find(|port| {
                attribute(port.path().join("name")).as_deref() == Some(CONTROL_PORT)
            })?;
            let node = Path::new("/dev").join(port.file_name());
            File::options().read(true).write(true).open(node).ok()
        })?;
        Ok(Self {
            port,
            sending: Mutex::new(()),
        })
    }

    fn send(&self, report: &Report) -> io::Result<()> {
        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        protocol::send(&self.port, report)
    }

    fn await_order(&self) -> io::Result<Order> {
        protocol::receive(&self.port)
    }
}

pub(super) fn run() -> Result<u8> {
    let setup: Setup = protocol::receive(io::stdin())?;
    let options = &setup.plan.options;
    let driver = options.drivers()[setup.guest.index()];
    let control = Arc::new(Control::open()?);
    let mode = driver.only_mode().unwrap_or(options.mode());
    let port = rdma::bring_up(setup.guest, driver, mode, options.mtu)?;
    if driver.is_pci() && options.provider == Provider::Ferrule {
        // The stock provider is then loaded only if `RDMAV_DRIVERS` names it.
        write(
            "/etc/libibverbs.d/erdma.driver",
            &format!("driver {PROVIDER}\n"),
        )?;
    }
    control.send(&Report::Ready)?;
    let Order::Start { reboots } = control.await_order()? else {
        bail!("the first order is not to start");
    };

    let mut copiers = Vec::new();
    let status = match &setup.plan.task {
        Task::Run(words) => {
            let mut command = session(&setup, driver, &port, &[]);
            command.args(words).stdin(Stdio::null());
            command.env("FERRULE_BOOT", (u16::from(reboots) + 1).to_string());
            let mut child = command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            copiers.extend(
                child
                    .stdout
                    .take()
                    .map(|pipe| copy(pipe, Report::Stdout, &control)),
            );
            copiers.extend(
                child
                    .stderr
                    .take()
                    .map(|pipe| copy(pipe, Report::Stderr, &control)),
            );
            child.wait()?
        }
        Task::Shell {
            rows,
            columns,
            term,
        } if setup.guest == GuestId(1) => shell(
            session(&setup, driver, &port, &["--ctty"]),
            *rows,
            *columns,
            term,
        )?,
        Task::Shell { .. } => ExitStatus::default(),
    };
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    control.send(&Report::Exited(
        status.and_then(|n| n.try_into().ok()).unwrap_or(u8::MAX),
    ))?;

    // What the task left running may serve another guest until then.
    control.await_order()?;
    // This is kill(-1): every process but init and this one. It fails if there is none.
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
    for copier in copiers {
        let _ = copier.join();
    }
    if options.kernel == KernelKind::Debug {
        scan_for_leaks()?;
    }
    log(END_OF_LOG)?;
    control.send(&Report::Finished)?;
    loop {
        thread::park();
    }
}

/// setsid(1) in the task's environment, ready for the program's name. It gives the task a process
/// group of its own, and the usual message and status if the program cannot be run.
fn session(setup: &Setup, driver: Driver, port: &rdma::Port, flags: &[&str]) -> Command {
    let options = &setup.plan.options;
    let faults = options.wire.faults();
    let faults = Vec::from_iter(faults.map(|(name, percent)| format!("{name}={percent}")));
    let variations = Vec::from_iter(options.variations.iter().map(ToString::to_string));
    let mut command = Command::new("setsid");
    command
        .args(flags)
        .arg("--")
        .current_dir(&setup.plan.working_directory);
    command.envs([("HOME", "/root"), ("USER", "root"), ("LANG", "C.UTF-8")]);
    command.envs([
        ("FERRULE_GUEST", setup.guest.0.to_string()),
        ("FERRULE_GUESTS", options.drivers().len().to_string()),
        ("FERRULE_MODE", port.mode.to_string()),
        ("FERRULE_DRIVER", driver.to_string()),
        ("FERRULE_PROVIDER", options.provider.to_string()),
        ("FERRULE_PROFILE", options.profile().to_string()),
        ("FERRULE_VARIATIONS", variations.join(",")),
        ("FERRULE_LINK", options.wire.link().to_string()),
        ("FERRULE_FAULTS", faults.join(",")),
        ("FERRULE_SABOTAGE", u8::from(options.sabotage).to_string()),
        ("FERRULE_REBOOTS", options.reboots.to_string()),
        ("FERRULE_KERNEL", options.kernel.to_string()),
        ("FERRULE_ARCH", options.arch(setup.guest).to_string()),
        ("FERRULE_NETDEV", rdma::NETDEV.into()),
        ("FERRULE_DEV", port.device.clone()),
        ("FERRULE_GID", port.gid.to_string()),
    ]);
    command.envs(port.gid6.map(|gid| ("FERRULE_GID6", gid.to_string())));
    if driver.is_pci() && options.provider == Provider::Ferrule {
        // This also reaches a libibverbs that has its own configuration, as conda's has.
        command.env("RDMAV_DRIVERS", PROVIDER);
    }
    command
}

fn shell(mut session: Command, rows: u16, columns: u16, term: &OsStr) -> Result<ExitStatus> {
    let open = || {
        File::options()
            .read(true)
            .write(true)
            .open("/dev/hvc0")
            .ok()
    };
    let terminal = wait_for("the terminal", open)?;
    let size = termios::Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    termios::tcsetwinsize(&terminal, size)?;
    session.arg("bash").env("TERM", term);
    session
        .stdin(terminal.try_clone()?)
        .stdout(terminal.try_clone()?)
        .stderr(terminal);
    Ok(session.status()?)
}

/// Sends what comes through `pipe` until its last writer is gone.
fn copy(
    mut pipe: impl Read + AsFd + Send + 'static,
    report: fn(Vec<u8>) -> Report,
    control: &Arc<Control>,
) -> JoinHandle<io::Result<()>> {
    let control = Arc::clone(control);
    thread::spawn(move || {
        // Lets other users open /dev/stdout.
        fchmod(&pipe, Mode::from(0o666))?;
        let mut buffer = [0; 16384];
        loop {
            match pipe.read(&mut buffer)? {
                0 => return Ok(()),
                length => control.send(&report(buffer[..length].to_vec()))?,
            }
        }
    })
}

/// Has kmemleak log every leak. It reports an object once two scans have found it unchanged.
fn scan_for_leaks() -> Result<()> {
    let scan = || write("/sys/kernel/debug/kmemleak", "scan");
    let start = std::time::Instant::now();
    scan()?;
    thread::sleep(LEAK_AGE.saturating_sub(start.elapsed()));
    scan()
}
