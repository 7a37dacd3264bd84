// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A TCP connection that carries one MPA frame each way.

use ferrule_hw::mpa::{
    self,
    Decoded,
    Header,
    Kind,
    MAX_FRAME, //
};
use kernel::prelude::*;
use kernel_ext::{
    sync::MaySleep,
    tcp::Stream, //
};

/// What a peer has done since its frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    Quiet,
    /// It has closed or reset the connection.
    Gone,
    /// It has sent more, which the kernel has acknowledged and the adapter will never see.
    Early,
}

pub(crate) struct Channel {
    pub(crate) stream: Stream,
    /// What has come of the peer's frame.
    received: KVec<u8>,
}

impl Channel {
    pub(super) fn new(stream: Stream) -> Self {
        let received = KVec::new();
        Self { stream, received }
    }

    /// Sends a frame, once `before` has been told the stream and the frame's length.
    pub(crate) fn send_after(
        &mut self,
        header: &Header,
        private_data: &[u8],
        before: impl FnOnce(&mut Stream, u32) -> Result,
        sleep: &MaySleep,
    ) -> Result {
        let mut buffer = KBox::new([0; MAX_FRAME], GFP_KERNEL)?;
        let frame = header.encode(private_data, &mut buffer).ok_or(EINVAL)?;
        before(&mut self.stream, frame.len().try_into()?)?;
        self.stream.send(frame, sleep)
    }

    pub(super) fn send(
        &mut self,
        header: &Header,
        private_data: &[u8],
        sleep: &MaySleep,
    ) -> Result {
        self.send_after(header, private_data, |_, _| Ok(()), sleep)
    }

    /// Answers `request` with a rejection, and closes.
    pub(super) fn reject(
        mut self,
        request: &Header,
        private_data: &[u8],
        sleep: &MaySleep,
    ) -> Result {
        self.send(&request.rejection(), private_data, sleep)
    }

    /// Reads towards the peer's frame, and no further. Returns its header once it is whole.
    ///
    /// It fails with `EPROTO` for anything but a frame, and with `ECONNRESET` if the stream ends.
    pub(super) fn receive(&mut self, kind: Kind, sleep: &MaySleep) -> Result<Option<Header>> {
        loop {
            let have = self.received.len();
            let wanted = match mpa::decode(kind, &self.received).map_err(|_| EPROTO)? {
                Decoded::Whole(header, _) => return Ok(Some(header)),
                Decoded::Short(wanted) => wanted,
            };
            self.received.resize(wanted, 0, GFP_KERNEL)?;
            let count = self.stream.receive(&mut self.received[have..], sleep);
            self.received.truncate(have + count.unwrap_or(0));
            match count {
                Ok(1..) => {}
                Err(error) if error == EAGAIN => return Ok(None),
                Err(error) if error != EPIPE => return Err(error),
                _ => return Err(ECONNRESET),
            }
        }
    }

    /// Whether the peer has sent nothing at all.
    pub(super) fn is_unanswered(&self) -> bool {
        self.received.is_empty()
    }

    /// The private data in the peer's frame, once that is whole.
    pub(crate) fn private_data(&self, kind: Kind) -> &[u8] {
        match mpa::decode(kind, &self.received) {
            Ok(Decoded::Whole(_, data)) => data,
            _ => &[],
        }
    }

    /// Looks past the peer's frame. After any answer but [`Peer::Quiet`] it is only fit to close.
    pub(crate) fn peer(&mut self, sleep: &MaySleep) -> Peer {
        match self.stream.receive(&mut [0], sleep) {
            Ok(1..) => Peer::Early,
            Err(error) if error == EAGAIN => Peer::Quiet,
            _ => Peer::Gone,
        }
    }
}
