// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting or joining a fabric, and running the command on it.
//!
//! A run holds a *lease* on its fabric, which is a stream socket. The fabric first sends the path of
//! its directory, a `#` with its options, and the variables that describe its devices. Each of these
//! ends with a NUL, and another NUL follows. The fabric ends when its last lease has ended. The run shuts its side down when the command is over,
//! and then waits for a byte that says whether the fabric has done all that it was asked to.

mod command;
mod inspect;

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Command, ExitCode};
use std::thread;

use ferrule_control::{Client, Scenario};
use rustix::process::{Pid, geteuid};

use crate::cli::Options;
use crate::directory::Directory;
use crate::{FAILURE, fabric, report};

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
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(own);
                std::process::exit(fabric::serve(options, other, name).into())
            }
            pid => {
                drop((other, name));
                Ok(Self::read(own, Pid::from_raw(pid)))
            }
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
            if rustix::net::sockopt::socket_peercred(&stream)?.uid != user {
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
        verdict == [0]
    }
}

/// Plays a scenario from now on. Its actions for time zero are done when this returns.
fn play(
    mut scenario: Scenario,
    directory: &Directory,
) -> io::Result<impl FnOnce() -> bool + use<>> {
    let mut fabric = Client::new(UnixStream::connect(directory.control_socket())?);
    scenario.check(&mut fabric).map_err(io::Error::other)?;
    (scenario.take_start().play(&mut fabric)).map_err(io::Error::other)?;
    let player = thread::Builder::new()
        .spawn(move || scenario.play(&mut fabric).inspect_err(|it| report(it)))?;
    Ok(move || player.is_finished() && !matches!(player.join(), Ok(Ok(()))))
}

/// Runs the command, and returns its exit status.
pub(crate) fn run(options: &Options) -> io::Result<ExitCode> {
    let scenario = options.scenario.as_deref().map(Scenario::read);
    let scenario = scenario.transpose().map_err(io::Error::other)?;
    let signals = command::Signals::block();
    let lease = match &options.name {
        Some(name) => Lease::join_or_start(options, name)?,
        None => Lease::start(options, None)?,
    };
    let Some(lease) = lease else {
        return Ok(FAILURE.into());
    };
    let run = || -> io::Result<u8> {
        let has_failed = scenario.map(|it| play(it, &lease.directory)).transpose()?;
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
        let status = command::run(command, &signals, &lease.stream, lease.child)?;
        Ok(if status == 0 && has_failed.is_some_and(|it| it()) {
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
