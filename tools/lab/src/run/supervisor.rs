// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Takes the guests through a run, from inside its sandbox, and judges it.

use std::{
    fs::{self, File},
    io::{self, BufReader, Stderr, Stdout},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    process::Child,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    adapter::{self, Adapter},
    initramfs, logs,
    output::Output,
    paths, qemu, scratch,
};
use crate::{
    LAB_FAILED,
    build::tail,
    options::KernelKind,
    protocol::{self, END_OF_LOG, GuestId, Order, Plan, Report, Setup, Task},
};

/// The exit status when the time runs out, as timeout(1) has it.
const TIMED_OUT: u8 = 124;
/// How long guests may take to boot, or to make their last checks, when there is no `--timeout`.
const PATIENCE: Duration = Duration::from_secs(600);
/// How long the others may go on once COMMAND has failed in one guest, when there is no `--timeout`.
/// They may be waiting for it.
const GRACE: Duration = Duration::from_secs(30);
/// How often processes and logs are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long a guest must have said nothing before it can count as dead.
const SILENCE: Duration = Duration::from_secs(1);

/// How far a guest has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Booting,
    Ready,
    Exited,
    Finished,
    /// Its kernel log is complete.
    Logged,
}

enum Event {
    Connected(UnixStream),
    Report(Report),
}

struct Failure {
    status: u8,
    message: String,
}

struct Guest {
    id: GuestId,
    qemu: Child,
    control: Option<UnixStream>,
    stage: Stage,
    reboots: u8,
    /// When its last event was handled.
    heard_at: Instant,
    stdout: Output<Stdout>,
    stderr: Output<Stderr>,
}

struct Supervisor {
    plan: Plan,
    adapters: Vec<Adapter>,
    guests: Vec<Guest>,
    events: Receiver<(GuestId, Event)>,
    start: Instant,
    /// When COMMAND first failed.
    failed_at: Option<Instant>,
    failures: Vec<Failure>,
}

/// Carries out the plan, and returns the lab's exit status.
pub(crate) fn supervise() -> Result<u8> {
    let plan: Plan = protocol::receive(File::open(Path::new(paths::STAGE).join("plan"))?)?;
    let adapters = adapter::start(&plan.options)?;
    let (sender, events) = mpsc::sync_channel(64);
    let guests = plan.options.guests();
    let guests = guests.map(|id| Guest::boot(&plan, id, sender.clone()));
    let mut supervisor = Supervisor {
        guests: guests.collect::<Result<_>>()?,
        plan,
        adapters,
        events,
        start: Instant::now(),
        failed_at: None,
        failures: Vec::new(),
    };
    if let Err(failure) = supervisor.run() {
        supervisor.failures.push(failure);
    }
    if supervisor.plan.options.wire.pcap.is_some() {
        supervisor.adapters[0].stop();
    }
    Ok(supervisor.judge())
}

impl Guest {
    fn boot(plan: &Plan, id: GuestId, events: SyncSender<(GuestId, Event)>) -> Result<Self> {
        let setup = Setup {
            guest: id,
            plan: plan.clone(),
        };
        let boot = scratch(id, "boot");
        fs::create_dir(&boot)?;
        initramfs::write(&setup, &format!("{boot}/initramfs"))?;
        // For kexec, which only the stock kernel has.
        if plan.options.reboots != 0 && plan.options.kernel == KernelKind::Stock {
            let image = format!("{}/vmlinuz", paths::KERNEL);
            fs::copy(image, format!("{boot}/vmlinuz"))?;
        }

        let listener = UnixListener::bind(scratch(id, "control"))?;
        // It ends when QEMU does, which the supervisor sees for itself.
        thread::spawn(move || -> Option<()> {
            let (stream, _) = listener.accept().ok()?;
            events
                .send((id, Event::Connected(stream.try_clone().ok()?)))
                .ok()?;
            let mut stream = BufReader::new(stream);
            loop {
                events
                    .send((id, Event::Report(protocol::receive(&mut stream).ok()?)))
                    .ok()?;
            }
        });

        let log = File::create(Path::new(paths::LOGS).join(format!("{id}-qemu.log")))?;
        let prefix = (plan.options.drivers().len() > 1).then(|| format!("{id}: "));
        Ok(Self {
            id,
            qemu: qemu::command(plan, id)
                .stderr(log)
                .spawn()
                .context("cannot start QEMU")?,
            control: None,
            stage: Stage::Booting,
            reboots: 0,
            heard_at: Instant::now(),
            stdout: Output::new(io::stdout(), prefix.clone()),
            stderr: Output::new(io::stderr(), prefix),
        })
    }

    fn order(&self, order: &Order) {
        if let Some(control) = &self.control {
            // This fails only if QEMU is gone, which the next wait reports.
            let _ = protocol::send(control, order);
        }
    }

    fn log(&self) -> String {
        format!("{}.log", self.id)
    }
}

impl Supervisor {
    fn run(&mut self) -> Result<(), Failure> {
        self.wait_for(Stage::Ready)?;
        self.order(&Order::Start { reboots: 0 });
        self.wait_for(Stage::Exited)?;
        self.order(&Order::Finish);
        self.wait_for(Stage::Logged)
    }

    fn order(&self, order: &Order) {
        self.guests.iter().for_each(|guest| guest.order(order));
    }

    fn wait_for(&mut self, stage: Stage) -> Result<(), Failure> {
        let began = Instant::now();
        let mut checked_at = began;
        while self.guests.iter().any(|guest| guest.stage < stage) {
            if let Ok((id, event)) = self.events.recv_timeout(TICK) {
                self.handle(id, event)?;
                self.guests[id.index()].heard_at = Instant::now();
            }
            if checked_at.elapsed() >= TICK {
                self.check_guests()?;
                checked_at = Instant::now();
            }
            self.check_adapters()?;
            self.check_time(stage, began)?;
        }
        Ok(())
    }

