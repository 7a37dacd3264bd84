// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The supervisor, which runs in the sandbox and takes the guests through the phases of a run.

use std::{
    fs::File,
    path::Path,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    adapter::{self, Adapter},
    clock::{Clock, is_stopped},
    guest::{Event, Guest, Phase},
    logs, paths,
    verdict::{self, Failure},
};
use crate::{
    LAB_FAILED,
    build::tail,
    guest_id::GuestId,
    protocol::{self, END_OF_LOG, Plan, Request, Task},
};

/// The exit status for a timeout, which is the same as that of timeout(1).
const TIMED_OUT: u8 = 124;
/// How long guests may take to boot, or to make their final checks, when there is no `--timeout`.
const PHASE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the other guests may continue after COMMAND has failed in one, when there is no
/// `--timeout`. They may be waiting for the guest that failed.
const FAILURE_GRACE: Duration = Duration::from_secs(30);
/// How long the remaining output, and then the list of failures, may wait for a reader after
/// `--timeout` has expired.
const OUTPUT_GRACE: Duration = Duration::from_secs(5);
/// The interval at which the supervisor polls processes and logs.
const TICK: Duration = Duration::from_millis(50);
/// How long a kernel that has panicked is given to log its backtrace.
const BACKTRACE_TIME: Duration = Duration::from_secs(1);

struct Supervisor {
    plan: Plan,
    adapters: Vec<Adapter>,
    guests: Vec<Guest>,
    events: Receiver<(GuestId, Event)>,
    clock: Clock,
    /// When COMMAND first failed.
    failed_at: Option<Duration>,
    /// When a kernel panic was first seen.
    panicked_at: Option<Duration>,
    failures: Vec<Failure>,
}

/// Runs the plan in the staging directory, and returns the lab's exit status.
pub(crate) fn supervise() -> Result<u8> {
    let plan: Plan = protocol::receive(File::open(Path::new(paths::STAGING).join("plan"))?)?;
    let adapters = adapter::start(&plan.options)?;
    let (sender, events) = mpsc::sync_channel(64);
    let guests = plan.options.guests();
    let guests = guests.map(|id| Guest::boot(&plan, id, sender.clone()));
    let mut supervisor = Supervisor {
        guests: guests.collect::<Result<_>>()?,
        plan,
        adapters,
        events,
        clock: Clock::start(),
        failed_at: None,
        panicked_at: None,
        failures: Vec::new(),
    };
    if let Err(failure) = supervisor.run() {
        supervisor.failures.push(failure);
    }
    supervisor.stop_guests();
    supervisor.stop_adapters();

    // Faults in the logs are listed first, since they are the likely cause of any other failure.
    let mut failures = verdict::faults_in_logs(&supervisor.adapters, &supervisor.guests);
    failures.append(&mut supervisor.failures);
    let timeout = supervisor.output_timeout();
    Ok(verdict::report(&supervisor.plan, &failures, timeout))
}

impl Supervisor {
    fn run(&mut self) -> Result<(), Failure> {
        self.wait_for(Phase::Ready)?;
        self.broadcast(&Request::Start { reboots: 0 });
        self.wait_for(Phase::Exited)?;
        self.broadcast(&Request::Finish);
        self.wait_for(Phase::Logged)
    }

    fn broadcast(&self, request: &Request) {
        self.guests.iter().for_each(|guest| guest.send(request));
    }

    /// Handles events until every guest has reached `phase`.
    fn wait_for(&mut self, phase: Phase) -> Result<(), Failure> {
        let began = self.clock.now();
        while self.guests.iter().any(|guest| guest.phase < phase) {
            let tick_end = Instant::now() + TICK;
            let time_left = || tick_end.checked_duration_since(Instant::now());
            while let Some(Ok((id, event))) = time_left().map(|t| self.events.recv_timeout(t)) {
                self.handle(id, event)?;
            }
            self.tick();
            self.check_guests()?;
            self.check_adapters()?;
            self.check_time(phase, began)?;
        }
        Ok(())
    }

    fn tick(&mut self) {
        let adapters = self.adapters.iter().map(|adapter| &adapter.process);
        let mut processes = adapters.chain(self.guests.iter().map(|guest| &guest.qemu));
        self.clock.tick(processes.any(is_stopped));
        // A guest may be waiting for any process of the run, so a pause applies to all guests.
        for guest in &mut self.guests {
            guest.follow_log(self.clock.explains_stalls());
        }
    }

