// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One end of an RDMAP stream: whose turn it is to send, back-pressure, and how the stream ends.

use std::time::Duration;

use super::opening::{Opening, Step};
use super::requester::Requester;
use super::responder::Responder;
use super::{Cause, Config, Failure, Fault, Header, Host, Output, Receipt, Segment, Terminate};
use crate::{Budget, Payload, Permissions, SendError};

/// How long a message may wait for a receive.
pub const RECEIVE_WAIT: Duration = Duration::from_secs(4);

/// The segment that the link was last offered, with the length of its payload.
#[derive(Clone, Copy, Debug)]
enum Offer {
    Request(u32),
    Response(u32),
    Terminate,
}

/// One end of a connection.
///
/// `E` is the owner's record of one send queue entry. Once it has stopped, every entry that it
/// fetched has completed. A receive that it has claimed by then is the owner's to flush.
#[derive(Debug)]
pub struct Endpoint<E> {
    requester: Requester<E>,
    responder: Responder,
    offer: Option<Offer>,
    /// Whether a response goes before a request. They take turns by whole messages.
    responder_first: bool,
    /// When the message that waits for a receive gives up, and what it says then.
    waiting: Option<(Duration, Terminate)>,
    opening: Opening,
    failure: Option<Failure>,
    /// What the peer has yet to hear.
    terminate: Option<Terminate>,
}

impl<E> Endpoint<E> {
    /// Makes an endpoint at the start of its stream.
    pub fn new(config: Config) -> Self {
        Self {
            requester: Requester::new(config.ord, config.start),
            responder: Responder::new(config.ird, config.permissions),
            offer: None,
            responder_first: false,
            waiting: None,
            opening: Opening::new(config.start),
            failure: None,
            terminate: None,
        }
    }

    /// Makes it keep only a few entries in flight while `budget` is spent.
    pub fn within(mut self, budget: &Budget) -> Self {
        self.requester.share = budget.share();
        self
    }

    /// Changes what the peer may do.
    pub fn set_permissions(&mut self, permissions: Permissions) {
        self.responder.permissions = permissions;
    }

    /// Returns why it has stopped, if it has.
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Returns whether a response or a Terminate is waiting to go.
    pub fn has_output(&self) -> bool {
        self.terminate.is_some() || self.responder.has_output()
    }

    /// Returns whether every entry that it fetched has completed, and it owes the peer nothing.
    pub fn is_drained(&self) -> bool {
        self.requester.is_drained() && !self.has_output()
    }

    /// Returns when to call [`expire`](Self::expire). Call that after an acknowledgement too.
    pub fn deadline(&self) -> Option<Duration> {
        (self.opening.deadline()).or(self.waiting.as_ref().map(|(deadline, _)| *deadline))
    }

    /// Returns whether a message waits for a receive.
    pub fn lacks_receive(&self) -> bool {
        self.waiting.is_some()
    }

    /// Does a bounded amount of work. Call it until it is [`Output::Idle`].
    ///
    /// A segment has at most `limit` bytes of payload. It is only an offer: unless the link calls
    /// [`sent`](Self::sent) or [`delivered`](Self::delivered) next, its bytes are offered again.
    pub fn transmit<H: Host<E>>(&mut self, limit: u32, host: &mut H) -> Output<H::Payload> {
        self.offer = None;
        if self.failure.is_some() {
            self.offer = Some(Offer::Terminate);
            let header = self.terminate.map(Header::Terminate);
            return header.map_or(Output::Idle, |header| Output::Segment(header.into()));
        }
        let limit = limit.max(1);
        let turn = self.responder_first && !self.requester.is_midway();
        if self.responder.has_output() && (turn || self.responder.is_midway()) {
            return self.respond(limit, host);
        }
        let output = self.requester.offer(limit, &mut host.queue());
        match &output {
            Ok(Output::Idle) if self.responder.has_output() => return self.respond(limit, host),
            Ok(Output::Segment(segment)) => {
                self.offer = Some(Offer::Request(segment.payload.length()));
            }
            _ => {}
        }
        output.unwrap_or_else(|fault| {
            self.fail(fault.failure, fault.cause.into(), host);
            Output::Local
        })
    }

    fn respond<H: Host<E>>(&mut self, limit: u32, host: &mut H) -> Output<H::Payload> {
        let offered = self.responder.offer(limit, &mut host.target());
        match offered {
            Ok(Some(segment)) => {
                self.offer = Some(Offer::Response(segment.payload.length()));
                Output::Segment(segment)
            }
            Ok(None) => Output::Idle,
            Err((Fault { cause, failure }, request)) => {
                self.fail(failure, Terminate::blaming(cause, &request, 0), host);
                Output::Local
            }
        }
    }

