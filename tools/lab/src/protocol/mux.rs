// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries many connections over the one virtio-serial port between the supervisor and an agent.
//!
//! Each end of a connection is a Unix socket. A connection has its own window, so one that nobody
//! reads does not stop the others. The guest is not trusted to keep to the protocol.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The most bytes in one frame. The guest's kernel takes that in one write, so that a reboot cannot
/// cut a frame in two.
const CHUNK: usize = 16 << 10;
/// The most frames of one connection that may be unacknowledged.
const WINDOW: usize = 32;
/// The most connections that the other end may have open.
const MAX_CONNECTIONS: usize = 256;
/// The most frames that wait for the port.
const QUEUE: usize = 256;

/// A step in the life of a guest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// From the agent: the guest has booted, and its RDMA ports are active.
    Ready,
    /// From the supervisor: the answer to `Ready`. What came before it was meant for an earlier boot.
    Welcome,
    /// From the supervisor: kill what still runs, and make the final checks.
    Finish,
    /// From the agent: the final checks are made.
    Finished,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Service {
    /// To the agent: a [session](super::session).
    Session,
    /// To the supervisor: a connection to the adapter's control socket.
    Orders,
    /// To the supervisor: the name of a barrier, which is answered with a `Result<(), String>`.
    Barrier,
    /// To the supervisor: nothing, which is answered with a `Result<[u64; 2], String>` of the bytes
    /// and the packets that RDMA has carried for the guest.
    Traffic,
}

#[derive(Serialize, Deserialize)]
enum Frame {
    Notice(Notice),
    Open(u32, Service),
    Data(u32, ByteBuf),
    /// Acknowledges one `Data`.
    Credit(u32),
    /// The sender has no more data.
    End(u32),
}

/// What [`Mux::receive`] returns.
pub(crate) enum Incoming {
    Notice(Notice),
    Connection(Service, UnixStream),
}

/// Which end of the port a [`Mux`] is at. The value is the parity of the connections that it opens.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Supervisor = 0,
    Agent = 1,
}

/// The queues of a connection's two threads. Each is `None` once its direction has ended.
struct Connection {
    incoming: Option<SyncSender<ByteBuf>>,
    credits: Option<SyncSender<()>>,
}

#[derive(Default)]
struct State {
    connections: HashMap<u32, Connection>,
    last_id: u32,
    /// How often [`Mux::reset`] has been called.
    epoch: u32,
}

impl State {
    /// Applies `change` to a connection, and forgets the connection if it has then ended.
    fn update(&mut self, id: u32, change: impl FnOnce(&mut Connection)) {
        if let Some(connection) = self.connections.get_mut(&id) {
            change(connection);
            if connection.incoming.is_none() && connection.credits.is_none() {
                self.connections.remove(&id);
            }
        }
    }
}

/// One end of the port.
#[derive(Clone)]
pub(crate) struct Mux {
    outgoing: SyncSender<Frame>,
    state: Arc<Mutex<State>>,
}

