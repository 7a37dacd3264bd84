// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP sockets, for making the connections that an iWARP device takes over.
//!
//! No call waits for the network, and a driver has no callback. A socket that changes wakes a
//! [`Waker`], by an entry in its wait queue that leaves before the socket is released. The `sk_*`
//! callbacks and `sk_user_data` are never replaced, so an accepted socket inherits nothing.
//!
//! Dropping a socket closes it, and sleeps.
//!
//! C header: [`include/linux/net.h`](srctree/include/linux/net.h)

pub mod address;
mod socket;

use crate::{
    bindings,
    net::{
        Namespace,
        NetDevice, //
    },
    sync::MaySleep,
    task::Waker, //
};
use core::net::SocketAddr;
use kernel::{
    error::to_result,
    prelude::*, //
};
use socket::Socket;

/// Where a device's sockets are made, and how they mark their packets.
pub struct SocketFactory {
    namespace: Namespace,
    ifindex: c_int,
    tos: u8,
}

impl SocketFactory {
    /// That of the network device with which `device` is paired.
    pub fn new(netdev: &NetDevice, tos: u8) -> Result<Self> {
        Ok(Self {
            namespace: netdev.namespace().ok_or(ENODEV)?,
            ifindex: netdev.ifindex(),
            tos,
        })
    }

    /// Whether the current task is the kernel's, or a process in this namespace.
    pub fn admits_current(&self) -> bool {
        self.namespace.admits_current()
    }

    /// Listens at `local`. An unspecified address stands for the paired device's, and an IPv6 one
    /// also for its IPv4 addresses unless `v6_only`.
    pub fn listen(
        &self,
        local: SocketAddr,
        v6_only: bool,
        backlog: u32,
        _: &MaySleep,
    ) -> Result<Listener> {
        let socket = Socket::new(&self.namespace, local, self.tos)?;
        // SAFETY: The socket is valid and unbound, and nothing else uses it.
        unsafe { bindings::sock_set_v6only(socket.sock(), v6_only && local.is_ipv6()) };
        if local.ip().is_unspecified() {
            // SAFETY: The socket is valid and not locked.
            to_result(unsafe { bindings::sock_bindtoindex(socket.sock(), self.ifindex, true) })?;
        }
        socket.bind(local)?;
        // SAFETY: The socket is valid.
        to_result(unsafe { bindings::kernel_listen(socket.as_raw(), backlog.try_into()?) })?;
        Ok(Listener(socket))
    }

    /// Starts to connect `addresses`. A local port of zero stands for any.
    pub fn connect(&self, addresses: AddressPair, _: &MaySleep) -> Result<Stream> {
        let socket = Socket::new(&self.namespace, addresses.local, self.tos)?;
        socket.bind(addresses.local)?;
        let mut remote = address::to_raw(addresses.remote);
        let (size, flags) = (size_of_val(&remote) as c_int, bindings::O_NONBLOCK as c_int);
        // SAFETY: The socket is valid, and the address has that size.
        let started = to_result(unsafe {
            bindings::kernel_connect(socket.as_raw(), (&raw mut remote).cast(), size, flags)
        });
        // A connection to this machine can be refused, or made, before the call returns.
        if let Some(error) = started.err().filter(|error| *error != EINPROGRESS) {
            return Err(error);
        }
        let local = socket.local()?;
        Ok(Stream {
            socket,
            addresses: AddressPair { local, ..addresses },
        })
    }
}

/// A listening socket.
pub struct Listener(Socket);

impl Listener {
    /// Wakes `waker`, and no other, now and whenever there may be a connection to accept.
    pub fn watch(&mut self, waker: &Waker) -> Result {
        self.0.watch(waker)
    }

    /// Takes a connection. It fails with `EAGAIN` if there is none, and with `ENOTCONN` for one
    /// that has already been reset.
    pub fn accept(&self, _: &MaySleep) -> Result<Stream> {
        let (raw, flags) = (self.0.as_raw(), bindings::O_NONBLOCK as c_int);
        // SAFETY: The listener is a valid TCP socket, so this makes another, with no file.
        let socket = unsafe { Socket::create(|out| bindings::kernel_accept(raw, out, flags)) }?;
        let (local, remote) = (socket.local()?, socket.remote()?);
        let addresses = AddressPair { local, remote };
        Ok(Stream { socket, addresses })
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct AddressPair {
    /// This one.
    pub local: SocketAddr,
    /// The peer.
    pub remote: SocketAddr,
}

/// A place in both directions of a connection, as TCP's sequence numbers.
#[derive(Clone, Copy, Debug)]
pub struct SequenceNumbers {
    /// That of the next byte to be given to [`Stream::send`].
    pub send: u32,
    /// That of the next byte that [`Stream::receive`] would return.
    pub receive: u32,
}

/// A connection, from its first SYN on. Dropping it sends a FIN, or a reset if there is unread data.
pub struct Stream {
    socket: Socket,
    addresses: AddressPair,
}

impl Stream {
    /// Wakes `waker`, and no other, now and whenever it connects, has data, or ends.
    pub fn watch(&mut self, waker: &Waker) -> Result {
        self.socket.watch(waker)
    }

    /// Its addresses.
    pub fn addresses(&self) -> AddressPair {
        self.addresses
    }

    /// Whether its SYN has yet to be answered. If the answer was bad, [`Self::send`] says so.
    pub fn is_connecting(&self) -> bool {
        // SAFETY: The socket is valid.
        unsafe { bindings::tcp_sock_is_connecting(self.socket.sock()) }
    }

    /// How far this end has written and read.
    pub fn sequence_numbers(&mut self) -> SequenceNumbers {
        // SAFETY: It is a valid TCP socket.
        unsafe {
            SequenceNumbers {
                send: bindings::tcp_sock_write_seq(self.socket.sock()),
                receive: bindings::tcp_sock_copied_seq(self.socket.sock()),
            }
        }
    }

    /// Sends `bytes`. If they do not all fit in the socket's buffer, it fails with `ENOBUFS`.
    pub fn send(&mut self, bytes: &[u8], _: &MaySleep) -> Result {
        let mut message = bindings::msghdr {
            msg_flags: bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL,
            ..Default::default()
        };
        let mut iov = bindings::kvec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: The socket is valid, and only reads the one piece, during the call.
        let sent = unsafe {
            let socket = self.socket.as_raw();
            bindings::kernel_sendmsg(socket, &mut message, &mut iov, 1, bytes.len())
        };
        match usize::try_from(sent) {
            Ok(sent) if sent == bytes.len() => Ok(()),
            Err(_) if sent != EAGAIN.to_errno() => Err(Error::from_errno(sent)),
            _ => Err(ENOBUFS),
        }
    }

    /// Reads into `buffer`, and returns the count: zero at the end of the stream. It fails with
    /// `EAGAIN` if nothing has come.
    pub fn receive(&mut self, buffer: &mut [u8], _: &MaySleep) -> Result<usize> {
        let (mut message, flags) = (bindings::msghdr::default(), bindings::MSG_DONTWAIT as c_int);
        let mut iov = bindings::kvec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: The socket is valid, and only writes the one piece, during the call.
        let count = unsafe {
            let socket = self.socket.as_raw();
            bindings::kernel_recvmsg(socket, &mut message, &mut iov, 1, buffer.len(), flags)
        };
        usize::try_from(count).map_err(|_| Error::from_errno(count))
    }

    /// Ends it with a reset, which frees its addresses at once.
    pub fn reset(self, _: &MaySleep) {
        // SAFETY: The socket is valid and not locked.
        unsafe { bindings::sock_no_linger(self.socket.sock()) }
    }
}
