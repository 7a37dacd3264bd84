// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The protocol between the library that `ferrule-run` preloads and the process of its fabric.
//!
//! Each process has one *session*, a `SOCK_SEQPACKET` connection on which it sends a [`Request`] and
//! then waits for the [`Reply`]. A request carries the arguments of a system call. The fabric reads
//! and writes what they point to, as the kernel would.
//!
//! The fabric never waits for a process. If it needs something from one, its reply says what, and
//! the process repeats the request after it has supplied that.
//!
//! An open device file is the read end of a pipe, whose write end the fabric holds. It can therefore
//! be duplicated, inherited, passed and polled, and the fabric learns when its last descriptor has
//! been closed. Its inode number identifies it, and its mode marks it as a device.

mod mailbox;
mod message;
mod peer;

pub use mailbox::{Atomic, AtomicError, Mailbox};
pub use message::{Message, Reply, Request, receive, send};
pub use peer::Peer;

/// The name of the session socket, in the directory that has the preloaded library.
pub const SOCKET: &str = "sessions";

/// The size of the buffer of a [`Request::Netlink`].
pub const NETLINK_BUFFER: usize = 96 << 10;

/// The directories that the library replaces, each with the one of the same path under its own
/// directory. They are matched as prefixes, so the first also covers `infiniband_verbs`.
pub const REDIRECTED: [&str; 3] = [
    "/sys/class/infiniband",
    "/sys/class/misc/rdma_cm",
    "/dev/infiniband",
];

/// A character device that the fabric serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// `/dev/infiniband/uverbsN`, where N is below 63.
    Uverbs(u8),
    /// `/dev/infiniband/rdma_cm`.
    RdmaCm,
}

impl Node {
    /// The sticky bit, which no other pipe has a use for, and access for the owner.
    const MARK: u32 = 0o1600;
    const RDMA_CM: u8 = 63;

    /// Returns the permission bits that mark a file as this device.
    pub fn mode(self) -> u32 {
        Self::MARK
            | u32::from(match self {
                Self::Uverbs(index) => index,
                Self::RdmaCm => Self::RDMA_CM,
            })
    }

    /// Returns the device that a file's `st_mode` marks, if any.
    pub fn from_mode(mode: u32) -> Option<Self> {
        (mode & 0o7700 == Self::MARK).then_some(match mode.to_le_bytes()[0] & 0o77 {
            Self::RDMA_CM => Self::RdmaCm,
            index => Self::Uverbs(index),
        })
    }

    /// Returns the major and minor numbers. Those of uverbs are the kernel's.
    pub fn numbers(self) -> (u32, u32) {
        match self {
            Self::Uverbs(index) => (231, 192 + u32::from(index)),
            Self::RdmaCm => (10, 58),
        }
    }
}
