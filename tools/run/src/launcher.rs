// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting or joining a fabric, and running the command on it.
//!
//! A run holds a *lease* on its fabric, which is a stream socket. The fabric first sends the path
//! of its directory, a `#` with its options, and the variables that describe its devices. Each of
//! these ends with a NUL, and another NUL follows. The fabric ends when its last lease has ended.
//! The run shuts its side down when the command is over, and then waits for one byte. That is
//! either [`fabric::CONTINUES`] or the status with which the fabric is about to exit.

mod command;
mod descendants;
mod inspect;
mod signals;

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Command, ExitCode};
use std::thread;

use ferrule_control::{Client, Scenario};
use ferrule_preload_abi::Peer;
use rustix::process::{Pid, WaitOptions, geteuid, waitpid};

use crate::cli::Options;
use crate::directory::Directory;
use crate::{FAILURE, fabric, report};
use command::Supervisor;
use signals::Signals;

/// A fabric that this run has a lease on.
struct Lease {
    stream: UnixStream,
    directory: Directory,
    /// The [options](Options::settings) with which the fabric was started.
    settings: Vec<u8>,
    variables: Vec<Vec<u8>>,
    /// The fabric's process, if this run has started it.
    child: Option<Pid>,
}

impl Lease {
    /// Reads the fabric's greeting. Returns `None` if the fabric has ended instead.
    fn read(stream: UnixStream, child: Option<Pid>) -> Option<Self> {
        let fields = BufReader::new(&stream).split(0).map_while(Result::ok);
        let mut fields = fields.take_while(|field| !field.is_empty());
        Some(Self {
            directory: Directory(OsStr::from_bytes(&fields.next()?).into()),
            settings: fields.next()?.get(1..)?.into(),
            variables: fields.collect(),
            stream,
            child,
        })
    }

    /// Starts a fabric. Returns `None` if it has failed, and has said why.
    fn start(options: &Options, name: Option<UnixListener>) -> io::Result<Option<Self>> {
        let (own, other) = UnixStream::pair()?;
        #[expect(unsafe_code, reason = "the fabric is forked")]
        // SAFETY: No thread has been started yet.
        let child = unsafe { command::fork() }?;
        if child.is_none() {
            drop(own);
            // The fabric outlasts a signal that is sent to every process of the run.
            Signals::block();
            std::process::exit(fabric::serve(options, other, name).into())
        }
        drop((other, name));
        let lease = Self::read(own, child);
        let is_killed =
            || matches!(waitpid(child, WaitOptions::empty()), Ok(Some((_, it))) if it.signaled());
        match lease.is_none() && is_killed() {
            true => Err(io::Error::other("the fabric's process has died")),
            false => Ok(lease),
        }
    }

    /// Joins the fabric called `name`, or starts it. The name is an abstract socket, which can be
    /// taken atomically and leaves nothing behind.
    fn join_or_start(options: &Options, name: &str) -> io::Result<Option<Self>> {
        const ATTEMPTS: u32 = 100;
        let user = geteuid();
        let address =
            SocketAddr::from_abstract_name(format!("ferrule-run/{}/{name}", user.as_raw()))?;
        let refuse = |why: String| Err(io::Error::other(format!("the fabric {name} {why}")));
        for _ in 0..ATTEMPTS {
            match UnixListener::bind_addr(&address) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                listener => return Self::start(options, Some(listener?)),
            }
            // Either step fails if the fabric is just starting or ending.
            let Ok(stream) = UnixStream::connect_addr(&address) else {
                thread::sleep(std::time::Duration::from_millis(10));
                continue;
            };
            if Peer::of(&stream)?.uid != user {
                return refuse("has been taken by another user".into());
            }
            match (Self::read(stream, None), !options.settings.is_empty()) {
                (None, _) => {}
                (Some(lease), _) if !lease.directory.0.exists() => {
                    return refuse(format!(
                        "is in {}, which is not here",
                        lease.directory.0.display()
                    ));
                }
                (Some(lease), true) if lease.settings != options.settings.as_bytes() => {
                    return refuse(
                        "is running already, with other options; give only --name".into(),
                    );
                }
                (lease, _) => return Ok(lease),
            }
        }
        refuse("does not answer".into())
    }

    /// Ends the lease, and returns whether the fabric has been sound until now.
    fn release(mut self) -> bool {
        let _ = self.stream.shutdown(Shutdown::Write);
        let mut verdict = [0];
        if self.stream.read_exact(&mut verdict).is_err() {
            // The fabric has been killed, and could not tidy up.
            self.directory.remove();
            return false;
        }
        if verdict != [fabric::CONTINUES] && self.child.is_some() {
            // The first process of a container may never reap an orphan.
            let _ = waitpid(self.child, WaitOptions::empty());
        }
        verdict != [FAILURE]
    }
}

/// Checks a scenario and does its actions for time zero. Returns a function that plays the rest.
fn prepare(
    mut scenario: Scenario,
    directory: &Directory,
) -> io::Result<impl FnOnce() -> bool + use<>> {
    let mut fabric = Client::new(UnixStream::connect(directory.control_socket())?);
    scenario.check(&mut fabric).map_err(io::Error::other)?;
    (scenario.take_start().play(&mut fabric)).map_err(io::Error::other)?;
    Ok(move || scenario.play(&mut fabric).map_err(report).is_ok())
}

/// Runs the command, and returns its exit status.
pub(crate) fn run(options: &Options) -> io::Result<ExitCode> {
    let scenario = options.scenario.as_deref().map(Scenario::read);
    let scenario = scenario.transpose().map_err(io::Error::other)?;
    let lease = match &options.name {
        Some(name) => Lease::join_or_start(options, name)?,
        None => Lease::start(options, None)?,
    };
    let Some(lease) = lease else {
        return Ok(FAILURE.into());
    };
    let run = || -> io::Result<u8> {
        let play = scenario
            .map(|it| prepare(it, &lease.directory))
            .transpose()?;
        let mut words = options.command.iter();
        let mut command = Command::new(words.next().ok_or(ErrorKind::InvalidInput)?);
        command.args(words).envs(lease.directory.environment());
        for variable in &lease.variables {
            let mut parts = variable
                .splitn(2, |byte| *byte == b'=')
                .map(OsStr::from_bytes);
            command.envs(parts.next().zip(parts.next()));
        }
        inspect::warn_if_unserved(command.get_program());
        #[expect(unsafe_code, reason = "the supervisor is forked")]
        // SAFETY: No thread has been started yet.
        let supervisor = unsafe { Supervisor::start(command) }?;
        let player = play
            .map(|it| thread::Builder::new().spawn(it))
            .transpose()?;
        let status = supervisor.wait(&lease.stream, lease.child)?;
        let has_failed = player.is_some_and(|it| it.is_finished() && !it.join().unwrap_or(false));
        Ok(if status == 0 && has_failed {
            FAILURE
        } else {
            status
        })
    };
    let status = run();
    match (lease.release(), status?) {
        (false, 0) => Ok(FAILURE.into()),
        (_, status) => Ok(status.into()),
    }
}