    fn handle(&mut self, id: GuestId, event: Event) -> Result<(), Failure> {
        let guest = &mut self.guests[id.index()];
        let mut written = Ok(());
        match event {
            Event::Connected(stream) => guest.control = Some(stream),
            Event::Report(Report::Ready) if guest.stage == Stage::Booting => {
                guest.stage = Stage::Ready;
            }
            Event::Report(Report::Ready) => {
                if guest.stage != Stage::Ready || guest.reboots == self.plan.options.reboots {
                    let log = guest.log();
                    return Err(self.failure(LAB_FAILED, &format!("{id} rebooted"), &log));
                }
                guest.reboots += 1;
                let reboots = guest.reboots;
                guest.order(&Order::Start { reboots });
            }
            Event::Report(Report::Stdout(bytes)) => written = guest.stdout.write(&bytes),
            Event::Report(Report::Stderr(bytes)) => written = guest.stderr.write(&bytes),
            Event::Report(Report::Finished) => guest.stage = Stage::Finished,
            Event::Report(Report::Exited(status)) => {
                guest.stage = Stage::Exited;
                if status != 0 {
                    let what = match self.plan.task {
                        Task::Run(_) => "the command",
                        Task::Shell { .. } => "the shell",
                    };
                    let log = guest.log();
                    let cause = format!("{id}: {what} ended with status {status}");
                    self.failures.push(self.failure(status, &cause, &log));
                    self.failed_at.get_or_insert_with(Instant::now);
                }
            }
        }
        written.map_err(|error| Failure {
            status: LAB_FAILED,
            message: format!("cannot pass on the output: {error}"),
        })
    }

    fn check_guests(&mut self) -> Result<(), Failure> {
        for guest in &mut self.guests {
            if guest.stage == Stage::Finished && read_log(&guest.log()).contains(END_OF_LOG) {
                guest.stage = Stage::Logged;
            }
            // So that a guest's last words are passed on before its death is.
            if guest.heard_at.elapsed() < SILENCE {
                continue;
            }
            // A panic does not end a QEMU that may reboot.
            if self.plan.options.reboots != 0 && read_log(&guest.log()).contains("Kernel panic") {
                let (id, log) = (guest.id, guest.log());
                return Err(self.failure(LAB_FAILED, &format!("{id} died"), &log));
            }
            if let Ok(Some(status)) = guest.qemu.try_wait() {
                let (id, log) = (guest.id, guest.log());
                if status.success() {
                    return Err(self.failure(LAB_FAILED, &format!("{id} died"), &log));
                }
                let log = format!("{id}-qemu.log");
                let last = tail(&Path::new(paths::LOGS).join(&log), 1);
                let cause = format!("{id} died, as QEMU ended with {status}: {last}");
                return Err(self.failure(LAB_FAILED, &cause, &log));
            }
        }
        Ok(())
    }

    fn check_adapters(&mut self) -> Result<(), Failure> {
        for adapter in &mut self.adapters {
            if let Ok(Some(status)) = adapter.process.try_wait() {
                let (cause, log) = (
                    format!("the adapter ended with {status}"),
                    adapter.log.clone(),
                );
                return Err(self.failure(LAB_FAILED, &cause, &log));
            }
        }
        Ok(())
    }

    fn check_time(&self, awaited: Stage, since: Instant) -> Result<(), Failure> {
        let (since, limit) = match (self.plan.options.timeout, awaited, self.failed_at) {
            (Some(seconds), ..) => (self.start, Duration::from_secs(seconds.into())),
            (None, Stage::Exited, Some(failed_at)) => (failed_at, GRACE),
            (None, Stage::Exited, None) => return Ok(()),
            (None, ..) => (since, PATIENCE),
        };
        let late = self.guests.iter().find(|guest| guest.stage < awaited);
        let Some(guest) = late.filter(|_| since.elapsed() > limit) else {
            return Ok(());
        };
        let doing = match awaited {
            Stage::Ready => "booting",
            Stage::Exited => "running the command",
            _ => "finishing",
        };
        let cause = format!(
            "timed out after {} s: {} was still {doing}",
            limit.as_secs(),
            guest.id
        );
        Err(self.failure(TIMED_OUT, &cause, &guest.log()))
    }

    fn failure(&self, status: u8, cause: &str, log: &str) -> Failure {
        let message = format!("{cause} (log: {})", self.plan.logs.join(log).display());
        Failure { status, message }
    }

    /// Reports every failure and returns the status of the first. Those in the logs come first, as
    /// the likely cause of the rest.
    fn judge(mut self) -> u8 {
        for guest in &mut self.guests {
            let _ = (guest.stdout.end_line(), guest.stderr.end_line());
        }
        let mut failures = Vec::new();
        for Adapter { log, .. } in &self.adapters {
            if let Some(line) = logs::adapter_fault(&read_log(log)) {
                failures.push(self.failure(LAB_FAILED, &format!("adapter: {line}"), log));
            }
        }
        for guest in &self.guests {
            if let Some(line) = logs::kernel_fault(&read_log(&guest.log())) {
                let cause = format!("{}: {line}", guest.id);
                failures.push(self.failure(LAB_FAILED, &cause, &guest.log()));
            }
        }
        failures.append(&mut self.failures);
        for failure in &failures {
            eprintln!("ferrule-lab: {}", failure.message);
        }
        failures.first().map_or(0, |failure| failure.status)
    }
}

fn read_log(name: &str) -> String {
    let bytes = fs::read(Path::new(paths::LOGS).join(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