    /// Notes that the link took the segment on offer, which ends at `end` in its stream.
    pub fn sent(&mut self, end: u64) {
        match self.offer.take() {
            Some(Offer::Request(length)) => {
                self.requester.sent(length, end);
                self.responder_first = true;
            }
            Some(Offer::Response(length)) => {
                self.responder.sent(length);
                self.responder_first = false;
            }
            Some(Offer::Terminate) => self.terminate = None,
            None => {}
        }
    }

    /// Completes the requests that end at or before `position` in the link's stream.
    pub fn acknowledge(&mut self, position: u64, host: &mut impl Host<E>) {
        let retired = self.requester.acknowledge(position, &mut host.queue());
        if let Err(fault) = retired {
            self.fail(fault.failure, fault.cause.into(), host);
        }
    }

    /// Notes that the peer took the segment on offer, on a link that has no stream.
    pub fn delivered(&mut self, host: &mut impl Host<E>) {
        self.sent(0);
        self.acknowledge(0, host);
    }

    /// Takes the Terminate that [`transmit`](Self::transmit) would offer.
    pub fn take_terminate(&mut self) -> Option<Header> {
        self.terminate.take().map(Header::Terminate)
    }

    /// Handles the peer's next segment.
    pub fn receive<H: Host<E>>(
        &mut self,
        now: Duration,
        segment: &Segment<H::Payload>,
        host: &mut H,
    ) -> Receipt {
        if self.failure.is_some() {
            return Receipt::Refused;
        }
        (self.requester.muted, self.opening) = (false, Opening::Over);
        let receipt = match segment.header {
            Header::ReadResponse { to, last } => (self.requester)
                .read_response(to, last, segment, &mut host.queue())
                .map(|()| Receipt::Taken),
            Header::AtomicResponse { msn, id, original } => (self.requester)
                .atomic_response((msn, id), original, &mut host.queue())
                .map(|()| Receipt::Taken),
            Header::Terminate(Terminate { cause, quote }) => {
                if let Some(quote) = &quote {
                    (self.requester).blame(quote, cause.send_error(), &mut host.queue());
                }
                self.stop(Failure::Terminated(cause), SendError::Flushed, host);
                Ok(Receipt::Taken)
            }
            _ => self.responder.receive(segment, &mut host.target()),
        };
        let blame = |cause| Terminate::blaming(cause, &segment.header, segment.payload.length());
        match (receipt, &segment.header) {
            (Ok(Receipt::Wait), _) => {
                let deadline = now.saturating_add(RECEIVE_WAIT);
                (self.waiting).get_or_insert_with(|| (deadline, blame(Cause::NO_BUFFER)));
            }
            (Ok(_), Header::Send { .. } | Header::Immediate { .. }) => self.waiting = None,
            (Ok(_), _) => {}
            (Err(fault), _) => self.fail(fault.failure, blame(fault.cause), host),
        }
        receipt.unwrap_or(Receipt::Refused)
    }

    /// Fails if a message has waited too long for a receive. If it finds one instead, the message
    /// can be given again. It also ends a silent start: see [`START_WAIT`](super::START_WAIT).
    pub fn expire(&mut self, now: Duration, host: &mut impl Host<E>) {
        match self.opening.expire(now, self.requester.has_delivered()) {
            Some(Step::Begin) => self.requester.muted = false,
            Some(Step::Greet) => self.requester.greet_again(),
            None => {}
        }
        let expired = self.waiting.take_if(|(deadline, _)| *deadline <= now);
        if let Some((_, terminate)) = expired {
            if !self.responder.claim(&mut host.target()) {
                self.refuse(terminate, host);
            }
        }
    }

    /// Fails because of what [`deframe`](super::mpa::deframe) found.
    pub fn refuse(&mut self, terminate: Terminate, host: &mut impl Host<E>) {
        self.fail(Fault::invalid(terminate.cause).failure, terminate, host);
    }

    /// Stops without telling the peer. The oldest request fails with `error`, and the rest are
    /// flushed. If it had stopped already, this changes nothing.
    pub fn close(&mut self, error: SendError, host: &mut impl Host<E>) {
        if self.failure.is_none() {
            self.stop(Failure::Request(error), error, host);
        }
    }

    fn fail(&mut self, failure: Failure, terminate: Terminate, host: &mut impl Host<E>) {
        if self.failure.is_none() {
            self.terminate = Some(terminate);
            self.stop(failure, SendError::Flushed, host);
        }
    }

    fn stop(&mut self, failure: Failure, error: SendError, host: &mut impl Host<E>) {
        (self.failure, self.offer, self.waiting) = (Some(failure), None, None);
        self.opening = Opening::Over;
        self.responder.stop();
        self.requester.flush(error, &mut host.queue());
    }
}
