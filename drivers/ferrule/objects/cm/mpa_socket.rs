// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A TCP connection that carries one MPA request frame and one MPA reply frame.

use crate::prelude::*;
use ferrule_hw::mpa;
use kernel_ext::tcp;

/// What the peer has done since it sent its MPA frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerState {
    /// The peer has sent nothing more to the kernel's socket.
    Idle,
    /// The peer has closed or reset the connection.
    Closed,
    /// The peer has sent more data, which the kernel has acknowledged and the adapter will never
    /// see.
    SentData,
}

/// A TCP socket, with the part of the peer's MPA frame that has arrived so far.
pub(crate) struct MpaSocket {
    pub(crate) stream: tcp::Stream,
    received: KVec<u8>,
}

impl MpaSocket {
    pub(super) fn new(stream: tcp::Stream) -> Self {
        let received = KVec::new();
        Self { stream, received }
    }

    /// Encodes an MPA frame, calls `before` with the stream and the frame's length, and then sends
    /// the frame.
    pub(crate) fn send_after(
        &mut self,
        header: &mpa::Header,
        private_data: &[u8],
        before: impl FnOnce(&mut tcp::Stream, u32) -> Result,
        sleep: &MaySleep,
    ) -> Result {
        let mut buffer = KBox::new([0; mpa::MAX_FRAME], GFP_KERNEL)?;
        let frame = header.encode(private_data, &mut buffer).ok_or(EINVAL)?;
        before(&mut self.stream, frame.len().try_into()?)?;
        self.stream.send(frame, sleep)
    }

    /// Sends an MPA frame that has `data` as its private data.
    pub(super) fn send(&mut self, header: &mpa::Header, data: &[u8], sleep: &MaySleep) -> Result {
        self.send_after(header, data, |_, _| Ok(()), sleep)
    }

    /// Sends a reply that rejects `request`, with `data` as its private data, and closes the
    /// socket.
    pub(crate) fn reject(mut self, request: &mpa::Header, data: &[u8], sleep: &MaySleep) -> Result {
        self.send(&request.rejection(), data, sleep)
    }

    /// Reads what has arrived of the peer's MPA frame, and never past its end. Returns the header
    /// once the whole frame has arrived.
    ///
    /// Fails with `EPROTO` if the data is not a frame of `kind`, and with `ECONNRESET` if the
    /// stream ends first.
    pub(super) fn receive(
        &mut self,
        kind: mpa::Kind,
        sleep: &MaySleep,
    ) -> Result<Option<mpa::Header>> {
        loop {
            let length = self.received.len();
            let needed = match mpa::decode(kind, &self.received).map_err(|_| EPROTO)? {
                mpa::Decoded::Whole(header, _) => return Ok(Some(header)),
                mpa::Decoded::Short(needed) => needed,
            };
            self.received.resize(needed, 0, GFP_KERNEL)?;
            let count = self.stream.receive(&mut self.received[length..], sleep);
            self.received.truncate(length + count.unwrap_or(0));
            match count {
                Ok(1..) => {}
                Err(error) if error == EAGAIN => return Ok(None),
                Err(error) if error != EPIPE => return Err(error),
                _ => return Err(ECONNRESET),
            }
        }
    }

    pub(super) fn has_received_nothing(&self) -> bool {
        self.received.is_empty()
    }

    /// Returns the private data of the peer's frame, or nothing if the frame is incomplete.
    pub(crate) fn private_data(&self, kind: mpa::Kind) -> &[u8] {
        match mpa::decode(kind, &self.received) {
            Ok(mpa::Decoded::Whole(_, data)) => data,
            _ => &[],
        }
    }

    /// Tries to read past the peer's MPA frame. After any result but [`PeerState::Idle`], the
    /// socket can only be closed.
    pub(crate) fn check_peer(&mut self, sleep: &MaySleep) -> PeerState {
        match self.stream.receive(&mut [0], sleep) {
            Ok(1..) => PeerState::SentData,
            Err(error) if error == EAGAIN => PeerState::Idle,
            _ => PeerState::Closed,
        }
    }
}
