// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receiving the datagrams of a tunnel, with UDP receive offload.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use ferrule_control::Vxlan;
use ferrule_transport::Mac;
use nix::errno::Errno;
use nix::sys::socket::sockopt::{RcvBuf, UdpGroSegment};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt};
use rustix::event::PollFlags;
use tracing::warn;

use super::{HEADER_SIZE, Learned, VALID_VNI};
use crate::backend::{Receiver, wait_for};
use crate::queue::Record;

/// The most bytes that one call returns.
const MAX_READ: usize = 64 << 10;
/// The most calls in one poll.
const MAX_READS: usize = 64;
/// UDP has no backpressure, so the socket must hold the send windows of several QPs. The kernel
/// limits this to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 8 << 20;

/// The receiving half of a tunnel.
pub(super) struct Listener {
    pub(super) config: Vxlan,
    /// Peers send from any UDP port, so this socket is not connected.
    socket: UdpSocket,
    buffer: Vec<u8>,
    learned: Arc<Learned>,
    /// The number of datagrams that have been dropped.
    dropped: u64,
}

/// The result of one call.
struct Datagrams {
    source: IpAddr,
    /// The length of all the datagrams.
    length: usize,
    /// The length of each but the last.
    segment: usize,
}

impl Listener {
    pub(super) fn bind(config: &Vxlan, learned: Arc<Learned>) -> io::Result<Self> {
        let socket = UdpSocket::bind(config.local)?;
        setsockopt(&socket, RcvBuf, &RECEIVE_BUFFER)?;
        // Without the offload, each call returns one datagram.
        let _ = setsockopt(&socket, UdpGroSegment, &true);
        Ok(Self {
            config: config.clone(),
            socket,
            buffer: vec![0; 2 * MAX_READ],
            learned,
            dropped: 0,
        })
    }
}

/// Reads the next datagrams into `buffer`, if any have arrived.
fn read(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<Option<Datagrams>> {
    let (parts, control) = (&mut [IoSliceMut::new(buffer)], &mut nix::cmsg_space!(i32));
    let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
    let message = match recvmsg::<SockaddrStorage>(fd, parts, Some(control), flags) {
        Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
        result => result?,
    };
    let segment = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::UdpGroSegments(length) => length.try_into().ok(),
        _ => None,
    });
    let source = message.address.and_then(|address| {
        (address.as_sockaddr_in().map(|it| it.ip().into()))
            .or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
    });
    Ok(source.map(|source| Datagrams {
        source,
        length: message.bytes,
        segment: segment.unwrap_or(message.bytes).max(1),
    }))
}

/// Returns the frame in a datagram, or the reason for dropping the datagram.
fn decapsulate<'d>(
    config: &Vxlan,
    datagram: &'d mut [u8],
    source: IpAddr,
) -> Result<&'d mut [u8], String> {
    if !config.peers.iter().any(|peer| peer.ip() == source) {
        return Err("no peer= names that address".into());
    }
    match datagram.split_first_chunk_mut::<HEADER_SIZE>() {
        Some((&mut [flags, _, _, _, high, middle, low, _], frame)) if flags & VALID_VNI != 0 => {
            match u32::from_be_bytes([0, high, middle, low]) {
                vni if vni == config.vni => Ok(frame),
                vni => Err(format!("its VNI is {vni}, not {}", config.vni)),
            }
        }
        _ => Err("it is not VXLAN".into()),
    }
}

impl Receiver for Listener {
    fn wait(&mut self) -> io::Result<()> {
        wait_for(&self.socket, PollFlags::IN)
    }

    fn poll<'a>(&'a mut self, each: &mut dyn FnMut(Record<'a>)) -> io::Result<()> {
        let (mut free, mut last) = (&mut self.buffer[..], None);
        for _ in 0..MAX_READS {
            let read = free.get_mut(..MAX_READ).map(|it| read(&self.socket, it));
            let Some(new @ Datagrams { source, .. }) = read.transpose()?.flatten() else {
                break;
            };
            let datagrams;
            (datagrams, free) = free.split_at_mut(new.length);
            for datagram in datagrams.chunks_mut(new.segment) {
                match decapsulate(&self.config, datagram, source) {
                    Ok(frame) => {
                        let sender = Mac::of_frame(frame).map(|[_, mac]| (mac, source));
                        if let Some((mac, _)) = sender.filter(|it| last.replace(*it) != sender) {
                            self.learned.insert(mac, source);
                        }
                        each(Record::Frame(frame));
                    }
                    Err(reason) => {
                        self.dropped += 1;
                        if self.dropped.is_power_of_two() {
                            warn!("VXLAN: dropped a datagram from {source}: {reason}");
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
