// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The backend for a switch port on a VXLAN tunnel (RFC 7348).
//!
//! All peers share the one port, so a frame from one peer never goes on to another, and a full mesh
//! of tunnels has no loop. A frame for an unknown address is sent to every peer.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use ferrule_control::Vxlan;
use ferrule_transport::Mac;
use rustix::net::sockopt::set_socket_recv_buffer_size;
use tracing::{error, warn};

use crate::queue::FrameQueue;
use crate::switch::Switch;

const HEADER_SIZE: usize = 8;
/// The flag in the first byte of the header that says that the VNI is valid.
const VALID_VNI: u8 = 0x08;
const MAX_DATAGRAM: usize = 64 << 10;
/// UDP has no backpressure, so the socket must hold the send windows of several QPs. The kernel
/// limits this to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 8 << 20;
/// The maximum number of MAC addresses whose peer is remembered.
const MAX_LEARNED: usize = 4096;

/// The open sockets of a VXLAN tunnel endpoint.
pub(crate) struct Endpoint {
    config: Vxlan,
    /// Peers send from any UDP port, so this socket is not connected.
    receiver: UdpSocket,
    /// A connected socket for each peer, because the adapter may not name an address once it is
    /// confined.
    senders: Vec<UdpSocket>,
    /// The peer from which each source address was last seen.
    learned: Mutex<HashMap<Mac, IpAddr>>,
}

impl Endpoint {
    /// Binds to the local address, and to no other.
    pub(crate) fn open(config: &Vxlan) -> io::Result<Self> {
        let context = |what: String| {
            move |error: io::Error| io::Error::new(error.kind(), format!("{what}: {error}"))
        };
        let receiver = UdpSocket::bind(config.local).map_err(context(format!(
            "cannot listen for VXLAN at {}",
            config.local
        )))?;
        set_socket_recv_buffer_size(&receiver, RECEIVE_BUFFER)?;
        let connect = |peer: &SocketAddr| {
            let mut local = config.local;
            local.set_port(0);
            (UdpSocket::bind(local).and_then(|socket| socket.connect(peer).map(|()| socket)))
                .map_err(context(format!("cannot reach the VXLAN peer {peer}")))
        };
        Ok(Self {
            config: config.clone(),
            receiver,
            senders: config
                .peers
                .iter()
                .map(connect)
                .collect::<io::Result<_>>()?,
            learned: Mutex::default(),
        })
    }

    fn learned(&self) -> MutexGuard<'_, HashMap<Mac, IpAddr>> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves frames in both directions, and returns only if the socket fails.
    pub(crate) fn serve(&self, switch: &Switch, port: usize) {
        switch.connect(port);
        thread::scope(|scope| {
            let result = thread::Builder::new()
                .spawn_scoped(scope, || self.write_frames(switch, port))
                .and_then(|_| self.read_frames(switch, port));
            switch.disconnect(port);
            if let Err(error) = result {
                error!("{}: the uplink is lost: {error}", self.config.local);
            }
        });
    }

    /// Returns the frame in a datagram, or the reason for dropping the datagram.
    fn decapsulate<'d>(&self, datagram: &'d [u8], source: IpAddr) -> Result<&'d [u8], String> {
        if !self.config.peers.iter().any(|peer| peer.ip() == source) {
            return Err("no peer= names that address".into());
        }
        match datagram.split_first_chunk::<HEADER_SIZE>() {
            Some((&[flags, _, _, _, high, middle, low, _], frame)) if flags & VALID_VNI != 0 => {
                match u32::from_be_bytes([0, high, middle, low]) {
                    vni if vni == self.config.vni => Ok(frame),
                    vni => Err(format!("its VNI is {vni}, not {}", self.config.vni)),
                }
            }
            _ => Err("it is not VXLAN".into()),
        }
    }

    fn read_frames(&self, switch: &Switch, port: usize) -> io::Result<()> {
        let (mut buffer, mut dropped) = (vec![0; MAX_DATAGRAM], 0u64);
        loop {
            let (length, source) = match self.receiver.recv_from(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            };
            match self.decapsulate(&buffer[..length], source.ip()) {
                Ok(frame) => {
                    self.learn(frame, source.ip());
                    switch.receive(port, frame, switch.clock.now());
                }
                Err(reason) => {
                    dropped += 1;
                    if dropped.is_power_of_two() {
                        warn!("VXLAN: dropped a datagram from {source}: {reason}");
                    }
                }
            }
        }
    }

    fn learn(&self, frame: &[u8], peer: IpAddr) {
        if let Some([_, source]) = Mac::of_frame(frame).filter(|[_, it]| it.is_unicast()) {
            let mut learned = self.learned();
            if learned.len() >= MAX_LEARNED {
                learned.clear();
            }
            learned.insert(source, peer);
        }
    }

    fn write_frames(&self, switch: &Switch, port: usize) {
        let [_, high, middle, low] = self.config.vni.to_be_bytes();
        let mut datagram = vec![VALID_VNI, 0, 0, 0, high, middle, low, 0];
        let mut batch = FrameQueue::default();
        while switch.next_batch(port, &mut batch) {
            for frame in batch.frames() {
                datagram.truncate(HEADER_SIZE);
                datagram.extend_from_slice(frame);
                let known =
                    Mac::of_frame(frame).and_then(|[to, _]| self.learned().get(&to).copied());
                let peers = self.config.peers.iter().zip(&self.senders);
                for (_, socket) in peers.filter(|(peer, _)| known.is_none_or(|ip| ip == peer.ip()))
                {
                    // The first error may be the report of an earlier datagram, from a time when the
                    // peer was not listening. After a second, the frame is lost as on any network.
                    let _ = socket.send(&datagram).or_else(|_| socket.send(&datagram));
                }
            }
        }
    }
}
