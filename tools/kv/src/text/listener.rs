// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accepts TCP connections, and serves each in a thread or rejects it with an error reply.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt;

use super::counters::Counter;
use super::session::{self, Activity};
use super::{Cache, lock};

/// The idle time before the first TCP keepalive probe, and the time between probes.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// The number of unanswered probes after which a client is considered dead.
const KEEPALIVE_PROBES: u32 = 6;
/// How long the server discards input from a connection that it is closing.
const LINGER: Duration = Duration::from_secs(2);
/// The pause after `accept` fails, so that a persistent error does not cause a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Connection {
    pub(super) peer: SocketAddr,
    pub(super) activity: Arc<Activity>,
}

/// The listener and its open connections, by their file descriptors.
#[derive(Default)]
pub(super) struct Connections {
    pub(super) listener: Option<(RawFd, SocketAddr)>,
    pub(super) limit: u64,
    pub(super) open: BTreeMap<RawFd, Connection>,
}

/// Sets the socket's options. Without TCP keepalives, a client that loses power would count towards
/// the limit for ever.
fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Shuts the sending side down, and discards what the client still sends. Closing a socket that has
/// unread data resets the connection, and a client that is still writing would then miss the last
/// reply.
fn linger(mut stream: &TcpStream) -> io::Result<()> {
    let start = Instant::now();
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(LINGER))?;
    while stream.read(&mut [0; 16 << 10])? > 0 && start.elapsed() < LINGER {}
    Ok(())
}

impl Cache {
    /// Accepts connections for ever, and serves up to `limit` of them at once, each in a thread.
    pub fn serve(self: &Arc<Self>, listener: &TcpListener, limit: u64) -> ! {
        {
            let (mut connections, address) = (lock(&self.connections), listener.local_addr());
            connections.listener = address.ok().map(|address| (listener.as_raw_fd(), address));
            connections.limit = limit;
        }
        // When descriptors run out, this spare one is closed, so that a client can still be
        // accepted and told of the error.
        let mut spare = listener.try_clone().ok();
        loop {
            match listener.accept() {
                Ok((stream, peer)) => {
                    spare = spare.or_else(|| listener.try_clone().ok());
                    match spare {
                        Some(_) => self.admit(stream, peer),
                        None => self.refuse(&stream),
                    }
                }
                Err(error) => {
                    let cause = Errno::from_io_error(&error);
                    if !matches!(cause, Some(Errno::MFILE | Errno::NFILE)) || spare.take().is_none()
                    {
                        thread::sleep(ACCEPT_PAUSE);
                    }
                }
            }
        }
    }

    fn refuse(&self, mut stream: &TcpStream) {
        self.statistics.count(Counter::RejectedConnections);
        let _ = stream.write_all(b"ERROR Too many open connections\r\n");
    }

    fn admit(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let mut connections = lock(&self.connections);
        if connections.open.len() as u64 >= connections.limit {
            return self.refuse(&stream);
        }
        let (descriptor, stream) = (stream.as_raw_fd(), Arc::new(stream));
        let activity = Arc::new(Activity {
            last_command: self.clock.now().into(),
            busy: false.into(),
        });
        let shared = (Arc::clone(self), Arc::clone(&stream), Arc::clone(&activity));
        let started = thread::Builder::new().spawn(move || {
            let (cache, stream, activity) = shared;
            cache.statistics.count(Counter::TotalConnections);
            let _ = configure(&stream)
                .and_then(|()| session::run(&cache, &*stream, &activity))
                .and_then(|()| linger(&stream));
            lock(&cache.connections).open.remove(&descriptor);
        });
        let connection = Connection { peer, activity };
        match started {
            Ok(_) => _ = connections.open.insert(descriptor, connection),
            Err(_) => self.refuse(&stream),
        }
    }
}
