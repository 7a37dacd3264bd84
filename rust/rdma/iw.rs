// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP connection management.
//!
//! The core's connection manager, `iw_cm`, calls `BUG()` if events arrive in the wrong order, and
//! waits for ever if one is missing. A driver therefore never raises events directly. It holds a
//! value for each state, whose methods and destructor raise only the events that may follow:
//!
//! ```text
//! Connect ──begin──▶ Connecting ──establish──▶ Connection ──drop──▶ closed
//!                        └──fail, or drop──▶ failed
//!
//! Listen ──begin──▶ Listening ──report_request──▶ Accept ──establish──▶ Connection
//!                                     └──▶ Manager::reject
//! ```
//!
//! A pending connection request is identified by a [`RequestId`] and never by a pointer, because
//! the core may drop the request silently, or accept or reject it twice.
//!
//! C header: [`include/rdma/iw_cm.h`](srctree/include/rdma/iw_cm.h)

pub(crate) mod callbacks;
mod id;

use crate::{
    prelude::*,
    qp::QueuePair,
    Provider, //
};
use bindings::{
    iw_cm_event_type_IW_CM_EVENT_CLOSE as CLOSE,
    iw_cm_event_type_IW_CM_EVENT_CONNECT_REPLY as REPLY,
    iw_cm_event_type_IW_CM_EVENT_CONNECT_REQUEST as REQUEST,
    iw_cm_event_type_IW_CM_EVENT_ESTABLISHED as ESTABLISHED, //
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

/// The maximum length of private data, in an event or from a consumer.
pub const MAX_PRIVATE_DATA: usize = u8::MAX as usize;

/// The limits on outstanding RDMA reads and atomics of a connection, as the local end sees them
/// (RFC 6581).
#[derive(Clone, Copy, Debug, Default)]
pub struct IrdOrd {
    /// The inbound RDMA read queue depth (IRD): how many the peer may have outstanding.
    pub ird: u8,
    /// The outbound RDMA read queue depth (ORD): how many the local end may have outstanding.
    pub ord: u8,
}

/// The driver's identifier for a connection request that it has reported to a consumer.
pub type RequestId = core::num::NonZeroUsize;

/// The listening and rejecting operations of an iWARP device.
pub trait Manager: Provider<Qp: Endpoint<Self>> {
    /// The driver's data for a listener. Dropping it stops the listening.
    type Listener: Send;

    /// Starts to listen for connection requests.
    ///
    /// Corresponds to the C `iw_cm_listen`.
    fn listen(&self, call: Listen, sleep: &MaySleep) -> Result<Self::Listener>;

    /// Rejects a connection request. The driver may already have forgotten `request_id`.
    ///
    /// Corresponds to the C `iw_cm_reject`.
    fn reject(&self, request_id: RequestId, private_data: &[u8], sleep: &MaySleep) -> Result;
}

/// An iWARP QP, which can be one end of a connection.
///
/// The QP is also a [`Job`], which runs for as long as the QP exists and is woken by
/// [`Init::waker`](crate::qp::Init::waker).
///
/// The core closes a connection by moving the QP to the error state, or to
/// [`SendDrained`](crate::qp::State::SendDrained) for an orderly close.
pub trait Endpoint<T: Provider>: QueuePair<T> + Job {
    /// Starts an active connection.
    ///
    /// Once this method has called [`Connect::begin`], the consumer's call succeeds whatever the
    /// method returns. Otherwise the call fails.
    ///
    /// Corresponds to the C `iw_cm_connect`.
    fn connect(&self, device: &T, call: Connect<'_>, sleep: &MaySleep) -> Result;

    /// Accepts a connection request.
    ///
    /// Unless this method calls [`Accept::establish`] successfully, the consumer's call fails and
    /// [`Manager::reject`] is called for the request.
    ///
    /// Corresponds to the C `iw_cm_accept`.
    fn accept(&self, device: &T, call: Accept<'_>, sleep: &MaySleep) -> Result;

    /// Drops the QP's [`Connecting`] or [`Connection`], and refuses new ones, because the QP is
    /// about to be destroyed.
    ///
    /// `iw_cm` holds a reference to the QP until then, and destruction waits for that reference.
    fn abandon(&self, sleep: &MaySleep);
}

/// The arguments of a consumer's call to listen.
pub struct Listen {
    id: Id,
    /// The factory with which to create the listening socket.
    pub sockets: SocketFactory,
    /// The address to listen at, which may be a wildcard.
    pub local: SocketAddr,
    /// Whether an IPv6 wildcard excludes IPv4 connections.
    pub v6_only: bool,
    /// The maximum number of connection requests that may wait for the consumer.
    pub backlog: u32,
}

impl Listen {
    /// Returns the handle through which the driver reports connection requests.
    pub fn begin(self) -> Listening {
        Listening(self.id)
    }
}

/// A listening `iw_cm_id`. It stays valid after the consumer has stopped listening.
pub struct Listening(Id);

impl Listening {
    /// Reports a connection request (`IW_CM_EVENT_CONNECT_REQUEST`), with the IRD and ORD that
    /// would suit the peer.
    ///
    /// The consumer may accept or reject the request before this returns, or never. Fails with
    /// `ENOMEM` while the backlog is full.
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
        // SAFETY: The `iw_cm_id` has been given to `iw_create_listen`. If that call failed, or the
        // consumer has stopped listening, the core rejects the request or drops the event.
        unsafe { self.0.raise(REQUEST, event) }
    }
}

/// The state that [`Connect`] and [`Accept`] share.
struct Call<'a> {
    id: Id,
    /// Set once an event has been or will be raised, after which the consumer's call must not fail.
    committed: &'a Cell<bool>,
}

impl Call<'_> {
    fn commit(self) -> Id {
        self.committed.set(true);
        self.id
    }
}

