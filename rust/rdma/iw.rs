// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP connection management.
//!
//! The core's connection manager, `iw_cm`, stops the machine if events come in the wrong order,
//! and waits for ever if one is missing. So a driver raises none itself. It holds a value for each
//! state, whose methods and destructor raise the events that may follow:
//!
//! ```text
//! Connect ──begin──▶ Connecting ──establish──▶ Connection ──drop──▶ closed
//!                        └──fail, or drop──▶ failed    ▲
//! Listen ──begin──▶ Listening ──offer──▶ Accept ──establish
//!                                  └──▶ Manager::reject
//! ```
//!
//! A request that awaits its answer is named by a [`RequestId`], never by a pointer: the core may drop
//! it without a word, or answer it twice.
//!
//! C header: [`include/rdma/iw_cm.h`](srctree/include/rdma/iw_cm.h)

pub(crate) mod callbacks;
mod id;

use crate::{
    prelude::*,
    qp::QueuePair,
    Provider, //
};
use core::{
    cell::Cell,
    net::SocketAddr, //
};
use id::{
    Event,
    Id, //
};
use kernel_ext::{
    task::Job,
    tcp::{
        AddressPair,
        SocketFactory, //
    }, //
};

/// The most private data that an event can carry, or a consumer give.
pub const MAX_PRIVATE_DATA: usize = u8::MAX as usize;

/// The reads and atomics that may be in flight, as this end sees them.
#[derive(Clone, Copy, Debug, Default)]
pub struct IrdOrd {
    /// The peer's: the IRD.
    pub ird: u8,
    /// Its own: the ORD.
    pub ord: u8,
}

/// The driver's name for a request that it has offered to a consumer. Zero is never one.
pub type RequestId = core::num::NonZeroUsize;

/// A device that makes iWARP connections.
pub trait Manager: Provider<Qp: Endpoint<Self>> {
    /// What listens, until it is dropped.
    type Listener: Send;

    /// Starts to listen.
    fn listen(&self, call: Listen, sleep: &MaySleep) -> Result<Self::Listener>;

    /// Refuses a request. The ticket may be one that the driver no longer knows.
    fn reject(&self, request_id: RequestId, private_data: &[u8], sleep: &MaySleep) -> Result;
}

/// A queue pair that can be an end of a connection.
///
/// Its [`Job`] runs for as long as it exists, woken by [`Init::waker`](crate::qp::Init::waker).
///
/// The core closes a connection by moving the queue pair to the error state, or to
/// [`SendDrained`](crate::qp::State::SendDrained) for an orderly close.
pub trait Endpoint<T: Provider>: QueuePair<T> + Job {
    /// Starts to connect. The result counts only if it does not call [`Connect::begin`].
    fn connect(&self, device: &T, call: Connect<'_>, sleep: &MaySleep) -> Result;

    /// Accepts a request. Unless it calls [`Accept::establish`], the result is the consumer's error,
    /// and [`Manager::reject`] follows.
    fn accept(&self, device: &T, call: Accept<'_>, sleep: &MaySleep) -> Result;

    /// Drops its [`Connecting`] or [`Connection`], and refuses any more, because it is about to be
    /// destroyed. The core holds on to a queue pair until then, and destruction waits for the core.
    fn abandon(&self, sleep: &MaySleep);
}

/// A consumer's call to listen.
pub struct Listen {
    id: Id,
    /// Where to make the socket.
    pub sockets: SocketFactory,
    /// The address, which may be unspecified.
    pub local: SocketAddr,
    /// An unspecified IPv6 address does not stand for IPv4 addresses too.
    pub v6_only: bool,
    /// How many requests may wait for the consumer.
    pub backlog: u32,
}

impl Listen {
    /// The means to offer requests.
    pub fn begin(self) -> Listening {
        Listening(self.id)
    }
}

/// A consumer that listens, or once did.
pub struct Listening(Id);

impl Listening {
    /// Offers a request, with the depths that would suit the peer.
    ///
    /// The answer may come before this returns, or never. It fails with `ENOMEM` while the backlog
    /// is full.
    pub fn report_request(
        &self,
        request_id: RequestId,
        addresses: AddressPair,
        ird_ord: IrdOrd,
        private_data: &[u8],
    ) -> Result {
        let event = Event {
            request_id: Some(request_id),
            addresses: Some(addresses),
            ird_ord,
            private_data,
            ..Event::default()
        };
        // SAFETY: The identifier has been given to `iw_create_listen`. If that call failed, or the
        // consumer has stopped listening, the core rejects the request or drops the event.
        unsafe {
            (self.0).raise(
                bindings::iw_cm_event_type_IW_CM_EVENT_CONNECT_REQUEST,
                event,
            )
        }
    }
}

/// What calls to connect and to accept have in common.
struct Call<'a> {
    id: Id,
    /// Set once an event is certain, after which the call must not fail.
    committed: &'a Cell<bool>,
}

impl Call<'_> {
    fn commit(self) -> Id {
        self.committed.set(true);
        self.id
    }
}

