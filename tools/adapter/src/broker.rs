// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The broker, a child process that does what seccomp forbids the adapter to do.
//!
//! A seccomp filter cannot inspect a path, so allowing `unlink` or `connect` would allow them on
//! all of the user's files. The broker takes its paths from the command line instead. The adapter
//! can only ask it to connect to the nth uplink, or to remove the adapter's own sockets.
//!
//! The broker also serves the [control sockets](crate::control), whose orders may name files.
//!
//! The broker outlives the adapter briefly, to send error replies to QEMU's outstanding
//! vfio-user commands.

#![allow(unsafe_code, reason = "fork has no safe interface")]

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrule_control::descriptor;
use ferrule_fabric::{Connection, Connector, Sockets};
use ferrule_vfio_user::OutstandingCommand;
use rustix::io::Errno;
use rustix::process::{Signal, set_parent_process_death_signal};

/// The socket files that the broker removes when the adapter exits, or `None` from then on.
pub(crate) type SharedSockets = Arc<Mutex<Option<Sockets>>>;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A request to connect to the uplink with the given index. The reply has a socket or an error
/// number. A second reply has the uplink's shared memory, if there is any.
const CONNECT: usize = 0;
/// A request to keep a copy of the vfio-user socket of the device with the given index, so that the
/// broker can answer QEMU if the adapter dies. With no socket attached, the broker drops its copy.
/// There is no reply.
const HOLD_VFIO_FD: usize = 1;
/// A request to remove the adapter's socket files. The reply is empty.
const REMOVE_SOCKETS: usize = 2;

/// A request code and an index, or a reply whose first word is an error number.
type Message = [usize; 2];

/// The adapter's end of the connection to the broker. One request is outstanding at a time.
#[derive(Clone)]
struct Channel(Arc<Mutex<UnixStream>>);

impl Channel {
    fn lock(&self) -> MutexGuard<'_, UnixStream> {
        lock(&self.0)
    }
}

/// Shares a device's vfio-user connection with the broker, which sends error replies to the
/// outstanding vfio-user commands if the adapter dies.
#[derive(Clone)]
pub(crate) struct ConnectionBackup {
    channel: Channel,
    device: usize,
    pub(crate) outstanding: OutstandingCommand,
}

impl ConnectionBackup {
    /// Replaces the connection that the broker holds for the device.
    pub(crate) fn set_connection(&self, connection: Option<&UnixStream>) {
        // This fails only if the broker has been killed. The guest can still be served.
        let socket = connection.map(AsFd::as_fd);
        let _ = send(&self.channel.lock(), [HOLD_VFIO_FD, self.device], socket);
    }
}

/// The running broker. Dropping this asks it to remove the socket files, and waits until it has.
pub(crate) struct Broker {
    channel: Channel,
    /// For each device, the vfio-user command that is being executed.
    commands: Vec<OutstandingCommand>,
}

impl Broker {
    /// Forks the broker. The child first calls `prepare`, which must close its copies of the
    /// adapter's listening sockets and TAP devices, so that those disappear with the adapter. It may
    /// also start threads.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub(crate) unsafe fn start(
        sockets: Sockets,
        uplinks: &[Connector],
        devices: usize,
        prepare: impl FnOnce(&SharedSockets) -> io::Result<()>,
    ) -> io::Result<Self> {
        let commands = (0..devices).map(|_| OutstandingCommand::new());
        let commands = commands.collect::<io::Result<Vec<_>>>()?;
        let (mut ours, theirs) = UnixStream::pair()?;
        // SAFETY: There is no other thread, so the child inherits no lock that is held.
        let process = unsafe { libc::fork() };
        if process < 0 {
            return Err(io::Error::last_os_error());
        }
        if process == 0 {
            become_broker();
            drop(ours);
            let sockets = Arc::new(Mutex::new(Some(sockets)));
            if prepare(&sockets).is_ok() {
                serve_requests(&theirs, &sockets, uplinks, &commands);
            }
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(0) }
        }
        drop(theirs);
        ours.read_exact(&mut [0])?;
        sockets.disown();
        let channel = Channel(Arc::new(Mutex::new(ours)));
        Ok(Self { channel, commands })
    }

    /// Returns the socket to the broker, which is the only one on which the adapter needs
    /// `sendmsg`.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.channel.lock().as_raw_fd()
    }

    /// Returns a function that connects to the uplink with this index.
    pub(crate) fn connector(
        &self,
        uplink: usize,
    ) -> impl Fn(&Connector) -> io::Result<Connection> + use<> {
        let channel = self.channel.clone();
        move |_| {
            let stream = channel.lock();
            send(&stream, [CONNECT, uplink], None)?;
            let (([error, _], socket), (_, memory)) = (receive(&stream)?, receive(&stream)?);
            let socket = socket.ok_or_else(|| match i32::try_from(error) {
                Ok(number @ 1..) => io::Error::from_raw_os_error(number),
                _ => io::Error::new(ErrorKind::BrokenPipe, "ferrule-broker has sent no socket"),
            })?;
            let socket = socket.into();
            Ok(Connection { socket, memory })
        }
    }

    /// Returns a [`ConnectionBackup`] for each device.
    pub(crate) fn backups(&self) -> impl Iterator<Item = ConnectionBackup> {
        let backup = |(device, outstanding)| ConnectionBackup {
            channel: self.channel.clone(),
            device,
            outstanding,
        };
        self.commands.iter().cloned().enumerate().map(backup)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // This fails only if the broker has been killed. The next adapter then replaces the
        // sockets.
        let stream = self.channel.lock();
        let _ = send(&stream, [REMOVE_SOCKETS, 0], None).and_then(|()| receive(&stream));
    }
}

