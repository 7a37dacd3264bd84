// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Pid, Uid};

/// The credentials that `SO_PEERCRED` gives. The type of rustix cannot hold a missing process ID.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// The process's ID, or `None` if the process is outside this PID namespace.
    pub pid: Option<Pid>,
    /// The process's effective user ID.
    pub uid: Uid,
}

impl Peer {
    /// Returns the process that has connected to `socket`, or that has listened for it.
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        const SIZE: libc::socklen_t = 12;
        const _: () = assert!(SIZE as usize == size_of::<libc::ucred>());
        let (pid, uid, gid) = (0, 0, 0);
        let (mut peer, mut size) = (libc::ucred { pid, uid, gid }, SIZE);
        let (fd, value) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `value` points to `size` bytes, and any bytes are a valid `ucred`.
        match unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                value,
                &raw mut size,
            )
        } {
            0 => Ok(Self {
                pid: Pid::from_raw(peer.pid),
                uid: Uid::from_raw_unchecked(peer.uid),
            }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
