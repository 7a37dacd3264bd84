// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sending datagrams to one peer of a tunnel, with UDP segmentation offload.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};
use rustix::event::PollFlags;
use rustix::io::{Errno, writev};
use smallvec::SmallVec;

use crate::backend::wait_for;

/// The most datagrams that every kernel takes in one call (`UDP_MAX_SEGMENTS`).
pub(super) const MAX_SEGMENTS: usize = 64;
/// The most bytes in one call, which is the longest UDP payload over IPv4.
const MAX_BYTES: usize = 65_507;

/// Returns how many datagrams of `length` bytes one call can send.
pub(super) fn max_segments(length: usize) -> usize {
    (MAX_BYTES / length).min(MAX_SEGMENTS)
}

/// A socket that is connected to a peer, because the adapter may not name an address once it is
/// confined. One thread at a time uses it.
pub(super) struct Peer {
    pub(super) ip: IpAddr,
    socket: UdpSocket,
    /// The value of the socket option `UDP_SEGMENT`, which is zero while the offload is off.
    segment: AtomicUsize,
    /// The shortest datagram for which the kernel has refused the offload. It does so if the datagram
    /// exceeds the path's MTU, or if the interface computes no checksums.
    refused: AtomicUsize,
}

impl Peer {
    pub(super) fn connect(mut local: SocketAddr, peer: SocketAddr) -> io::Result<Self> {
        local.set_port(0);
        let socket = UdpSocket::bind(local)?;
        socket.connect(peer)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            ip: peer.ip(),
            socket,
            segment: AtomicUsize::new(0),
            refused: AtomicUsize::new(usize::MAX),
        })
    }

    /// Blocks until the socket has room.
    pub(super) fn wait(&self) -> io::Result<()> {
        wait_for(&self.socket, PollFlags::OUT)
    }

    /// Sends a datagram for each frame, with `header` before it. The frames must have one length,
    /// except that the last may be shorter.
    ///
    /// Returns the number of frames that are done with, which is too low only if the socket is full.
    /// After any other error a frame is lost, as on any network.
    pub(super) fn send(&self, header: &[u8], frames: &[&[u8]]) -> usize {
        let length = header.len() + frames.first().map_or(0, |frame| frame.len());
        if frames.len() > 1 && length < self.refused.load(Relaxed) {
            match self.write(header, frames, length) {
                Ok(()) => return frames.len(),
                Err(Errno::AGAIN) => return 0,
                Err(Errno::INVAL | Errno::MSGSIZE | Errno::IO) => {
                    self.refused.store(length, Relaxed)
                }
                Err(_) => {}
            }
        }
        let is_done = |frame: &&[u8]| {
            // Setting the option takes a system call, and it has no effect on a short datagram.
            let fits =
                |it: &usize| (header.len() + frame.len()..self.refused.load(Relaxed)).contains(it);
            let segment = Some(self.segment.load(Relaxed)).filter(fits).unwrap_or(0);
            self.write(header, &[frame], segment) != Err(Errno::AGAIN)
        };
        frames.iter().copied().take_while(is_done).count()
    }

    /// Makes one call for `frames`, with the option `UDP_SEGMENT` set to `segment`.
    fn write(&self, header: &[u8], frames: &[&[u8]], segment: usize) -> Result<(), Errno> {
        if segment != self.segment.load(Relaxed) {
            let value = segment.try_into().map_err(|_| Errno::INVAL)?;
            setsockopt(&self.socket, UdpGsoSegment, &value).map_err(|_| Errno::INVAL)?;
            self.segment.store(segment, Relaxed);
        }
        let parts = frames.iter().flat_map(|it| [header, it].map(IoSlice::new));
        let parts: SmallVec<[_; 2 * MAX_SEGMENTS]> = parts.collect();
        match writev(&self.socket, &parts) {
            // The first error may report an earlier datagram, from when the peer was not listening.
            Err(error) if error != Errno::AGAIN => writev(&self.socket, &parts),
            result => result,
        }
        .map(drop)
    }
}
