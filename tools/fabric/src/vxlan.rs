// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The backend for a switch port on a VXLAN tunnel (RFC 7348).
//!
//! All peers share the one port, so a frame from one peer never goes on to another, and a full mesh
//! of tunnels has no loop. A frame for an unknown address is sent to every peer.
//!
//! Many datagrams pass in one system call, by the kernel's segmentation and receive offloads for UDP.
//! On the network they are ordinary datagrams.

mod receiver;
mod sender;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use ferrule_control::Vxlan;
use ferrule_transport::Mac;
use smallvec::SmallVec;
use tracing::error;

use crate::backend::Transmitter;
use crate::polling;
use crate::queue::{FrameQueue, LENGTH_SIZE};
use crate::switch::Switch;
use receiver::Listener;
use sender::{MAX_SEGMENTS, Peer};

const HEADER_SIZE: usize = 8;
/// The flag in the first byte of the header that says that the VNI is valid.
const VALID_VNI: u8 = 0x08;
/// The maximum number of MAC addresses whose peer is remembered.
const MAX_LEARNED: usize = 4096;

/// The peer from which each source address was last seen.
#[derive(Default)]
struct Learned(Mutex<HashMap<Mac, IpAddr>>);

impl Learned {
    fn lock(&self) -> MutexGuard<'_, HashMap<Mac, IpAddr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(&self, source: Mac, peer: IpAddr) {
        if source.is_unicast() {
            let mut learned = self.lock();
            if learned.len() >= MAX_LEARNED {
                learned.clear();
            }
            learned.insert(source, peer);
        }
    }
}

/// The open sockets of a VXLAN tunnel endpoint.
pub(crate) struct Endpoint {
    listener: Listener,
    peers: Peers,
}

impl Endpoint {
    /// Binds to the local address, and to no other.
    pub(crate) fn open(config: &Vxlan) -> io::Result<Self> {
        let context = |what: String| {
            move |error: io::Error| io::Error::new(error.kind(), format!("{what}: {error}"))
        };
        let (local, learned) = (config.local, Arc::<Learned>::default());
        let listener = Listener::bind(config, Arc::clone(&learned))
            .map_err(context(format!("cannot listen for VXLAN at {local}")))?;
        let sockets = config.peers.iter().map(|peer| {
            Peer::connect(local, *peer)
                .map_err(context(format!("cannot reach the VXLAN peer {peer}")))
        });
        let [_, high, middle, low] = config.vni.to_be_bytes();
        let peers = Peers {
            header: [VALID_VNI, 0, 0, 0, high, middle, low, 0],
            sockets: sockets.collect::<io::Result<_>>()?,
            learned,
        };
        Ok(Self { listener, peers })
    }

    /// Moves frames in both directions, and returns only if the socket fails.
    pub(crate) fn serve(self, switch: &Switch, port: usize) {
        let (local, peers) = (self.listener.config.local, Arc::new(self.peers));
        switch.connect(port);
        switch.set_transmitter(port, Arc::<Peers>::clone(&peers));
        thread::scope(|scope| {
            let writer = thread::Builder::new().spawn_scoped(scope, || peers.write(switch, port));
            let error =
                (writer.err()).unwrap_or_else(|| polling::receive(switch, port, self.listener));
            switch.disconnect(port);
            error!("{local}: the uplink is lost: {error}");
        });
    }
}

/// The transmitting half of a tunnel.
struct Peers {
    header: [u8; HEADER_SIZE],
    sockets: Vec<Peer>,
    learned: Arc<Learned>,
}

impl Peers {
    /// Sends and removes the frames of `queue`, until a peer's socket is full. Returns that peer.
    fn send(&self, queue: &mut FrameQueue) -> Option<&Peer> {
        let (mut frames, mut sent) = (queue.frames().map(|it| &*it).peekable(), 0);
        let mut full = None;
        while let (None, Some(first)) = (full, frames.next()) {
            let to = Mac::of_frame(first).map(|[to, _]| to);
            let known = to.and_then(|to| self.learned.lock().get(&to).copied());
            let mut peers = (self.sockets.iter()).filter(|it| known.is_none_or(|ip| ip == it.ip));
            // The datagrams of one call have one length, except that the last may be shorter.
            let limit = sender::max_segments(HEADER_SIZE + first.len());
            let mut run = SmallVec::<[_; MAX_SEGMENTS]>::from_elem(first, 1);
            while let Some(next) = frames.next_if(|next| {
                run.len() < limit
                    && run.last().is_some_and(|last| last.len() == first.len())
                    && next.len() <= first.len()
                    && Mac::of_frame(next).map(|[to, _]| to) == to
            }) {
                run.push(next);
            }
            let mut done = run.len();
            if let Some(peer) = peers.next() {
                done = peer.send(&self.header, &run);
                full = (done < run.len()).then_some(peer);
            }
            // Only the first peer can hold a flooded frame back, so that no peer gets it twice.
            peers.for_each(|peer| _ = peer.send(&self.header, &run[..done]));
            sent += (run[..done].iter().map(|it| LENGTH_SIZE + it.len())).sum::<usize>();
        }
        drop(frames);
        queue.discard(sent);
        full
    }

    fn write(&self, switch: &Switch, port: usize) {
        let mut batch = FrameQueue::default();
        while switch.next_batch(port, &mut batch) {
            while self.send(&mut batch).is_some_and(|it| it.wait().is_ok()) {}
        }
    }
}

impl Transmitter for Peers {
    fn try_send(&self, queue: &mut FrameQueue) {
        self.send(queue);
    }

    /// A tunnel has no connection.
    fn shut_down(&self) {}
}
