// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A session, in which an agent runs one command. This module has its messages and its client.

use std::{
    env,
    ffi::OsString,
    io::{self, BufReader, IsTerminal, Read},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::getpgrp,
    termios::{self, OptionalActions, Termios},
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::options::ProcessOptions;

/// The most bytes of input or output in one message.
pub(crate) const CHUNK: usize = 60 << 10;
/// How often a client looks at its terminal for a new size or a new foreground process.
const TERMINAL_INTERVAL: Duration = Duration::from_millis(100);

/// The rows and the columns of a terminal.
pub(crate) type Size = [u16; 2];

/// The terminal that a command is to have.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub(crate) size: Size,
    pub(crate) term: OsString,
}

fn terminal_size() -> Option<Size> {
    let size = termios::tcgetwinsize(io::stdin()).ok()?;
    Some([size.ws_row, size.ws_col])
}

impl Terminal {
    /// Describes the terminal on standard input, if there is one.
    pub(crate) fn of_caller() -> Option<Self> {
        let term = env::var_os("TERM").unwrap_or("dumb".into());
        Some(Self {
            size: terminal_size()?,
            term,
        })
    }
}

/// The first message of a session.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Job {
    /// The program and its arguments, or nothing for a shell.
    pub(crate) words: Vec<OsString>,
    pub(crate) terminal: Option<Terminal>,
    /// What to change in the lab's own `--env` and `--user`.
    pub(crate) process: ProcessOptions,
    /// The directory to start in, if it is shared with the guest.
    pub(crate) directory: Option<PathBuf>,
    /// Whether the lab may end only once the client has taken all the output.
    pub(crate) is_awaited: bool,
}

/// A later message from the client. If the client disconnects first, the command is killed.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToGuest {
    /// Standard input, or its end if there are no bytes. More may follow [`FromGuest::InputTaken`].
    Input(ByteBuf),
    Resize(Size),
}

/// A message from the agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum FromGuest {
    Stdout(ByteBuf),
    Stderr(ByteBuf),
    InputTaken,
    /// The command has ended with this status, or with 128 plus the number of a signal. All that it
    /// wrote has been sent, but the processes that it has left running may write more.
    Exited(u8),
}

/// The client's end of a session.
pub(crate) struct Session {
    stream: BufReader<UnixStream>,
    input_taken: Sender<()>,
    /// The settings to which the caller's terminal returns, if it is in raw mode.
    cooked: Option<Termios>,
}

impl Session {
    /// Starts `job`. If it `has_input`, that is this process's standard input.
    pub(crate) fn start(stream: UnixStream, job: &Job, has_input: bool) -> io::Result<Self> {
        super::send(&stream, job)?;
        let cooked = job
            .terminal
            .as_ref()
            .map(|_| termios::tcgetattr(io::stdin()));
        let cooked = cooked.transpose()?;
        if let Some(mut raw) = cooked.clone() {
            raw.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        }
        let (input_taken, taken) = mpsc::channel();
        let (to, size) = (stream.try_clone()?, job.terminal.as_ref().map(|it| it.size));
        thread::Builder::new().spawn(move || {
            let _ = has_input.then(|| forward_input(&to, &taken, size));
            super::send(&to, &ToGuest::Input(ByteBuf::new()))
        })?;
        Ok(Self {
            stream: BufReader::new(stream),
            input_taken,
            cooked,
        })
    }

    /// Returns the agent's next message, or `None` when the session has ended.
    pub(crate) fn next(&mut self) -> Option<FromGuest> {
        let message = super::receive(&mut self.stream).ok()?;
        if let FromGuest::InputTaken = message {
            let _ = self.input_taken.send(());
        }
        Some(message)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
        if let Some(settings) = &self.cooked {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, settings);
        }
    }
}

/// Sends standard input until it ends, and each new `size` of the terminal if the job has one.
fn forward_input(to: &UnixStream, taken: &Receiver<()>, mut size: Option<Size>) -> io::Result<()> {
    let (mut stdin, mut buffer) = (io::stdin(), vec![0; CHUNK]);
    let is_terminal = stdin.is_terminal();
    let interval = Timespec::try_from(TERMINAL_INTERVAL).map_err(io::Error::other)?;
    loop {
        let fds = &mut [PollFd::new(&stdin, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| poll(fds, is_terminal.then_some(&interval)))?;
        if let Some(new) = size
            .and_then(|_| terminal_size())
            .filter(|new| Some(*new) != size)
        {
            size = Some(new);
            super::send(to, &ToGuest::Resize(new))?;
        }
        // A background job that reads its terminal would be stopped.
        if size.is_none() && termios::tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) {
            thread::sleep(TERMINAL_INTERVAL);
        } else if ready != 0 {
            match stdin.read(&mut buffer)? {
                0 => return Ok(()),
                length => super::send(to, &ToGuest::Input(ByteBuf::from(&buffer[..length])))?,
            }
            taken.recv().map_err(io::Error::other)?;
        }
    }
}