/// A consumer's call to connect.
pub struct Connect<'a> {
    call: Call<'a>,
    /// Where to make the socket.
    pub sockets: SocketFactory,
    /// The addresses.
    pub addresses: AddressPair,
    /// What it asks for, within the device's limits.
    pub ird_ord: IrdOrd,
    /// For the peer: at most [`MAX_PRIVATE_DATA`] bytes.
    pub private_data: &'a [u8],
}

impl Connect<'_> {
    /// Makes the call succeed, and promises the consumer an outcome.
    pub fn begin(self) -> (Connecting, SocketFactory) {
        // INVARIANT: The call now succeeds, and no event has been raised.
        (Connecting(Some(self.call.commit())), self.sockets)
    }
}

/// A consumer that awaits the outcome of its call. Dropping this fails it with `ECONNABORTED`.
///
/// # Invariants
///
/// `iw_connect` succeeds for the identifier, if there still is one, and it has had no event.
pub struct Connecting(Option<Id>);

impl Connecting {
    /// Raises the one reply. If that fails, the core has queued nothing and it may be tried again.
    fn reply(&mut self, event: Event<'_>) -> Result<Id> {
        let id = self.0.as_ref().ok_or(EINVAL)?;
        // SAFETY: By the type invariant the core awaits this event.
        unsafe { id.raise(bindings::iw_cm_event_type_IW_CM_EVENT_CONNECT_REPLY, event) }?;
        self.0.take().ok_or(EINVAL)
    }

    /// Reports success. If that cannot be done, the consumer hears of a failure.
    pub fn establish(
        mut self,
        addresses: AddressPair,
        ird_ord: IrdOrd,
        private_data: &[u8],
    ) -> Result<Connection> {
        let event = Event {
            addresses: Some(addresses),
            ird_ord,
            private_data,
            ..Event::default()
        };
        // INVARIANT: The reply says that the connection is established.
        self.reply(event).map(Connection)
    }

    /// Reports failure. To a consumer `ECONNREFUSED` and `ECONNRESET` are a rejection, and
    /// `ETIMEDOUT` is an unreachable peer.
    pub fn fail(mut self, error: Error, private_data: &[u8]) {
        // The core may have no memory for a copy of the data. It needs none for the event.
        for private_data in [private_data, &[]] {
            let _ = self.reply(Event {
                error: Some(error),
                private_data,
                ..Event::default()
            });
        }
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        let _ = self.reply(Event {
            error: Some(ECONNABORTED),
            ..Event::default()
        });
    }
}

/// A consumer's call to accept a request.
pub struct Accept<'a> {
    call: Call<'a>,
    /// The request, which may be one that the driver no longer knows.
    pub request_id: RequestId,
    /// What it asks for, within the device's limits.
    pub ird_ord: IrdOrd,
    /// For the peer: at most [`MAX_PRIVATE_DATA`] bytes.
    pub private_data: &'a [u8],
}

impl Accept<'_> {
    /// Makes the call succeed, and reports the connection.
    pub fn establish(self, ird_ord: IrdOrd) -> Result<Connection> {
        let event = Event {
            ird_ord,
            ..Event::default()
        };
        // SAFETY: This is the first call of `iw_accept` for the identifier, and it now succeeds.
        unsafe { (self.call.id).raise(bindings::iw_cm_event_type_IW_CM_EVENT_ESTABLISHED, event) }?;
        // INVARIANT: That was the event.
        Ok(Connection(self.call.commit()))
    }
}