impl Mux {
    /// Starts a thread that writes to `port`. The caller passes what it reads to [`Self::receive`].
    pub(crate) fn new(mut port: impl Write + Send + 'static, end: End) -> Self {
        let (outgoing, frames) = mpsc::sync_channel(QUEUE);
        thread::spawn(move || frames.iter().try_for_each(|it| super::send(&mut port, &it)));
        let last_id = end as u32;
        let state = Arc::new(Mutex::new(State {
            last_id,
            ..State::default()
        }));
        Self { outgoing, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a notice, without waiting for an end that does not read.
    pub(crate) fn notify(&self, notice: Notice) {
        let outgoing = self.outgoing.clone();
        thread::spawn(move || outgoing.send(Frame::Notice(notice)).is_ok());
    }

    /// Connects `socket` to a service at the other end.
    pub(crate) fn open(&self, service: Service, socket: UnixStream) -> io::Result<()> {
        let id = {
            let mut state = self.state();
            state.last_id = state.last_id.wrapping_add(2);
            state.last_id
        };
        self.attach(id, socket, Some(Frame::Open(id, service)))
    }

    /// Ends every connection, because the other end has rebooted or gone.
    pub(crate) fn reset(&self) {
        let mut state = self.state();
        state.connections.clear();
        state.epoch += 1;
    }

    /// Ends every connection, and tells an agent that has booted where its own frames begin.
    pub(crate) fn welcome(&self) {
        self.reset();
        let _ = self.outgoing.send(Frame::Notice(Notice::Welcome));
    }

    /// Handles the frames from `port`, until one is a notice or opens a connection.
    pub(crate) fn receive(&self, mut port: impl Read) -> io::Result<Incoming> {
        loop {
            match super::receive(&mut port)? {
                Frame::Notice(notice) => return Ok(Incoming::Notice(notice)),
                Frame::Open(id, _) if self.state().connections.len() >= MAX_CONNECTIONS => {
                    let _ = self.outgoing.try_send(Frame::End(id));
                }
                Frame::Open(id, service) => {
                    let (inner, outer) = UnixStream::pair()?;
                    if self.state().connections.contains_key(&id) {
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                    self.attach(id, inner, None)?;
                    return Ok(Incoming::Connection(service, outer));
                }
                Frame::Data(_, bytes) if bytes.len() > CHUNK => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                // A queue is full only if the other end has overrun its window.
                Frame::Data(id, bytes) => self.state().update(id, |connection| {
                    let _ = connection.incoming.as_ref().map(|it| it.try_send(bytes));
                }),
                Frame::Credit(id) => self.state().update(id, |connection| {
                    let _ = connection.credits.as_ref().map(|it| it.try_send(()));
                }),
                Frame::End(id) => self.state().update(id, |it| it.incoming = None),
            }
        }
    }

    /// Starts the two threads of a connection, the sending one with `first`.
    fn attach(&self, id: u32, socket: UnixStream, first: Option<Frame>) -> io::Result<()> {
        let ((incoming, data), (credits, window)) =
            (mpsc::sync_channel(WINDOW), mpsc::sync_channel(WINDOW));
        (0..WINDOW).for_each(|_| _ = credits.send(()));
        let mut state = self.state();
        let (incoming, credits) = (Some(incoming), Some(credits));
        state
            .connections
            .insert(id, Connection { incoming, credits });
        let pump = Arc::new(Pump {
            mux: self.clone(),
            epoch: state.epoch,
            id,
            socket,
        });
        let other = Arc::clone(&pump);
        thread::Builder::new().spawn(move || other.deliver(&data))?;
        thread::Builder::new().spawn(move || pump.forward(first, &window))?;
        Ok(())
    }
}

/// What the two threads of a connection share.
struct Pump {
    mux: Mux,
    epoch: u32,
    id: u32,
    socket: UnixStream,
}

impl Pump {
    /// Sends a frame, unless the connection has been reset.
    fn send(&self, frame: Frame) -> Option<()> {
        (self.mux.state().epoch == self.epoch).then_some(())?;
        self.mux.outgoing.send(frame).ok()
    }

    /// Writes the connection's incoming data to its socket. If nobody is there, the data is dropped.
    fn deliver(&self, data: &Receiver<ByteBuf>) {
        for bytes in data {
            let _ = (&self.socket).write_all(&bytes);
            self.send(Frame::Credit(self.id));
        }
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Sends what is read from the connection's socket.
    fn forward(&self, first: Option<Frame>, window: &Receiver<()>) -> Option<()> {
        first.map_or(Some(()), |frame| self.send(frame))?;
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = (&self.socket).read(&mut buffer) {
            window.recv().ok()?;
            self.send(Frame::Data(self.id, ByteBuf::from(&buffer[..length])))?;
        }
        self.send(Frame::End(self.id))?;
        self.mux.state().update(self.id, |it| it.credits = None);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the supervisor's end of a port whose agent echoes each connection.
    fn echoing() -> Mux {
        let (near, far) = UnixStream::pair().unwrap();
        let [supervisor, agent] = [(&near, End::Supervisor), (&far, End::Agent)]
            .map(|(port, end)| Mux::new(port.try_clone().unwrap(), end));
        thread::spawn(move || {
            while let Ok(Incoming::Connection(_, socket)) = agent.receive(&far) {
                thread::spawn(move || io::copy(&mut &socket, &mut &socket));
            }
        });
        let receiver = supervisor.clone();
        thread::spawn(move || receiver.receive(&near).is_ok());
        supervisor
    }

    /// Opens a connection, and writes `bytes` to it from another thread.
    fn connect(mux: &Mux, bytes: &[u8]) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        mux.open(Service::Session, theirs).unwrap();
        let (mut writer, bytes) = (ours.try_clone().unwrap(), bytes.to_vec());
        thread::spawn(move || {
            writer
                .write_all(&bytes)
                .and(writer.shutdown(Shutdown::Write))
        });
        ours
    }

    fn read_all(mut socket: UnixStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_connection_that_nobody_reads_loses_nothing_and_stops_no_other() {
        let (mux, bytes) = (echoing(), Vec::from_iter((0..=250).cycle().take(4 << 20)));
        let unread = connect(&mux, &bytes);
        assert!(read_all(connect(&mux, &bytes)) == bytes);
        assert!(read_all(unread) == bytes);
    }

    #[test]
    fn ended_connections_do_not_count_towards_the_limit() {
        let mux = echoing();
        for _ in 0..2 * MAX_CONNECTIONS {
            assert_eq!(read_all(connect(&mux, b"a")), b"a");
        }
    }

    #[test]
    fn a_reset_ends_the_connections() {
        let (mux, (ours, theirs)) = (echoing(), UnixStream::pair().unwrap());
        mux.open(Service::Session, theirs).unwrap();
        mux.reset();
        assert_eq!(read_all(ours), b"");
    }
}
