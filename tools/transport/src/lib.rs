// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RoCEv2 and iWARP, with no I/O and no clock.
//!
//! A RoCEv2 connection, reliable or not, is a [`Requester`] and a [`Responder`]
//! at each end. Their owner moves [`Packet`]s between the ends, says what time
//! it is, and gives access to queues and memory through [`SendQueue`] and
//! [`Target`]. Unreliable datagrams are in [`datagram`], and [`roce`] turns
//! packets into Ethernet frames and back. [`iwarp`] uses the same two traits.
//!
//! A packet's payload is whatever the owner uses to refer to bytes. The state
//! machines look only at its length and never keep it: a retransmission asks
//! for the bytes again.
//!
//! Times are durations since any fixed origin. Where no RFC is named, section
//! numbers refer to volume 1 of the InfiniBand Architecture Specification.

#![forbid(unsafe_code)]

mod budget;
pub mod datagram;
mod error;
pub mod iwarp;
mod mac;
mod packet;
mod parameters;
mod psn;
mod requester;
mod responder;
pub mod roce;
pub mod tcp;
mod work;

pub use budget::Budget;
pub use error::{ReceiveError, ResponderError, SendError, Violation};
pub use mac::Mac;
pub use packet::{
    Atomic, Body, Extent, Flush, Header, Nak, Packet, Payload, Position, Qpn, Remote, Request,
    Response, Rkey, Syndrome, Trailer,
};
pub use parameters::{AckTimeout, Mtu, Permissions, RnrRetry, RnrTimer, Service};
pub use psn::Psn;
pub use requester::{Progress, Requester, RequesterConfig, Tally};
pub use responder::{Responder, ResponderConfig};
pub use work::{Arrival, Fence, MAX_MESSAGE, Operation, Right, SendQueue, Target, Work};

// Every state machine can move to another thread.
const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(Requester<()>, Responder, datagram::Endpoint)>();
    is_send::<(iwarp::Endpoint<()>, tcp::Offload)>();
};