/// The arguments of a consumer's call to connect.
///
/// Corresponds to the C `struct iw_cm_conn_param`.
#[doc(alias = "iw_cm_conn_param")]
pub struct Connect<'a> {
    call: Call<'a>,
    /// The factory with which to create the socket.
    pub sockets: SocketFactory,
    /// The local and remote addresses.
    pub addresses: AddressPair,
    /// The requested IRD and ORD, which are within the device's limits.
    pub ird_ord: IrdOrd,
    /// The private data for the peer, of at most [`MAX_PRIVATE_DATA`] bytes.
    pub private_data: &'a [u8],
}

impl Connect<'_> {
    /// Makes the consumer's call succeed. The returned [`Connecting`] later reports the outcome.
    pub fn begin(self) -> (Connecting, SocketFactory) {
        // INVARIANT: The call now succeeds, and no event has been raised.
        (Connecting(Some(self.call.commit())), self.sockets)
    }
}

/// An active connection attempt, for which the consumer awaits `IW_CM_EVENT_CONNECT_REPLY`.
///
/// Dropping it reports failure with `ECONNABORTED`.
///
/// # Invariants
///
/// If the `iw_cm_id` is present, `iw_connect` succeeds for it, and no event has been raised on it.
///
/// # Examples
///
/// ```
/// use kernel_ext::tcp::Stream;
/// use rdma::iw::{Connecting, Connection, IrdOrd};
///
/// /// Reports the outcome of the MPA exchange on `stream`. Either arm consumes `attempt`.
/// fn finish(attempt: Connecting, stream: &Stream, reply: Result<IrdOrd>) -> Option<Connection> {
///     match reply {
///         Ok(ird_ord) => attempt.establish(stream.addresses(), ird_ord, &[]).ok(),
///         Err(error) => {
///             attempt.fail(error, &[]);
///             None
///         }
///     }
/// }
/// ```
pub struct Connecting(Option<Id>);

impl Connecting {
    /// Raises `IW_CM_EVENT_CONNECT_REPLY`, unless it has been raised already. On failure the core
    /// has queued nothing, and the call may be repeated.
    fn reply(&mut self, event: Event<'_>) -> Result<Id> {
        let id = self.0.as_ref().ok_or(EINVAL)?;
        // SAFETY: By the type invariant the core awaits this event.
        unsafe { id.raise(REPLY, event) }?;
        self.0.take().ok_or(EINVAL)
    }

