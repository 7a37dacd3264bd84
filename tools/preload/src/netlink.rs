// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA netlink, through which the libraries and iproute2's `rdma` find the devices.
//!
//! The program gets a `NETLINK_USERSOCK` socket instead. No kernel listens on that, so each request
//! is refused, and only then is it passed to the fabric. The socket sends the answers to itself.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::slice;

use ferrule_preload_abi::{NETLINK_BUFFER, Request};
use libc::{iovec, msghdr, sockaddr, socklen_t};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{SendFlags, sockopt};

use crate::next::{errno, fail, next};
use crate::session::Session;

const NETLINK_RDMA: c_int = 20;
/// The high bits of the type of each request that the fabric answers.
const RDMA_NL_NLDEV: u16 = 5;
/// The offsets of `nlmsg_type` and `nlmsg_pid` in a message.
const TYPE: usize = 4;
const PORT_ID: usize = 12;

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let protocol = match (domain, protocol) {
        (libc::AF_NETLINK, NETLINK_RDMA) => libc::NETLINK_USERSOCK,
        _ => protocol,
    };
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    unsafe { next!(socket: fn(c_int, c_int, c_int) -> c_int; domain, kind, protocol) }
}

/// Has the fabric answer `request`, and queues each answer on the socket, whose address is `own`.
fn answer(
    socket: BorrowedFd<'_>,
    own: SocketAddrNetlink,
    mut request: Vec<u8>,
) -> Result<isize, Errno> {
    let length = request.len();
    if length > NETLINK_BUFFER {
        return Err(Errno::MSGSIZE);
    }
    request.resize(NETLINK_BUFFER, 0);
    request[PORT_ID..][..4].copy_from_slice(&own.pid().to_ne_bytes());
    Session::current()?.call(Request::Netlink {
        address: request.as_mut_ptr().expose_provenance() as u64,
        length: length as u64,
    })?;
    let (mut rest, to) = (&request[..], SocketAddrNetlink::new(own.pid(), 0));
    while let Some(size @ 1..) = rest
        .first_chunk()
        .map(|it| u32::from_ne_bytes(*it) as usize)
    {
        let message;
        (message, rest) = rest.split_at_checked(size).ok_or(Errno::IO)?;
        rustix::net::sendto(socket, message, SendFlags::DONTWAIT, &to)?;
    }
    length.try_into().map_err(|_| Errno::MSGSIZE)
}

/// Returns the `result` of sending on `fd`, unless that was a request for the RDMA subsystem.
///
/// # Safety
///
/// If the socket is a netlink socket and `result` is a refusal, `parts` returns readable buffers.
unsafe fn unless_refused<'a>(
    fd: c_int,
    result: isize,
    parts: impl FnOnce() -> &'a [iovec],
) -> isize {
    if result >= 0 || errno() != libc::ECONNREFUSED {
        return result;
    }
    // SAFETY: The kernel has just found a socket at this descriptor.
    let socket = unsafe { BorrowedFd::borrow_raw(fd) };
    let own = rustix::net::getsockname(socket)
        .ok()
        .and_then(|it| it.try_into().ok());
    let is_ours = sockopt::socket_protocol(socket) == Ok(Some(netlink::USERSOCK));
    let Some(own) = own.filter(|_| is_ours) else {
        return result;
    };
    let filled = parts().iter().filter(|part| part.iov_len != 0);
    // SAFETY: The caller guarantees that each part is readable.
    let bytes = |it: &iovec| unsafe { slice::from_raw_parts(it.iov_base.cast::<u8>(), it.iov_len) };
    let request = Vec::from_iter(filled.flat_map(bytes).copied());
    // The program may have a use of its own for this kind of socket.
    match request.get(TYPE..).and_then(<[u8]>::first_chunk) {
        Some(kind) if u16::from_ne_bytes(*kind) >> 10 == RDMA_NL_NLDEV => {
            answer(socket, own, request).unwrap_or_else(fail)
        }
        _ => result,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendto(
    fd: c_int,
    data: *mut c_void,
    length: usize,
    flags: c_int,
    to: *const sockaddr,
    size: socklen_t,
) -> isize {
    let parts = [iovec {
        iov_base: data,
        iov_len: length,
    }];
    // SAFETY: The caller keeps the contract of this function, which is the next one's. Netlink
    // copies a message before it looks for the receiver.
    unsafe {
        let result = next!(
            sendto: fn(c_int, *mut c_void, usize, c_int, *const sockaddr, socklen_t) -> isize;
            fd, data, length, flags, to, size
        );
        unless_refused(fd, result, || &parts)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
    // SAFETY: The caller keeps the contract of this function, which is the next one's. Netlink
    // copies a message, which is not empty, before it looks for the receiver.
    unsafe {
        let result = next!(sendmsg: fn(c_int, *const msghdr, c_int) -> isize; fd, message, flags);
        unless_refused(fd, result, || {
            slice::from_raw_parts((*message).msg_iov, (*message).msg_iovlen)
        })
    }
}