    fn handle(&mut self, id: GuestId, event: Event) -> Result<(), Failure> {
        let guest = &mut self.guests[id.index()];
        match event {
            Event::Connected(stream) => guest.control = Some(stream),
            Event::Disconnected => guest.control = None,
            Event::Ready if guest.phase == Phase::Booting => guest.phase = Phase::Ready,
            Event::Ready => {
                if guest.phase != Phase::Ready || guest.reboots == self.plan.options.reboots {
                    return Err(Failure::of_lab(format!("{id} rebooted"), guest.log()));
                }
                guest.reboots += 1;
                let reboots = guest.reboots;
                guest.send(&Request::Start { reboots });
            }
            Event::Finished => guest.phase = Phase::Finished,
            Event::Exited(status) => {
                guest.phase = Phase::Exited;
                if status != 0 {
                    let what = match self.plan.task {
                        Task::Run(_) => "the command",
                        Task::Shell { .. } => "the shell",
                    };
                    let cause = format!("{id}: {what} ended with status {status}");
                    (self.failures).push(Failure::new(status, cause, Some(guest.log())));
                    self.failed_at.get_or_insert(self.clock.now());
                }
            }
            Event::OutputFailed(error) => {
                let cause = format!("cannot forward the output of {id}: {error}");
                return Err(Failure::new(LAB_FAILED, cause, None));
            }
        }
        Ok(())
    }

    fn check_guests(&mut self) -> Result<(), Failure> {
        let now = self.clock.now();
        for guest in &mut self.guests {
            let (id, log) = (guest.id, guest.log());
            if guest.phase == Phase::Finished && logs::read(&log).contains(END_OF_LOG) {
                guest.phase = Phase::Logged;
            }
            // With `--reboots`, a kernel panic does not make QEMU exit.
            if self.plan.options.reboots != 0
                && logs::read(&log).contains("Kernel panic")
                && now >= *self.panicked_at.get_or_insert(now) + BACKTRACE_TIME
            {
                return Err(Failure::of_lab(format!("{id} died"), log));
            }
            if let Ok(Some(status)) = guest.qemu.try_wait() {
                if status.success() {
                    return Err(Failure::of_lab(format!("{id} died"), log));
                }
                let log = format!("{id}-qemu.log");
                let last = tail(&Path::new(paths::LOGS).join(&log), 1);
                let cause = format!("{id} died, as QEMU ended with {status}: {last}");
                return Err(Failure::of_lab(cause, log));
            }
        }
        Ok(())
    }

    fn check_adapters(&mut self) -> Result<(), Failure> {
        for adapter in &mut self.adapters {
            if let Ok(Some(status)) = adapter.process.try_wait() {
                adapter.has_failed = true;
                let cause = format!("the adapter ended with {status}");
                return Err(Failure::of_lab(cause, adapter.log.clone()));
            }
        }
        Ok(())
    }

    /// Returns the value of `--timeout`.
    fn timeout(&self) -> Option<Duration> {
        (self.plan.options.timeout).map(|seconds| Duration::from_secs(seconds.into()))
    }

    fn check_time(&self, awaited: Phase, since: Duration) -> Result<(), Failure> {
        let (since, limit) = match (self.timeout(), awaited, self.failed_at) {
            (Some(timeout), ..) => (Duration::ZERO, timeout),
            (None, Phase::Exited, Some(failed_at)) => (failed_at, FAILURE_GRACE),
            (None, Phase::Exited, None) => return Ok(()),
            (None, ..) => (since, PHASE_TIMEOUT),
        };
        let late = self.guests.iter().find(|guest| guest.phase < awaited);
        let Some(guest) = late.filter(|_| self.clock.now() > since + limit) else {
            return Ok(());
        };
        let doing = match awaited {
            Phase::Ready => "booting",
            Phase::Exited => "running the command",
            _ => "finishing",
        };
        let cause = format!(
            "timed out after {} s: {} was still {doing}",
            limit.as_secs(),
            guest.id
        );
        Err(Failure::new(TIMED_OUT, cause, Some(guest.log())))
    }

    /// Returns how much longer output may wait for a reader.
    fn output_timeout(&self) -> Duration {
        self.timeout().map_or(Duration::MAX, |timeout| {
            timeout.saturating_sub(self.clock.now()) + OUTPUT_GRACE
        })
    }

    /// Kills every QEMU, and waits until the remaining output of its guest has been written.
    fn stop_guests(&mut self) {
        for guest in &mut self.guests {
            let _ = (guest.qemu.kill(), guest.qemu.wait());
            guest.follow_log(self.clock.explains_stalls());
        }
        let deadline = self.clock.now().saturating_add(self.output_timeout());
        while let Some(guest) = self.guests.iter().find(|guest| guest.control.is_some()) {
            if self.clock.now() > deadline {
                let cause = format!("timed out: nobody read the output of {}", guest.id);
                self.failures.push(Failure::new(TIMED_OUT, cause, None));
                return;
            }
            if let Ok((id, event)) = self.events.recv_timeout(TICK) {
                let failure = self.handle(id, event).err();
                self.failures.extend(failure);
            }
            self.clock.tick(false);
        }
    }

    fn stop_adapters(&mut self) {
        for adapter in self.adapters.iter_mut().filter(|one| !one.has_failed) {
            let cause = match adapter.stop() {
                Some(status) if status.success() => continue,
                Some(status) => {
                    let last = tail(&Path::new(paths::LOGS).join(&adapter.log), 1);
                    format!("the adapter ended with {status}: {last}")
                }
                None => format!(
                    "the adapter did not end within {} s of SIGTERM",
                    adapter::STOP_TIMEOUT.as_secs()
                ),
            };
            (self.failures).push(Failure::of_lab(cause, adapter.log.clone()));
        }
    }
}
