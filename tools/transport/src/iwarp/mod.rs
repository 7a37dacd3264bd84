// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP above TCP: RDMAP and DDP (RFC 5040, 5041 and 7306) in an [`Endpoint`], and [`mpa`].
//!
//! Endpoints exchange [`Segment`]s over a link that neither loses nor reorders them. A link inside
//! one process hands a segment straight to the other endpoint. One over TCP frames it with [`mpa`].
//! Either way the link says when a segment has arrived, because iWARP acknowledges nothing itself.

mod endpoint;
mod layout;
pub mod mpa;
mod opening;
mod pending;
mod requester;
mod responder;
mod segment;
mod terminate;

pub use endpoint::{Endpoint, RECEIVE_WAIT};
pub use opening::START_WAIT;
pub use segment::{Header, MaskedAtomic, Segment};
pub use terminate::{Cause, Terminate};

use crate::{Payload, Permissions, ResponderError, SendError, SendQueue, Target};

/// The owner of an endpoint's queues and memory. It lends one view of them at a time.
pub trait Host<E> {
    /// A reference to one segment's bytes.
    type Payload: Payload;

    /// Lends the send queue and local memory.
    fn queue(&mut self) -> impl SendQueue<E, Payload = Self::Payload>;

    /// Lends the receive queue and the memory that the peer may use.
    fn target(&mut self) -> impl Target<Payload = Self::Payload>;
}

/// How an endpoint begins (RFC 5044, section 7.1, and RFC 6581).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// It sends when it has something to send.
    Open,
    /// It first says that it is ready to receive, with an empty write. It says so once more if
    /// the peer is then silent for [`START_WAIT`].
    Write,
    /// It first says that it is ready to receive, with an empty read.
    Read,
    /// It sends nothing until the peer has, or for [`START_WAIT`].
    Wait,
}

/// An endpoint's attributes.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many reads and atomics the peer may have outstanding.
    pub ird: u16,
    /// How many reads and atomics it may have outstanding itself.
    pub ord: u16,
    /// What the peer may do. An empty read or write needs no permission.
    pub permissions: Permissions,
    /// How it begins.
    pub start: Start,
}

/// What one call to [`Endpoint::transmit`] did.
#[derive(Debug)]
pub enum Output<P> {
    /// Nothing, until an entry is posted, a segment comes or the link acknowledges one.
    Idle,
    /// It handled an entry, or failed, without offering anything.
    Local,
    /// It offers a segment.
    Segment(Segment<P>),
}

/// What became of a segment that an endpoint was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// The endpoint is done with it.
    Taken,
    /// It needs a receive, and there is none. It must be given again before any that follows it.
    Wait,
    /// The endpoint has stopped, because of it or earlier.
    Refused,
}

/// Why an endpoint stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// One of its own requests failed, or its owner closed it.
    Request(SendError),
    /// It refused something that the peer sent.
    Responder(ResponderError),
    /// The peer sent a Terminate.
    Terminated(Cause),
}

/// An error that an endpoint finds, as the peer and the owner are to hear of it.
#[derive(Clone, Copy, Debug)]
struct Fault {
    cause: Cause,
    failure: Failure,
}

impl Fault {
    fn invalid(cause: Cause) -> Self {
        let failure = Failure::Responder(ResponderError::InvalidRequest);
        Self { cause, failure }
    }
}
