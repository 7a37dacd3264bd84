// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Non-blocking kernel TCP sockets.
//!
//! No call waits for the network, and drivers install no callbacks. A socket wakes a [`Waker`]
//! through an entry in its wait queue, which is removed before the socket is released. The `sk_*`
//! callbacks and `sk_user_data` are never replaced, so an accepted socket inherits nothing from its
//! listener.
//!
//! Dropping a socket closes it, and may sleep.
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

/// Creates sockets in the namespace of one network device, with one IP type of service.
///
/// # Examples
///
/// ```
/// use kernel_ext::{
///     sync::MaySleep,
///     task::Waker,
///     tcp::{AddressPair, SocketFactory, Stream},
/// };
///
/// /// Starts a connection. The job of `waker` runs again when the handshake ends.
/// fn dial(f: &SocketFactory, to: AddressPair, waker: &Waker, sleep: &MaySleep) -> Result<Stream> {
///     let mut stream = f.connect(to, sleep)?;
///     stream.watch(waker)?;
///     Ok(stream)
/// }
/// ```
pub struct SocketFactory {
    namespace: Namespace,
    ifindex: c_int,
    tos: u8,
}

impl SocketFactory {
    /// Creates a factory for `netdev`, or fails with `ENODEV` if its namespace is being destroyed.
    pub fn new(netdev: &NetDevice, tos: u8) -> Result<Self> {
        Ok(Self {
            namespace: netdev.namespace().ok_or(ENODEV)?,
            ifindex: netdev.ifindex(),
            tos,
        })
    }

    /// Returns true if the current task is a kernel thread, or a process in the factory's
    /// namespace.
    pub fn admits_current(&self) -> bool {
        self.namespace.admits_current()
    }

    /// Creates a socket that listens at `local`.
    ///
    /// With a wildcard address the socket is bound to the factory's network device. An IPv6
    /// wildcard also accepts IPv4 connections unless `v6_only` is set.
    ///
    /// Corresponds to the C `kernel_listen`.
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

    /// Starts a connection, and does not wait for it. A local port of zero selects a free port.
    ///
    /// Corresponds to the C `kernel_connect`.
    pub fn connect(&self, addresses: AddressPair, _: &MaySleep) -> Result<Stream> {
        let socket = Socket::new(&self.namespace, addresses.local, self.tos)?;
        socket.bind(addresses.local)?;
        let mut remote = address::to_raw(addresses.remote);
        let (size, flags) = (size_of_val(&remote) as c_int, bindings::O_NONBLOCK as c_int);
        // SAFETY: The socket is valid, and the address has that size.
        let started = to_result(unsafe {
            bindings::kernel_connect(socket.as_raw(), (&raw mut remote).cast(), size, flags)
        });
        // A local connection can be refused or established before the call returns.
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

/// A listening TCP socket.
pub struct Listener(Socket);

impl Listener {
    /// Wakes `waker` now, and whenever a connection may be ready to accept. It replaces any earlier
    /// waker.
    pub fn watch(&mut self, waker: &Waker) -> Result {
        self.0.watch(waker)
    }

    /// Accepts a connection.
    ///
    /// Fails with `EAGAIN` if none is ready, and with `ENOTCONN` if the peer has already reset it.
    ///
    /// Corresponds to the C `kernel_accept`.
    pub fn accept(&self, _: &MaySleep) -> Result<Stream> {
        let (raw, flags) = (self.0.as_raw(), bindings::O_NONBLOCK as c_int);
        // SAFETY: The listener is a valid TCP socket, so `kernel_accept` creates a TCP socket with
        // no file.
        let socket = unsafe { Socket::create(|out| bindings::kernel_accept(raw, out, flags)) }?;
        let (local, remote) = (socket.local()?, socket.remote()?);
        let addresses = AddressPair { local, remote };
        Ok(Stream { socket, addresses })
    }
}

/// The socket addresses of both ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct AddressPair {
    /// The local address and port.
    pub local: SocketAddr,
    /// The peer's address and port.
    pub remote: SocketAddr,
}

/// The current TCP sequence numbers of both directions of a connection.
#[derive(Clone, Copy, Debug)]
pub struct SequenceNumbers {
    /// The sequence number of the next byte given to [`Stream::send`] (`write_seq`).
    pub send: u32,
    /// The sequence number of the next byte that [`Stream::receive`] returns (`copied_seq`).
    pub receive: u32,
}

/// A TCP connection, which may still be in its handshake.
///
/// Dropping it sends a FIN, or a reset if there is unread data.
pub struct Stream {
    socket: Socket,
    addresses: AddressPair,
}

impl Stream {
    /// Wakes `waker` now, and whenever the connection is established, receives data or ends. It
    /// replaces any earlier waker.
    pub fn watch(&mut self, waker: &Waker) -> Result {
        self.socket.watch(waker)
    }

    /// Returns the local and remote addresses.
    pub fn addresses(&self) -> AddressPair {
        self.addresses
    }

    /// Returns true while the TCP handshake is in progress. If the handshake fails, [`Self::send`]
    /// returns the error.
    pub fn is_connecting(&self) -> bool {
        // SAFETY: The socket is valid.
        unsafe { bindings::tcp_sock_is_connecting(self.socket.sock()) }
    }

    /// Returns the sequence numbers up to which this end has written and read.
    pub fn sequence_numbers(&mut self) -> SequenceNumbers {
        // SAFETY: The socket is a valid TCP socket.
        unsafe {
            SequenceNumbers {
                send: bindings::tcp_sock_write_seq(self.socket.sock()),
                receive: bindings::tcp_sock_copied_seq(self.socket.sock()),
            }
        }
    }

    /// Sends `bytes`, or fails with `ENOBUFS` if they do not all fit in the send buffer.
    ///
    /// Corresponds to the C `kernel_sendmsg`.
    pub fn send(&mut self, bytes: &[u8], _: &MaySleep) -> Result {
        let mut message = bindings::msghdr {
            msg_flags: bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL,
            ..Default::default()
        };
        let mut iov = bindings::kvec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: The socket is valid. The call only reads `iov`, and does not keep it.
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

    /// Reads into `buffer`, and returns the number of bytes, which is zero at the end of the
    /// stream.
    ///
    /// Fails with `EAGAIN` if no data has arrived.
    ///
    /// Corresponds to the C `kernel_recvmsg`.
    pub fn receive(&mut self, buffer: &mut [u8], _: &MaySleep) -> Result<usize> {
        let (mut message, flags) = (bindings::msghdr::default(), bindings::MSG_DONTWAIT as c_int);
        let mut iov = bindings::kvec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: The socket is valid. The call writes only within `iov`, and does not keep it.
        let count = unsafe {
            let socket = self.socket.as_raw();
            bindings::kernel_recvmsg(socket, &mut message, &mut iov, 1, buffer.len(), flags)
        };
        usize::try_from(count).map_err(|_| Error::from_errno(count))
    }

    /// Closes the connection with a reset, so that its port does not linger in `TIME_WAIT`.
    pub fn reset(self, _: &MaySleep) {
        // SAFETY: The socket is valid and not locked.
        unsafe { bindings::sock_no_linger(self.socket.sock()) }
    }
}
