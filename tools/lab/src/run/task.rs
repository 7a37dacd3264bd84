// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the task of `run` or `shell` in one guest, and writes its output.

use std::{
    io::{self, IsTerminal},
    os::unix::net::UnixStream,
    thread,
    time::Instant,
};

use super::{
    failure::Failure,
    outcome::Outcome,
    output::Output,
    services::{Event, GuestEvent, Services},
};
use crate::{
    LAB_FAILED,
    guest_id::GuestId,
    protocol::{
        Plan, Task,
        mux::{Mux, Service},
        session::{FromGuest, Job, Session},
    },
};

/// Starts the plan's task in a guest that has rebooted `reboots` times. Returns false if the guest
/// has none.
pub(super) fn start(
    plan: &Plan,
    guest: GuestId,
    reboots: u8,
    mux: &Mux,
    services: &Services,
) -> io::Result<bool> {
    let (mut job, is_first) = (Job::default(), guest == plan.options.first_guest());
    job.is_awaited = true;
    let (has_input, prefix) = match &plan.task {
        Task::Run(words) => {
            job.words.clone_from(words);
            let boot = (u16::from(reboots) + 1).to_string();
            job.process.env.push(("FERRULE_BOOT".into(), boot));
            let prefix = (plan.options.drivers().len() > 1).then(|| format!("{guest}: "));
            (
                is_first && reboots == 0 && !io::stdin().is_terminal(),
                prefix,
            )
        }
        Task::Shell(terminal) if is_first => {
            job.terminal = Some(terminal.clone());
            (true, None)
        }
        Task::Shell(_) | Task::Stay => return Ok(false),
    };
    let (ours, theirs) = UnixStream::pair()?;
    mux.open(Service::Session, theirs)?;
    let services = services.clone();
    thread::Builder::new().spawn(move || {
        let (notify, mut outcome) = (
            |event| services.notify(Event::Guest(guest, event)),
            Outcome::default(),
        );
        let session = Session::start(ours, &job, has_input);
        if let Err(error) = session.and_then(|it| relay(it, prefix, &mut outcome, notify)) {
            let cause = format!("cannot forward the output of {guest}: {error}");
            services.notify(Event::Failed(Failure::new(LAB_FAILED, cause, None)));
        }
        notify(GuestEvent::OutputEnded(outcome));
    })?;
    Ok(true)
}

/// Writes a session's output until it ends.
///
/// Each task has its own thread. Output that nobody reads therefore blocks the task, but never the
/// supervisor, which enforces the timeouts.
fn relay(
    mut session: Session,
    prefix: Option<String>,
    outcome: &mut Outcome,
    notify: impl Fn(GuestEvent),
) -> io::Result<()> {
    let mut stdout = Output::new(io::stdout(), prefix.clone());
    let (mut stderr, start) = (Output::new(io::stderr(), prefix), Instant::now());
    while let Some(message) = session.next() {
        match message {
            FromGuest::Stdout(bytes) => {
                outcome.keep(0, &bytes);
                stdout.write(&bytes)?;
            }
            FromGuest::Stderr(bytes) => {
                outcome.keep(1, &bytes);
                stderr.write(&bytes)?;
            }
            FromGuest::InputTaken => {}
            FromGuest::Exited(status) => {
                (outcome.status, outcome.time) = (Some(status), start.elapsed());
                notify(GuestEvent::Exited(status));
            }
        }
    }
    if outcome.status.is_none() {
        outcome.time = start.elapsed();
    }
    stdout.end_line()?;
    stderr.end_line()
}