/// Names the broker's process and blocks all signals. The broker must survive a signal to the whole
/// process group, so that it can remove the sockets.
fn become_broker() {
    // SAFETY: Zeros are a valid set of signals, and the calls get pointers to that live set and to
    // a string that ends in NUL.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        libc::sigprocmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        libc::prctl(libc::PR_SET_NAME, c"ferrule-broker".as_ptr());
    }
    // If both processes were stopped, the broker must resume when the adapter dies.
    let _ = set_parent_process_death_signal(Some(Signal::CONT));
}

/// Reports that the broker is ready, and serves requests until the adapter exits. Then fails QEMU's
/// outstanding vfio-user commands.
fn serve_requests(
    mut stream: &UnixStream,
    sockets: &SharedSockets,
    uplinks: &[Connector],
    commands: &[OutstandingCommand],
) {
    let mut connections: Vec<_> = commands.iter().map(|_| None).collect();
    // Ignore write errors: if the adapter has died, its last requests can still be read.
    let _ = stream.write_all(&[0]);
    while let Ok(([request, index], socket)) = receive(stream) {
        let _ = match (request, connections.get_mut(index)) {
            (HOLD_VFIO_FD, Some(connection)) => {
                *connection = socket.map(UnixStream::from);
                continue;
            }
            (REMOVE_SOCKETS, _) => {
                drop(lock(sockets).take());
                send(stream, [0; 2], None)
            }
            _ => connect(stream, uplinks.get(index)),
        };
    }
    if let Some(sockets) = lock(sockets).take() {
        // The adapter has died, and its successor may be replacing the sockets already.
        sockets.disown();
    }
    for (outstanding, connection) in commands.iter().zip(connections) {
        let _ = connection.map(|connection| outstanding.fail_all(&connection));
    }
}

/// Connects to an uplink, and sends the two replies.
fn connect(stream: &UnixStream, uplink: Option<&Connector>) -> io::Result<()> {
    let result = uplink.map_or(Err(Errno::INVAL.into()), Connector::connect);
    let (error, descriptors) = match &result {
        Ok(Connection { socket, memory }) => {
            (0, [Some(socket.as_fd()), memory.as_ref().map(AsFd::as_fd)])
        }
        Err(error) => (error.raw_os_error().unwrap_or(0), [None; 2]),
    };
    let reply = [error.unsigned_abs() as usize, 0];
    (descriptors.into_iter()).try_for_each(|descriptor| send(stream, reply, descriptor))
}

fn send(stream: &UnixStream, message: Message, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
    descriptor::send(
        stream,
        message.map(usize::to_ne_bytes).as_flattened(),
        socket,
    )
}

fn receive(stream: &UnixStream) -> io::Result<(Message, Option<OwnedFd>)> {
    let mut bytes = [[0; size_of::<usize>()]; 2];
    let socket = descriptor::receive(stream, bytes.as_flattened_mut())?;
    Ok((bytes.map(usize::from_ne_bytes), socket))
}
