// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent's end of a [session](crate::protocol::session), which runs one command.

mod process;

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::{net::UnixStream, process::ExitStatusExt},
    process::Child,
    sync::{
        Arc, Mutex, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open},
};
use serde_bytes::ByteBuf;

use crate::protocol::{
    self, Plan,
    session::{CHUNK, FromGuest, Job, ToGuest},
};
use process::Started;

/// The most chunks that are read from one output between a command's exit and its report. They hold
/// more than a pipe does, and a process that is left running cannot delay the report for ever.
const FINAL_CHUNKS: usize = 32;

/// Starts the commands of a guest.
pub(super) struct Launcher {
    variables: Vec<(String, String)>,
    plan: Plan,
    /// Each awaited session holds this for reading until its output has ended.
    active: RwLock<()>,
}

/// The connection to a session's client.
struct Client {
    stream: UnixStream,
    /// Prevents the messages of different threads from being interleaved.
    sending: Mutex<()>,
    /// Whether the command has ended, so that the client may leave without killing it.
    may_leave: AtomicBool,
}

impl Client {
    /// Sends a message. If the client has left, the message is dropped.
    fn send(&self, message: &FromGuest) {
        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = protocol::send(&self.stream, message);
    }

    /// Passes the client's messages on until it leaves, and then kills the command if that still
    /// runs.
    fn receive(self: Arc<Self>, command: Pid, stdin: File, terminal: Option<File>) {
        let (input, chunks) = mpsc::sync_channel(1);
        let client = Arc::clone(&self);
        let _ = thread::Builder::new().spawn(move || client.write_input(&chunks, stdin));
        while let Ok(message) = protocol::receive(&self.stream) {
            match (message, &terminal) {
                (ToGuest::Input(bytes), _) => _ = input.send(bytes),
                (ToGuest::Resize(size), Some(terminal)) => _ = process::resize(terminal, size),
                (ToGuest::Resize(_), None) => {}
            }
        }
        let _ = self.stream.shutdown(Shutdown::Both);
        if !self.may_leave.load(Ordering::SeqCst) {
            let _ = kill_process_group(command, Signal::KILL);
        }
    }

    fn write_input(&self, chunks: &Receiver<ByteBuf>, mut stdin: File) -> io::Result<()> {
        for bytes in chunks.iter().take_while(|bytes| !bytes.is_empty()) {
            stdin.write_all(&bytes)?;
            self.send(&FromGuest::InputTaken);
        }
        Ok(())
    }
}

/// The standard output or the standard error of a command, until all its writers have closed it.
struct Output(File, fn(ByteBuf) -> FromGuest);

impl Output {
    /// Sends the next chunk, and returns false if the output has ended.
    fn forward(&self, buffer: &mut [u8], client: &Client) -> bool {
        match (&self.0).read(buffer) {
            Ok(0) | Err(_) => return false,
            Ok(length) => client.send(&self.1(ByteBuf::from(&buffer[..length]))),
        }
        true
    }

    fn is_ready(&self) -> bool {
        poll(
            &mut [PollFd::new(&self.0, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(1)
    }
}

impl Launcher {
    pub(super) fn new(variables: Vec<(String, String)>, plan: Plan) -> Self {
        Self {
            variables,
            plan,
            active: RwLock::new(()),
        }
    }

    /// Waits until the output of every awaited session has ended.
    pub(super) fn wait_until_idle(&self) {
        drop(self.active.write());
    }

    /// Runs the command of a session, and sends its output until all processes have closed that.
    pub(super) fn serve(&self, stream: UnixStream) -> io::Result<()> {
        let job: Job = protocol::receive(&stream)?;
        let _active = job.is_awaited.then(|| self.active.read());
        let client = Arc::new(Client {
            stream,
            sending: Mutex::new(()),
            may_leave: false.into(),
        });
        let result = match process::start(&self.plan, &self.variables, &job) {
            Ok(Started {
                child,
                stdin,
                stdout,
                stderr,
            }) => {
                let terminal = job.terminal.map(|_| stdin.try_clone()).transpose()?;
                let (receiver, command) = (Arc::clone(&client), Pid::from_child(&child));
                thread::Builder::new().spawn(move || receiver.receive(command, stdin, terminal))?;
                let mut outputs = vec![Output(stdout, FromGuest::Stdout)];
                outputs.extend(stderr.map(|pipe| Output(pipe, FromGuest::Stderr)));
                forward(child, outputs, &client)
            }
            Err((status, reason)) => {
                client.send(&FromGuest::Stderr(ByteBuf::from(format!(
                    "ferrule-lab: {reason}\n"
                ))));
                client.send(&FromGuest::Exited(status));
                Ok(())
            }
        };
        client.stream.shutdown(Shutdown::Both).and(result)
    }
}

/// Sends a command's output, and its exit status after all that it has written.
fn forward(mut child: Child, mut outputs: Vec<Output>, client: &Client) -> io::Result<()> {
    let mut running = Some(pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?);
    let mut buffer = vec![0; CHUNK];
    while running.is_some() || !outputs.is_empty() {
        let mut fds = Vec::from_iter(outputs.iter().map(|it| PollFd::new(&it.0, PollFlags::IN)));
        fds.extend(
            running
                .as_ref()
                .map(|pidfd| PollFd::new(pidfd, PollFlags::IN)),
        );
        retry_on_intr(|| poll(&mut fds, None))?;
        let has_exited = running.is_some() && fds.last().is_some_and(|it| !it.revents().is_empty());
        for _ in 0..if has_exited { FINAL_CHUNKS } else { 1 } {
            outputs.retain(|output| !output.is_ready() || output.forward(&mut buffer, client));
        }
        if has_exited {
            client.may_leave.store(true, Ordering::SeqCst);
            let status = child.wait()?;
            let status = status.code().or(status.signal().map(|signal| 128 + signal));
            client.send(&FromGuest::Exited(
                status.and_then(|it| it.try_into().ok()).unwrap_or(u8::MAX),
            ));
            running = None;
        }
    }
    Ok(())
}
