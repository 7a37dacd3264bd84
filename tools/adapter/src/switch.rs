// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A learning Ethernet switch between QEMU stream sockets.
//!
//! On a socket each frame follows its length, as a big-endian 32-bit number. Each connection has a
//! reading thread and a writing thread with a bounded queue, so a slow port loses only its own
//! frames.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use tracing::warn;

use crate::mac::Mac;
use crate::socket::ACCEPT_PAUSE;

const LENGTH_SIZE: usize = 4;
const HEADER_SIZE: usize = 14;
/// The longest frame that QEMU sends.
const MAX_FRAME: usize = 68 << 10;
/// Frames that may wait for one port.
const QUEUE_FRAMES: usize = 1024;
/// Addresses that one port may teach the switch. Frames for any others are flooded.
const MAX_LEARNED: usize = 1024;
const BUFFER_SIZE: usize = 128 << 10;

/// A frame with its length in front.
type Frame = Arc<[u8]>;

struct Port {
    /// Its configured address, which no other port can take over.
    mac: Mac,
    /// Present while a guest is connected.
    queue: Option<SyncSender<Frame>>,
    /// How many entries of [`State::learned`] name it.
    learned: usize,
}

struct State {
    ports: Vec<Port>,
    learned: HashMap<Mac, usize>,
}

impl State {
    fn configured(&self, mac: Mac) -> Option<usize> {
        self.ports.iter().position(|port| port.mac == mac)
    }

    fn learn(&mut self, mac: Mac, port: usize) {
        if !mac.is_unicast() || self.configured(mac).is_some() {
            return;
        }
        if let Some(previous) = self.learned.remove(&mac) {
            self.ports[previous].learned -= 1;
        }
        if self.ports[port].learned < MAX_LEARNED {
            self.learned.insert(mac, port);
            self.ports[port].learned += 1;
        }
    }

    fn forward(&mut self, from: usize, frame: &Frame) {
        let mac = |at: usize| Mac(std::array::from_fn(|byte| frame[LENGTH_SIZE + at + byte]));
        let (destination, source) = (mac(0), mac(6));
        self.learn(source, from);
        let known = self
            .configured(destination)
            .or(self.learned.get(&destination).copied());
        for (index, port) in self.ports.iter().enumerate() {
            let wanted = index != from && known.is_none_or(|known| known == index);
            if let Some(queue) = port.queue.as_ref().filter(|_| wanted) {
                // A full queue drops the frame, as on any switch.
                let _ = queue.try_send(Arc::clone(frame));
            }
        }
    }

    fn disconnect(&mut self, port: usize) {
        self.learned.retain(|_, owner| *owner != port);
        self.ports[port].learned = 0;
        self.ports[port].queue = None;
    }
}

/// The switch. Its lock is never held across I/O.
pub(crate) struct Switch(Mutex<State>);

impl Switch {
    pub(crate) fn new(macs: impl Iterator<Item = Mac>) -> Self {
        let ports = macs
            .map(|mac| Port {
                mac,
                queue: None,
                learned: 0,
            })
            .collect();
        Self(Mutex::new(State {
            ports,
            learned: HashMap::new(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves one guest after another on `port`, for ever.
    pub(crate) fn serve(&self, port: usize, listener: &UnixListener) {
        let mac = self.state().ports[port].mac;
        for stream in listener.incoming() {
            if let Err(error) = stream.and_then(|stream| self.connect(port, &stream)) {
                warn!("{mac}: Ethernet socket: {error}");
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }

    fn connect(&self, port: usize, stream: &UnixStream) -> io::Result<()> {
        let (queue, frames) = mpsc::sync_channel(QUEUE_FRAMES);
        thread::scope(|scope| {
            // A write fails only when the guest has gone, which the reader sees too.
            thread::Builder::new().spawn_scoped(scope, move || write_frames(stream, &frames))?;
            self.state().ports[port].queue = Some(queue);
            let result = self.read_frames(port, stream);
            self.state().disconnect(port);
            let _ = stream.shutdown(Shutdown::Both);
            result.or_else(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Ok(()),
                _ => Err(error),
            })
        })
    }

    fn read_frames(&self, port: usize, stream: &UnixStream) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(BUFFER_SIZE, stream);
        let mut buffer = vec![0; LENGTH_SIZE + MAX_FRAME];
        loop {
            let mut prefix = [0; LENGTH_SIZE];
            reader.read_exact(&mut prefix)?;
            let length = u32::from_be_bytes(prefix) as usize;
            if length > MAX_FRAME {
                let message = format!("a frame of {length} bytes; is the peer a -netdev stream?");
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            let frame = &mut buffer[..LENGTH_SIZE + length];
            frame[..LENGTH_SIZE].copy_from_slice(&prefix);
            reader.read_exact(&mut frame[LENGTH_SIZE..])?;
            if length >= HEADER_SIZE {
                let frame = Frame::from(&*frame);
                self.state().forward(port, &frame);
            }
        }
    }
}

fn write_frames(stream: &UnixStream, frames: &Receiver<Frame>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(BUFFER_SIZE, stream);
    for first in frames {
        for frame in [first].into_iter().chain(frames.try_iter()) {
            writer.write_all(&frame)?;
        }
        writer.flush()?;
    }
    Ok(())
}
