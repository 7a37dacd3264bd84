// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that start, operate and end a lab that stays up.

mod up;

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process,
};

use anyhow::{Context, Result, anyhow, bail};
use ferrule_control::{Client, Command, descriptor};
use rustix::process::{Signal, kill_process};

use crate::{
    build::Cache,
    options::ProcessOptions,
    protocol::{
        self, HostRequest,
        session::{FromGuest, Job, Session, Terminal},
    },
    run::registry::{self, Lab},
};

pub(crate) use up::up;

/// The exit status of a command that the closing of its output has ended, as by SIGPIPE.
const OUTPUT_CLOSED: u8 = 141;

/// Finds the lab called `name`.
///
/// The checkout may have been rebuilt since that lab was started, so this process replaces itself
/// with the lab's own copy of the program.
fn find(name: &str) -> Result<Lab> {
    let labs = registry::labs(&Cache::from_env()?);
    let names = Vec::from_iter(labs.iter().map(|lab| lab.name.as_str())).join(", ");
    let Some(lab) = labs.iter().find(|lab| lab.name == name) else {
        match labs.len() {
            0 => bail!("no lab is up; start one with `ferrule-lab up`"),
            _ => bail!("no lab called {name} is up; give --name with one of: {names}"),
        }
    };
    let program = lab.program().canonicalize()?;
    if env::current_exe()? != program {
        return Err(process::Command::new(program)
            .args(env::args_os().skip(1))
            .exec()
            .into());
    }
    Ok(lab.clone())
}

/// Connects to a lab's supervisor. `file` is for a capture.
fn connect(lab: &Lab, request: &HostRequest, file: Option<&File>) -> Result<UnixStream> {
    let stream = (lab.connect()).with_context(|| format!("the lab {} is not ready", lab.name))?;
    descriptor::send(&stream, &[0], file.map(AsFd::as_fd))?;
    protocol::send(&stream, request)?;
    Ok(stream)
}

/// Runs a command or a shell in a guest, and returns its exit status.
pub(crate) fn on(
    name: &str,
    guest: String,
    words: Vec<OsString>,
    process: ProcessOptions,
) -> Result<u8> {
    let stream = connect(&find(name)?, &HostRequest::Session(guest.clone()), None)?;
    let accepted: Result<(), String> = protocol::receive(&stream).context("the lab has ended")?;
    accepted.map_err(|reason| anyhow!(reason))?;
    let job = Job {
        terminal: Terminal::of_caller().filter(|_| words.is_empty()),
        directory: env::current_dir().ok(),
        words,
        process,
        is_awaited: false,
    };
    let mut session = Session::start(stream, &job, true)?;
    let write = |mut to: Box<dyn Write>, bytes: &[u8]| to.write_all(bytes).and(to.flush());
    loop {
        let written = match session.next() {
            Some(FromGuest::Stdout(bytes)) => write(Box::new(io::stdout()), &bytes),
            Some(FromGuest::Stderr(bytes)) => write(Box::new(io::stderr()), &bytes),
            Some(FromGuest::InputTaken) => Ok(()),
            Some(FromGuest::Exited(status)) => return Ok(status),
            None => bail!("{guest} has rebooted or died, or the lab has ended"),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(OUTPUT_CLOSED),
            written => written.context("cannot write the command's output")?,
        }
    }
}

/// Executes one of the commands that `ferrule-ctl` has too.
pub(crate) fn order(name: &str, command: Command) -> Result<u8> {
    let lab = find(name)?;
    // The adapter's sandbox does not contain the file, so it is opened here. The adapter truncates
    // it once it has accepted the order.
    let (file, mut created) = match &command {
        Command::StartCapture { file: path } => {
            let created = (!path.exists()).then(|| path.clone());
            let file = File::options().append(true).create(true).open(path);
            let context = || format!("cannot write the capture to {}", path.display());
            (Some(file.with_context(context)?), created)
        }
        _ => (None, None),
    };
    let result = connect(&lab, &HostRequest::Orders, file.as_ref())
        .and_then(|stream| (command.run(&mut Client::new(stream))).map_err(|error| anyhow!(error)));
    created
        .take_if(|_| result.is_err())
        .map(std::fs::remove_file);
    result.map(|()| 0)
}

/// Ends a lab, waits until nothing of it is left, and returns its exit status.
pub(crate) fn down(name: &str) -> Result<u8> {
    let lab = find(name)?;
    let (status, failures): (u8, String) =
        lab.end(|| match connect(&lab, &HostRequest::Down, None) {
            Ok(stream) => protocol::receive(stream).context("the lab has ended by itself"),
            // The lab is still being built, so there is nothing to check.
            Err(_) => {
                kill_process(lab.process, Signal::TERM).context("cannot end the lab")?;
                Ok((0, String::new()))
            }
        })?;
    eprint!("{failures}");
    Ok(status)
}

/// Prints a line for each lab that is up: its name, its process and the directory of its logs.
pub(crate) fn list() -> Result<u8> {
    for Lab { name, process, dir } in registry::labs(&Cache::from_env()?) {
        let pid = process.as_raw_nonzero();
        writeln!(
            io::stdout(),
            "{name}\tprocess {pid}\tlogs in {}",
            dir.display()
        )?;
    }
    Ok(0)
}
