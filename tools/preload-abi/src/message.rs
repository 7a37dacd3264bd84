// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages of a session. Each is four words, and may carry descriptors.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The most descriptors that a message carries.
const MAX_DESCRIPTORS: usize = 3;

/// A [`Request`] or a [`Reply`].
pub trait Message: Sized {
    /// Returns the message's code, followed by its fields.
    fn encode(&self) -> [u64; 4];
    /// Returns the message, or `None` if its code is unknown.
    fn decode(words: [u64; 4]) -> Option<Self>;
}

macro_rules! messages {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$doc:meta])* $code:literal => $variant:ident $({ $($field:ident),* })?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each variant describes its fields")]
        pub enum $name {$(
            $(#[$doc])*
            $variant $({ $($field: u64),* })?,
        )*}

        impl Message for $name {
            fn encode(&self) -> [u64; 4] {
                let pad = |words: &[u64]| std::array::from_fn(|at| words.get(at).map_or(0, |it| *it));
                match *self {
                    $(Self::$variant $({ $($field),* })? => pad(&[$code $($(, $field)*)?]),)*
                }
            }

            fn decode(words: [u64; 4]) -> Option<Self> {
                match words {
                    $([$code, $($($field,)*)? ..] => Some(Self::$variant $({ $($field),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

messages! {
    /// A message from a process.
    Request {
        /// Starts the session. It carries the memfd of a [`Mailbox`](crate::Mailbox) that is mapped
        /// at `mailbox`, then `/proc/self/mem`, and then `/proc/self/stat`.
        1 => Hello { mailbox },
        /// Opens the device that has this [`mode`](crate::Node::mode).
        2 => Open { mode },
        /// Is an `ioctl` on the file with this inode number.
        3 => Ioctl { inode, request, argument },
        /// Is a `write` to the file with this inode number.
        4 => Write { inode, address, length },
        /// Writes a doorbell register of the context with this inode number. It has no reply.
        5 => Doorbell { inode, offset, value },
        /// Answers [`Reply::NeedsDescriptor`], and carries the descriptor if it is open. It has no
        /// reply.
        6 => Descriptor { fd },
        /// Reports that [`Reply::NeedsMemory`] has been done. It has no reply.
        7 => Prepared,
        /// Asks for the counters in sysfs to be brought up to date.
        8 => Refresh,
        /// Asks for a reply once every file that has been closed is released.
        9 => Sync,
        /// Is an RDMA netlink request, at the start of a buffer of
        /// [`NETLINK_BUFFER`](crate::NETLINK_BUFFER) bytes. The answers replace it, and four zero
        /// bytes follow them.
        10 => Netlink { address, length },
    }
}

messages! {
    /// A message from the fabric.
    Reply {
        /// The call has succeeded. After [`Request::Open`], this carries the descriptor.
        1 => Done,
        /// The call has failed.
        2 => Failed { errno },
        /// The call has succeeded, and the number of the descriptor that this carries is to be stored
        /// as an `int` at `address`.
        3 => Install { address },
        /// The call names this descriptor, which is to be sent.
        4 => NeedsDescriptor { fd },
        /// The call registers this memory, which is to be faulted in. It is `writable` unless that
        /// is zero.
        5 => NeedsMemory { address, length, writable },
        /// The call waits for ARP, and is to be repeated after a moment.
        6 => Later,
        /// The call waits for an event, and is to be repeated once a byte has been read from the file.
        7 => Blocked,
    }
}

/// Sends a message.
pub fn send(
    socket: impl AsFd,
    message: &impl Message,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    let words = message.encode().map(u64::to_ne_bytes);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::INVAL);
    }
    let data = [IoSlice::new(words.as_flattened())];
    retry_on_intr(|| sendmsg(&socket, &data, &mut control, SendFlags::NOSIGNAL)).map(drop)
}

/// Receives a message with its descriptors, which close on `exec`. Those that exceed the limit on
/// open files are missing. Fails with `EPIPE` if the session has ended or the message is malformed.
pub fn receive<M: Message>(socket: impl AsFd) -> Result<(M, Vec<OwnedFd>), Errno> {
    let mut words = [[0; 8]; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(words.as_flattened_mut())];
    let received = retry_on_intr(|| recvmsg(&socket, data, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    let message = M::decode(words.map(u64::from_ne_bytes));
    let message = message.filter(|_| received.bytes == size_of_val(&words));
    Ok((message.ok_or(Errno::PIPE)?, descriptors))
}