    /// Reports that the connection is established. If that fails, the consumer receives
    /// `ECONNABORTED` instead.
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

    /// Reports that the attempt has failed.
    ///
    /// rdma_cm turns `ECONNREFUSED` and `ECONNRESET` into `RDMA_CM_EVENT_REJECTED`, and `ETIMEDOUT`
    /// into `RDMA_CM_EVENT_UNREACHABLE`.
    pub fn fail(mut self, error: Error, private_data: &[u8]) {
        // The core may fail to allocate a copy of the private data. An event with none needs no
        // allocation.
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

/// The arguments of a consumer's call to accept a connection request.
///
/// Corresponds to the C `struct iw_cm_conn_param`.
#[doc(alias = "iw_cm_conn_param")]
pub struct Accept<'a> {
    call: Call<'a>,
    /// The request to accept, which the driver may already have forgotten.
    pub request_id: RequestId,
    /// The requested IRD and ORD, which are within the device's limits.
    pub ird_ord: IrdOrd,
    /// The private data for the peer, of at most [`MAX_PRIVATE_DATA`] bytes.
    pub private_data: &'a [u8],
}

impl Accept<'_> {
    /// Raises `IW_CM_EVENT_ESTABLISHED`, and makes the consumer's call succeed.
    pub fn establish(self, ird_ord: IrdOrd) -> Result<Connection> {
        let event = Event {
            ird_ord,
            ..Event::default()
        };
        // SAFETY: This is the first call of `iw_accept` for the `iw_cm_id`, and it now succeeds.
        unsafe { self.call.id.raise(ESTABLISHED, event) }?;
        // INVARIANT: `IW_CM_EVENT_ESTABLISHED` was raised above.
        Ok(Connection(self.call.commit()))
    }
}

/// An established connection.
///
/// Dropping it raises `IW_CM_EVENT_CLOSE`. By then the state of the QP must show that the
/// connection has ended.
///
/// # Invariants
///
/// Exactly one event has been raised on the `iw_cm_id`, and it reported an established connection.
pub struct Connection(Id);

impl Drop for Connection {
    fn drop(&mut self) {
        // Raising cannot fail, because the core has preallocated the work item for this event.
        // SAFETY: By the type invariant `IW_CM_EVENT_CLOSE` may follow, and it is the last event.
        let _ = unsafe { self.0.raise(CLOSE, Event::default()) };
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_iw)]
mod tests {
    use super::*;
    use core::net::Ipv4Addr;

    /// A fake `iw_cm` that records events, and that fails to allocate private data.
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
        // SAFETY: Guaranteed by the safety requirements of this function.
        unsafe { (*id.cast::<FakeIwCm>()).references += STEP };
    }

    /// # Safety
    ///
    /// `id` must start a `FakeIwCm` that nothing else uses meanwhile, and `event` must be valid.
    unsafe extern "C" fn record(
        id: *mut bindings::iw_cm_id,
        event: *mut bindings::iw_cm_event,
    ) -> c_int {
        // SAFETY: Guaranteed by the safety requirements of this function.
        let (core, event) = unsafe { (&mut *id.cast::<FakeIwCm>(), &*event) };
        to_errno(|| match event.private_data_len {
            0 => Ok(core.events.push((event.event, event.status), GFP_KERNEL)?),
            _ => Err(ENOMEM),
        })
    }

    /// Returns true if `act` raises exactly the `expected` events and drops its reference.
    fn causes(act: impl FnOnce(Connecting), expected: &[(u32, c_int)]) -> bool {
        // SAFETY: The structure consists of integers, pointers and optional functions, so zero is
        // valid.
        let mut id: bindings::iw_cm_id = unsafe { core::mem::zeroed() };
        id.add_ref = Some(count::<1>);
        id.rem_ref = Some(count::<-1>);
        id.event_handler = Some(record);
        let mut core = FakeIwCm {
            id,
            references: 0,
            events: KVec::new(),
        };
        // SAFETY: No test lets the `iw_cm_id` outlive `act`.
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
    fn a_connect_raises_exactly_one_reply() {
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
