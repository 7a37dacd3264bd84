// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The supervisor, which runs in the sandbox and takes the guests through the phases of a run.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::net::UnixStream,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use ferrule_control::Orders;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    stdio::dup2_stderr,
};

use super::{
    adapter::{self, Adapter},
    barrier::Barriers,
    clock::{Clock, is_stopped},
    fabric::Fabric,
    failure::Failure,
    guest::{Guest, Phase},
    junit, logs, paths,
    services::{Event, GuestEvent, Services},
    task, verdict,
};
use crate::{
    LAB_FAILED,
    build::tail,
    guest_id::GuestId,
    protocol::{
        self, END_OF_LOG, Plan, Task,
        mux::{Mux, Notice, Service},
    },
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
/// The interval while the supervisor waits only for the ends of the logs.
const LAST_TICK: Duration = Duration::from_millis(10);
/// How many of the adapter's latest errors are shown when COMMAND has failed.
const EXPLANATIONS: usize = 4;
/// How long a kernel that has panicked is given to log its backtrace.
const BACKTRACE_TIME: Duration = Duration::from_secs(1);

struct Supervisor {
    plan: Plan,
    adapters: Vec<Adapter>,
    guests: Vec<Guest>,
    services: Services,
    events: Receiver<Event>,
    barriers: Barriers,
    /// The clients that have asked the lab to end, and wait for its verdict.
    enders: Vec<UnixStream>,
    /// Whether the commands have ended, after which a scenario gives no more orders.
    is_ending: Arc<AtomicBool>,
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
    // Each connection to a guest takes several descriptors.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    let adapters = adapter::start(&plan.options)?;
    let (sender, events) = mpsc::sync_channel(64);
    let mut services = Services {
        events: sender,
        fabric: Fabric::new(&plan.options),
        guest_control: plan.options.guest_control,
    };
    if let Some(scenario) = &plan.scenario {
        scenario
            .check(&mut services.fabric)
            .map_err(|error| anyhow!(error))?;
    }
    services.listen()?;
    let guests = plan.options.guests();
    let guests = guests.map(|id| Guest::boot(&plan, id, services.clone()));
    let mut supervisor = Supervisor {
        guests: guests.collect::<Result<_>>()?,
        plan,
        adapters,
        services,
        events,
        barriers: Barriers::default(),
        enders: Vec::new(),
        is_ending: Arc::default(),
        clock: Clock::start(),
        failed_at: None,
        panicked_at: None,
        failures: Vec::new(),
    };
    if let Err(failure) = supervisor.run() {
        supervisor.failures.push(failure);
    }
    let explanations = supervisor.explanations();
    supervisor.stop_guests();
    supervisor.stop_adapters();

    // Faults in the logs are listed first, since they are the likely cause of any other failure.
    let mut failures = verdict::faults_in_logs(&supervisor.adapters, &supervisor.guests);
    failures.append(&mut supervisor.failures);
    let (status, text) = verdict::summarise(&supervisor.plan, &failures, &explanations);
    if supervisor.plan.options.junit.is_some() {
        let report = junit::report(&supervisor.plan, &supervisor.guests, &failures);
        fs::write(paths::JUNIT, report).context("cannot write the JUnit report")?;
    }
    for client in &supervisor.enders {
        let _ = protocol::send(client, &(status, &text));
    }
    verdict::print(text, supervisor.output_timeout());
    Ok(status)
}

impl Supervisor {
    fn run(&mut self) -> Result<(), Failure> {
        self.wait_for(Phase::Ready)?;
        match (self.enders.is_empty(), &self.plan.task) {
            (true, _) => self.start()?,
            (false, Task::Stay) => return Ok(()),
            (false, _) => {
                let cause = "`down` ended the run before its command started".into();
                return Err(Failure::new(LAB_FAILED, cause, None));
            }
        }
        self.wait_for(Phase::Exited)?;
        self.is_ending.store(true, Ordering::SeqCst);
        let muxes = self.guests.iter().filter_map(|guest| guest.mux.as_ref());
        muxes.for_each(|mux| mux.notify(Notice::Finish));
        self.wait_for(Phase::Logged)
    }

    /// Starts the scenario and the tasks, now that every guest is ready. The scenario's actions for
    /// the time zero come before the tasks.
    fn start(&mut self) -> Result<(), Failure> {
        let failure = |cause: String| Failure::new(LAB_FAILED, cause, None);
        if let Some(mut scenario) = self.plan.scenario.take() {
            let mut services = self.services.clone();
            scenario
                .take_start()
                .play(&mut services.fabric)
                .map_err(failure)?;
            let is_ending = Arc::clone(&self.is_ending);
            thread::spawn(move || {
                let goes_on = || !is_ending.load(Ordering::SeqCst);
                let played = scenario.play(&mut |order| match goes_on() {
                    true => services.fabric.execute(order),
                    false => Ok(None),
                });
                if let Some(cause) = played.err().filter(|_| goes_on()) {
                    services.notify(Event::Failed(failure(cause)));
                }
            });
        }
        (0..self.guests.len()).try_for_each(|index| self.start_task(index))?;
        if let Task::Stay = self.plan.task {
            // `up` returns at this line, and takes the other ends of the pipes with it.
            (File::create(Path::new(paths::LOGS).join("lab.log")))
                .and_then(|log| Ok(dup2_stderr(log)?))
                .and_then(|()| writeln!(io::stdout(), "ready"))
                .map_err(|error| failure(format!("cannot leave the lab up: {error}")))?;
        }
        Ok(())
    }

    fn start_task(&mut self, index: usize) -> Result<(), Failure> {
        let guest = &mut self.guests[index];
        let start = |mux| task::start(&self.plan, guest.id, guest.reboots, mux, &self.services);
        match guest.mux.as_ref().map_or(Ok(false), start) {
            Ok(true) => guest.open_tasks += 1,
            Ok(false) if matches!(self.plan.task, Task::Shell(_)) => guest.phase = Phase::Exited,
            Ok(false) => {}
            Err(error) => {
                let cause = format!("cannot start the command in {}: {error}", guest.id);
                return Err(Failure::new(LAB_FAILED, cause, None));
            }
        }
        Ok(())
    }

    /// Returns whether [`Self::wait_for`] must go on. `down` ends every wait but the last.
    fn is_waiting_for(&self, phase: Phase) -> bool {
        let stays = matches!(self.plan.task, Task::Stay) && phase == Phase::Exited;
        (self.enders.is_empty() || phase == Phase::Logged)
            && (stays || self.guests.iter().any(|guest| guest.phase < phase))
    }

    /// Handles events until every guest has reached `phase`.
    fn wait_for(&mut self, phase: Phase) -> Result<(), Failure> {
        let (began, mut next_tick) = (self.clock.now(), Instant::now());
        while self.is_waiting_for(phase) {
            match next_tick.checked_duration_since(Instant::now()) {
                Some(time) => {
                    let event = self.events.recv_timeout(time);
                    event.map_or(Ok(()), |event| self.handle(event))?;
                }
                None => {
                    next_tick = Instant::now()
                        + if phase == Phase::Logged {
                            LAST_TICK
                        } else {
                            TICK
                        };
                    self.tick();
                    self.check_guests(phase)?;
                    self.check_adapters()?;
                    self.check_time(phase, began)?;
                }
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        let adapters = self.adapters.iter().map(|adapter| &adapter.process);
        let live = self
            .guests
            .iter()
            .filter(|guest| guest.phase != Phase::Dead);
        let mut processes = adapters.chain(live.map(|guest| &guest.qemu));
        self.clock.tick(processes.any(is_stopped));
        // A guest may be waiting for any process of the run, so a pause applies to all guests.
        for guest in &mut self.guests {
            guest.follow_log(self.clock.explains_stalls());
        }
        self.settle_barriers();
    }

    fn settle_barriers(&mut self) {
        let guests = (self.guests.iter()).map(|guest| (guest.id, guest.phase >= Phase::Exited));
        self.barriers.settle(&Vec::from_iter(guests));
    }

    fn handle(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Guest(id, event) => return self.handle_guest(id, event),
            Event::Barrier(waiter) => {
                self.barriers.0.push(waiter);
                self.settle_barriers();
            }
            Event::Session(name, client) => {
                let mux = self.mux_of(&name);
                // A client that has gone needs no session.
                let _ = protocol::send(&client, &mux.as_ref().map(drop))
                    .and_then(|()| mux.map_or(Ok(()), |mux| mux.open(Service::Session, client)));
            }
            Event::Down(client) => self.enders.push(client),
            // A lab that stays up outlives its scenario, and `down` reports the failure.
            Event::Failed(failure) if matches!(self.plan.task, Task::Stay) => {
                self.failures.push(failure);
            }
            Event::Failed(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Returns the connection to the guest called `name`, if that can run a command.
    fn mux_of(&self, name: &str) -> Result<&Mux, String> {
        let options = &self.plan.options;
        let guest = &self.guests[options.index(options.guest_named(name)?)];
        match (guest.phase, &guest.mux) {
            (Phase::Booting, _) => Err(format!("{name} is still booting")),
            (Phase::Ready | Phase::Exited, Some(mux)) => Ok(mux),
            (Phase::Finished | Phase::Logged, _) => Err("the lab is ending".into()),
            _ => Err(format!(
                "{name} has died (log: {})",
                self.plan.logs.join(guest.log()).display()
            )),
        }
    }

    fn handle_guest(&mut self, id: GuestId, event: GuestEvent) -> Result<(), Failure> {
        let index = self.plan.options.index(id);
        let guest = &mut self.guests[index];
        match event {
            GuestEvent::Connected(mux) => guest.mux = Some(mux),
            GuestEvent::Disconnected => guest.mux = None,
            GuestEvent::Ready if guest.phase == Phase::Booting => guest.phase = Phase::Ready,
            GuestEvent::Ready => {
                if guest.phase != Phase::Ready || guest.reboots == self.plan.options.reboots {
                    return Err(Failure::of_lab(format!("{id} rebooted"), guest.log()));
                }
                guest.reboots += 1;
                self.start_task(index)?;
            }
            GuestEvent::Finished => guest.phase = guest.phase.max(Phase::Finished),
            GuestEvent::Exited(status) => {
                guest.phase = guest.phase.max(Phase::Exited);
                if status != 0 {
                    let what = match self.plan.task {
                        Task::Shell(_) => "the shell",
                        Task::Run(_) | Task::Stay => "the command",
                    };
                    let cause = format!("{id}: {what} ended with status {status}");
                    (self.failures).push(Failure::of_command(status, cause, guest.log()));
                    self.failed_at.get_or_insert(self.clock.now());
                }
            }
            GuestEvent::OutputEnded(outcome) => {
                (guest.open_tasks, guest.outcome) = (guest.open_tasks - 1, outcome);
            }
        }
        Ok(())
    }

    /// Looks for complete logs and for guests that have died. A lab that stays up goes on without
    /// such a guest, once it has booted.
    fn check_guests(&mut self, awaited: Phase) -> Result<(), Failure> {
        let now = self.clock.now();
        for guest in self.guests.iter_mut().filter(|it| it.phase != Phase::Dead) {
            let (id, log) = (guest.id, guest.log());
            let has_ended = guest.phase == Phase::Finished && guest.open_tasks == 0;
            if has_ended && logs::read(&log).contains(END_OF_LOG) {
                guest.phase = Phase::Logged;
            }
            // With `--reboots`, a kernel panic does not make QEMU exit.
            let has_panicked = self.plan.options.reboots != 0
                && logs::read(&log).contains("Kernel panic")
                && now >= *self.panicked_at.get_or_insert(now) + BACKTRACE_TIME;
            let death = match guest.qemu.try_wait() {
                Ok(Some(status)) if !status.success() => {
                    let log = format!("{id}-qemu.log");
                    let last = tail(&Path::new(paths::LOGS).join(&log), 1);
                    Failure::of_lab(
                        format!("{id} died, as QEMU ended with {status}: {last}"),
                        log,
                    )
                }
                Ok(Some(_)) => Failure::of_lab(format!("{id} died"), log),
                _ if has_panicked => Failure::of_lab(format!("{id} died"), log),
                _ => continue,
            };
            if !matches!(self.plan.task, Task::Stay) || awaited == Phase::Ready {
                return Err(death);
            }
            let _ = (guest.qemu.kill(), guest.qemu.wait());
            guest.phase = Phase::Dead;
            self.failures.push(death);
        }
        Ok(())
    }

    /// Returns the adapter's explanations of its latest errors, if COMMAND has failed.
    fn explanations(&self) -> Vec<String> {
        let (mut fabric, (sender, status)) = (self.services.fabric.clone(), mpsc::channel());
        if self.failed_at.is_none() {
            return Vec::new();
        }
        // The adapter may be stopped, and must not keep the run from ending.
        thread::spawn(move || sender.send(fabric.status().unwrap_or_default()).is_ok());
        let errors = status.recv_timeout(OUTPUT_GRACE).unwrap_or_default().errors;
        let latest = &errors[errors.len().saturating_sub(EXPLANATIONS)..];
        Vec::from_iter(
            latest
                .iter()
                .map(|it| format!("{}: {}", it.port, it.message)),
        )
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
        let late = late.or(self.guests.first().filter(|_| self.is_waiting_for(awaited)));
        let Some(guest) = late.filter(|_| self.clock.now() > since + limit) else {
            return Ok(());
        };
        let doing = match awaited {
            Phase::Ready => "booting",
            Phase::Exited if matches!(self.plan.task, Task::Stay) => "up",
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
        while let Some(guest) = self.guests.iter().find(|guest| guest.open_tasks != 0) {
            if self.clock.now() > deadline {
                let cause = format!("timed out: nobody read the output of {}", guest.id);
                self.failures.push(Failure::new(TIMED_OUT, cause, None));
                return;
            }
            if let Ok(event) = self.events.recv_timeout(TICK) {
                let failure = self.handle(event).err();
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
