// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent, which runs the task in a guest when the supervisor requests it.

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
    guest_id::GuestId,
    options::{Driver, KernelKind, Provider},
    protocol::{self, CONTROL_PORT, END_OF_LOG, GuestConfig, Report, Request, Task},
};

/// The provider's path, to which libibverbs appends `-rdmav`, its private ABI number and `.so`.
const PROVIDER: &str = "/usr/local/lib/libferrule";

/// kmemleak ignores objects that are younger than 5 s.
const LEAK_AGE: Duration = Duration::from_millis(5100);

/// The virtio-serial port that leads to the supervisor.
struct Control {
    port: File,
    /// Prevents the messages of different threads from being interleaved.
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

    fn receive(&self) -> io::Result<Request> {
        protocol::receive(&self.port)
    }
}

pub(super) fn run() -> Result<u8> {
    let config: GuestConfig = protocol::receive(io::stdin())?;
    let options = &config.plan.options;
    let driver = options.drivers()[config.guest.index()];
    let control = Arc::new(Control::open()?);
    let mode = driver.only_mode().unwrap_or(options.mode());
    let port = rdma::bring_up(config.guest, driver, mode, options.mtu)?;
    if driver.is_pci() && options.provider == Provider::Ferrule {
        // With its entry replaced, the stock provider is loaded only if `RDMAV_DRIVERS` names it.
        write(
            "/etc/libibverbs.d/erdma.driver",
            &format!("driver {PROVIDER}\n"),
        )?;
    }
    control.send(&Report::Ready)?;
    let Request::Start { reboots } = control.receive()? else {
        bail!("the supervisor's first request is not Start");
    };

    let mut forwarders = Vec::new();
    let status = match &config.plan.task {
        Task::Run(words) => {
            let mut command = task_command(&config, driver, &port, &[]);
            command.args(words).stdin(Stdio::null());
            command.env("FERRULE_BOOT", (u16::from(reboots) + 1).to_string());
            let mut child = command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
            forwarders.extend(stdout.map(|pipe| forward(pipe, Report::Stdout, &control)));
            forwarders.extend(stderr.map(|pipe| forward(pipe, Report::Stderr, &control)));
            child.wait()?
        }
        Task::Shell {
            rows,
            columns,
            term,
        } if config.guest == GuestId(1) => {
            let command = task_command(&config, driver, &port, &["--ctty"]);
            shell(command, *rows, *columns, term)?
        }
        Task::Shell { .. } => ExitStatus::default(),
    };
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    control.send(&Report::Exited(
        status.and_then(|n| n.try_into().ok()).unwrap_or(u8::MAX),
    ))?;

    // Processes that the task left running may serve other guests until `Finish` arrives.
    control.receive()?;
    // This is kill(-1), which signals every process but init and the caller. It fails if there is
    // none.
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
    for forwarder in forwarders {
        let _ = forwarder.join();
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

/// Returns a setsid(1) command with the task's environment, to which the caller appends the
/// program.
///
/// setsid gives the task its own process group, and reports a program that cannot be run with the
/// usual message and exit status.
fn task_command(
    config: &GuestConfig,
    driver: Driver,
    port: &rdma::Port,
    flags: &[&str],
) -> Command {
    let options = &config.plan.options;
    let faults = options.link.faults();
    let faults = Vec::from_iter(faults.map(|(name, percent)| format!("{name}={percent}")));
    let variations = Vec::from_iter(options.variations.iter().map(ToString::to_string));
    let mut command = Command::new("setsid");
    command
        .args(flags)
        .arg("--")
        .current_dir(&config.plan.working_directory);
    command.envs([("HOME", "/root"), ("USER", "root"), ("LANG", "C.UTF-8")]);
    command.envs([
        ("FERRULE_GUEST", config.guest.0.to_string()),
        ("FERRULE_GUESTS", options.drivers().len().to_string()),
        ("FERRULE_MODE", port.mode.to_string()),
        ("FERRULE_DRIVER", driver.to_string()),
        ("FERRULE_PROVIDER", options.provider.to_string()),
        ("FERRULE_PROFILE", options.profile().to_string()),
        ("FERRULE_VARIATIONS", variations.join(",")),
        ("FERRULE_LINK", options.link.kind().to_string()),
        ("FERRULE_FAULTS", faults.join(",")),
        ("FERRULE_SABOTAGE", u8::from(options.sabotage).to_string()),
        ("FERRULE_REBOOTS", options.reboots.to_string()),
        ("FERRULE_KERNEL", options.kernel.to_string()),
        ("FERRULE_ARCH", options.arch(config.guest).to_string()),
        ("FERRULE_NETDEV", rdma::NETDEV.into()),
        ("FERRULE_DEV", port.device.clone()),
        ("FERRULE_GID", port.gid.to_string()),
    ]);
    command.envs(port.gid6.map(|gid| ("FERRULE_GID6", gid.to_string())));
    if driver.is_pci() && options.provider == Provider::Ferrule {
        // The variable also works for a libibverbs with its own configuration, such as conda's.
        command.env("RDMAV_DRIVERS", PROVIDER);
    }
    command
}

fn shell(mut command: Command, rows: u16, columns: u16, term: &OsStr) -> Result<ExitStatus> {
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
    command.arg("bash").env("TERM", term);
    command
        .stdin(terminal.try_clone()?)
        .stdout(terminal.try_clone()?)
        .stderr(terminal);
    Ok(command.status()?)
}

/// Starts a thread that sends the data from `pipe` to the supervisor until all writers have closed
/// it.
fn forward(
    mut pipe: impl Read + AsFd + Send + 'static,
    report: fn(Vec<u8>) -> Report,
    control: &Arc<Control>,
) -> JoinHandle<io::Result<()>> {
    let control = Arc::clone(control);
    thread::spawn(move || {
        // This lets processes of other users open /dev/stdout and /dev/stderr.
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

/// Makes kmemleak log every leak. kmemleak reports an object once two scans have found it
/// unchanged.
fn scan_for_leaks() -> Result<()> {
    let scan = || write("/sys/kernel/debug/kmemleak", "scan");
    let start = std::time::Instant::now();
    scan()?;
    thread::sleep(LEAK_AGE.saturating_sub(start.elapsed()));
    scan()
}
