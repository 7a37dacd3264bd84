// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ownership of a kernel socket, and of the entry in its wait queue.

use super::address::{
    self,
    Storage, //
};
use crate::{
    bindings,
    net::Namespace,
    task::{
        ScopeRef,
        Waker, //
    }, //
};
use core::{
    net::SocketAddr,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// An entry in a socket's wait queue, like the one that `poll` adds.
///
/// Corresponds to the C `struct wait_queue_entry`.
///
/// # Invariants
///
/// `entry` is on `queue`, which is valid.
#[pin_data(PinnedDrop)]
struct WaitEntry {
    waker: Waker,
    _scope: ScopeRef,
    queue: *mut bindings::wait_queue_head,
    #[pin]
    entry: Opaque<bindings::wait_queue_entry>,
}

impl WaitEntry {
    /// # Safety
    ///
    /// Must only be called by a wait queue, on a `WaitEntry`'s entry.
    unsafe extern "C" fn callback(
        entry: *mut bindings::wait_queue_entry,
        _mode: c_uint,
        _flags: c_int,
        _key: *mut c_void,
    ) -> c_int {
        // SAFETY: The entry is in a `WaitEntry` whose waker is initialised. The caller holds the
        // wait queue's lock, so `remove_wait_queue` cannot return during this call.
        unsafe { &(*container_of!(Opaque::cast_from(entry), Self, entry)).waker }.wake();
        0
    }
}

#[pinned_drop]
impl PinnedDrop for WaitEntry {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The entry is on the queue, by the type invariant.
        unsafe { bindings::remove_wait_queue(self.queue, self.entry.get()) }
    }
}

/// An owned kernel TCP socket. Dropping it closes the socket, and may sleep.
///
/// Corresponds to the C `struct socket`.
///
/// # Invariants
///
/// `raw` is a TCP socket with no file, which only this value releases. `watch`, if set, is on that
/// socket's wait queue.
pub(super) struct Socket {
    raw: NonNull<bindings::socket>,
    watch: Option<Pin<KBox<WaitEntry>>>,
}

// SAFETY: A socket is not tied to a thread.
unsafe impl Send for Socket {}

// SAFETY: A socket has its own lock, and `watch` changes only through `&mut self`.
unsafe impl Sync for Socket {}

impl Socket {
    /// Takes ownership of the socket that `create` stores through its argument.
    ///
    /// # Safety
    ///
    /// Unless it returns an error, `create` must store a TCP socket that has no file and no other
    /// owner.
    pub(super) unsafe fn create(
        create: impl FnOnce(*mut *mut bindings::socket) -> c_int,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        to_result(create(&mut raw))?;
        let raw = NonNull::new(raw).ok_or(EINVAL)?;
        // INVARIANT: The caller guarantees that this is an unowned TCP socket with no file.
        Ok(Self { raw, watch: None })
    }

    /// Creates an unbound socket of the address family of `local`. The socket holds a reference to
    /// `namespace`.
    pub(super) fn new(namespace: &Namespace, local: SocketAddr, tos: u8) -> Result<Self> {
        let family = address::family(local).into();
        let (kind, protocol) = (bindings::sock_type_SOCK_STREAM, bindings::IPPROTO_TCP);
        // SAFETY: The namespace is alive, and this makes a TCP socket with no file.
        let socket = unsafe {
            Self::create(|out| {
                let net = namespace.as_raw();
                bindings::sock_create_kern(net, family, kind as c_int, protocol as c_int, out)
            })
        }?;
        // SAFETY: The socket is new, so it holds no reference to its namespace yet, and the
        // namespace is alive.
        unsafe {
            bindings::sk_net_refcnt_upgrade(socket.sock());
            bindings::sock_set_reuseaddr(socket.sock());
            bindings::tcp_sock_set_nodelay(socket.sock());
            bindings::ip_sock_set_tos(socket.sock(), tos.into());
        }
        if local.is_ipv6() {
            // SAFETY: The socket is an IPv6 socket that nothing else uses yet.
            unsafe { bindings::ip6_sock_set_tclass(socket.sock(), tos) };
        }
        Ok(socket)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::socket {
        self.raw.as_ptr()
    }

    pub(super) fn sock(&self) -> *mut bindings::sock {
        // SAFETY: The socket is valid, and this field changes only when it is released.
        unsafe { (*self.as_raw()).sk }
    }

    pub(super) fn bind(&self, local: SocketAddr) -> Result {
        let mut local = address::to_raw(local);
        let size = size_of::<Storage>() as c_int;
        // SAFETY: The socket is valid, and the address has that size.
        to_result(unsafe { bindings::kernel_bind(self.as_raw(), (&raw mut local).cast(), size) })
    }

    /// Returns the local address.
    pub(super) fn local(&self) -> Result<SocketAddr> {
        let mut out = Storage::default();
        // SAFETY: The socket is valid, and `out` has room for any address.
        to_result(unsafe { bindings::kernel_getsockname(self.as_raw(), (&raw mut out).cast()) })?;
        address::from_raw(&out)
    }

    /// Returns the peer's address, or fails if the socket is not connected.
    pub(super) fn remote(&self) -> Result<SocketAddr> {
        let mut out = Storage::default();
        // SAFETY: The socket is valid, and `out` has room for any address.
        to_result(unsafe { bindings::kernel_getpeername(self.as_raw(), (&raw mut out).cast()) })?;
        address::from_raw(&out)
    }

    /// Wakes `waker` now, and whenever the socket's state changes. It replaces any earlier waker.
    pub(super) fn watch(&mut self, waker: &Waker) -> Result {
        // SAFETY: The socket is valid.
        let queue = unsafe { &raw mut (*self.as_raw()).wq.wait };
        let scope = waker.scope().get()?;
        let watch = pin_init!(WaitEntry {
            waker: waker.clone(),
            _scope: scope,
            queue,
            entry <- Opaque::ffi_init(|entry: *mut bindings::wait_queue_entry| {
                // SAFETY: `entry` is pinned and valid for writes. The callback uses only the waker,
                // which is initialised.
                // INVARIANT: The wait queue is part of the socket, which removes the entry before
                // it is released.
                unsafe {
                    entry.write(bindings::wait_queue_entry {
                        func: Some(WaitEntry::callback),
                        ..Default::default()
                    });
                    bindings::add_wait_queue(*queue, entry);
                }
            }),
        });
        self.watch = Some(KBox::pin_init(watch, GFP_KERNEL)?);
        // Events from before the entry was added would otherwise be missed. Queueing the work is
        // also the memory barrier that `skwq_has_sleeper` pairs with.
        waker.wake();
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.watch = None;
        // SAFETY: This value owns the socket, and nothing is on its queue any more.
        unsafe { bindings::sock_release(self.as_raw()) }
    }
}