/// A consumer that has a connection. Dropping this tells it that the connection has ended, which
/// its queue pair must by then show.
///
/// # Invariants
///
/// The identifier's one event so far says that it is established.
pub struct Connection(Id);

impl Drop for Connection {
    fn drop(&mut self) {
        // It cannot fail: the core has set aside room for this event.
        // SAFETY: By the type invariant this event may follow, and no other will.
        let _ = unsafe {
            (self.0).raise(
                bindings::iw_cm_event_type_IW_CM_EVENT_CLOSE,
                Event::default(),
            )
        };
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_iw)]
mod tests {
    use super::*;
    use bindings::{
        iw_cm_event_type_IW_CM_EVENT_CLOSE as CLOSE,
        iw_cm_event_type_IW_CM_EVENT_CONNECT_REPLY as REPLY, //
    };
    use core::net::Ipv4Addr;

    /// Stands in for the core, which has no memory for private data.
    #[repr(C)]
    struct FakeIwCm {
        id: bindings::iw_cm_id,
        references: i32,
        events: KVec<(u32, c_int)>,
    }

    /// # Safety
    ///
    /// `id` must start a `FakeIwCm` that nothing else uses meanwhile.
    unsafe extern "C" fn count<const STEP: i32>(id: *mut bindings::iw_cm_id) {
        // SAFETY: The caller guarantees it.
        unsafe { (*id.cast::<FakeIwCm>()).references += STEP };
    }

    /// # Safety
    ///
    /// As for [`count`], and `event` must be valid.
    unsafe extern "C" fn record(
        id: *mut bindings::iw_cm_id,
        event: *mut bindings::iw_cm_event,
    ) -> c_int {
        // SAFETY: The caller guarantees both.
        let (core, event) = unsafe { (&mut *id.cast::<FakeIwCm>(), &*event) };
        to_errno(|| match event.private_data_len {
            0 => Ok(core.events.push((event.event, event.status), GFP_KERNEL)?),
            _ => Err(ENOMEM),
        })
    }

    /// Whether `act` causes just the `expected` events, and gives up its reference.
    fn causes(act: impl FnOnce(Connecting), expected: &[(u32, c_int)]) -> bool {
        // SAFETY: It is integers, pointers and optional functions, so zero is valid.
        let mut id: bindings::iw_cm_id = unsafe { core::mem::zeroed() };
        id.add_ref = Some(count::<1>);
        id.rem_ref = Some(count::<-1>);
        id.event_handler = Some(record);
        let mut core = FakeIwCm {
            id,
            references: 0,
            events: KVec::new(),
        };
        // SAFETY: No test lets the identifier outlive `act`.
        act(Connecting(Some(unsafe { Id::get((&raw mut core).cast()) })));
        core.references == 0 && core.events == expected
    }

    fn establish(call: Connecting, private_data: &[u8]) {
        let end = (Ipv4Addr::LOCALHOST, 1).into();
        let addresses = AddressPair {
            local: end,
            remote: end,
        };
        drop(call.establish(addresses, IrdOrd::default(), private_data));
    }

    #[test]
    fn a_call_has_one_reply_however_it_ends() {
        let (aborted, refused) = (ECONNABORTED.to_errno(), ECONNREFUSED.to_errno());
        assert!(causes(drop, &[(REPLY, aborted)]));
        assert!(causes(
            |call| call.fail(ECONNREFUSED, &[]),
            &[(REPLY, refused)]
        ));
        assert!(causes(
            |call| call.fail(ECONNREFUSED, b"why"),
            &[(REPLY, refused)]
        ));
        assert!(causes(
            |call| establish(call, b"hello"),
            &[(REPLY, aborted)]
        ));
    }

    #[test]
    fn a_connection_closes_once() {
        assert!(causes(
            |call| establish(call, &[]),
            &[(REPLY, 0), (CLOSE, 0)]
        ));
    }
}
