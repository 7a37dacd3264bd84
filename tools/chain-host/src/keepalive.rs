// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the clients that have vanished.
//!
//! An idle RC connection carries no packets, so nothing reports that the peer has lost power or
//! rebooted. The host therefore sends a zero-length RDMA WRITE, which a live adapter acknowledges
//! without telling the client. Otherwise it completes in error, and the connection is dropped.
//!
//! The WRITE shares the connection's one send WQE with the replies; see [`ferrule_chain::counters`].

use std::io;
use std::sync::Arc;

use ferrule_chain::counters::{KEEPALIVE_ACKNOWLEDGED, KEEPALIVE_TICKET, SEND_ENABLE, SEND_TICKET};
use ferrule_chain::{Word, keepalive_header};
use ferrule_verbs::{Control, Cq, Element, Qp, Region, Side};

use crate::instance::ADAPTER_TIMEOUT;

/// The work requests that one keepalive posts to the mirror's send queue, and some to spare.
pub(crate) const MIRROR_DEPTH: u32 = 16;

/// Sends the keepalives of one connection.
pub(crate) struct Keepalive {
    pub(crate) connection: Arc<Qp>,
    pub(crate) send_cq: Arc<Cq>,
    /// The QP that runs the host's WAITs and ENABLEs, and its CQ.
    pub(crate) mirror: Arc<Qp>,
    pub(crate) mirror_cq: Arc<Cq>,
    /// The connection's data segment.
    pub(crate) data: Region,
    /// The connection's send WQE.
    pub(crate) wqe: Region,
    /// The send CQ's count once the last keepalive has completed.
    pub(crate) awaited: u64,
    /// The ticket counter when the host last looked.
    pub(crate) last_ticket: u64,
}

impl Keepalive {
    fn read(&self, word: Word) -> io::Result<u64> {
        self.data
            .memory()
            .load(word.offset().try_into().map_err(io::Error::other)?)
    }

    /// Whether a keepalive has been posted and not yet acknowledged.
    pub(crate) fn is_pending(&self) -> bool {
        (self.read(KEEPALIVE_ACKNOWLEDGED)).is_ok_and(|count| count < self.awaited)
    }

    /// Sends a keepalive, unless a request has come since the last look.
    pub(crate) fn send_if_idle(&mut self) -> io::Result<()> {
        let ticket = self.read(SEND_TICKET)?;
        match std::mem::replace(&mut self.last_ticket, ticket) == ticket {
            true => self.send(),
            false => Ok(()),
        }
    }

    /// Sends a keepalive, unless one is pending or a request arrives at this very moment.
    pub(crate) fn send(&mut self) -> io::Result<()> {
        if self.is_pending() {
            return Ok(());
        }
        let data = |word: Word| self.data.element(word.offset(), 8);
        let max = |word, value| Control::Max(word, value, Element::default());

        // The counter only grows, so this MAX is a compare-and-swap that takes the ticket.
        let ticket = self.read(SEND_TICKET)?;
        let take = Control::Max(data(SEND_TICKET), ticket + 1, data(KEEPALIVE_TICKET));
        self.mirror.control(take, true)?;
        self.mirror_cq.wait(ADAPTER_TIMEOUT)?;
        if self.read(KEEPALIVE_TICKET)? != ticket {
            return Ok(());
        }

        // The adapter does the rest, so that a request which comes now does not wait for this CPU.
        let mut requests = vec![Control::Wait(&self.send_cq, ticket)];
        for (offset, value) in [0, 8].into_iter().zip(keepalive_header()) {
            // A MIN with zero and then a MAX store a word.
            let word = self.wqe.element(offset, 8);
            requests.extend([Control::Min(word, 0, Element::default()), max(word, value)]);
        }
        requests.extend([
            max(data(SEND_ENABLE), ticket + 2),
            Control::Enable(&self.connection, Side::Send, ticket + 1),
            Control::Wait(&self.send_cq, ticket + 1),
            max(data(KEEPALIVE_ACKNOWLEDGED), ticket + 1),
        ]);
        for request in requests {
            self.mirror.control(request, false)?;
        }
        (self.awaited, self.last_ticket) = (ticket + 1, ticket + 1);
        Ok(())
    }
}
