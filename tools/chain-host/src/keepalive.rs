// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keepalives, which detect clients that have gone without disconnecting.
//!
//! An idle RC connection carries no packets, so nothing reports that the peer has lost power or
//! rebooted. The server's process, called the *host*, therefore sends a zero-length RDMA WRITE,
//! which a live adapter acknowledges without telling the client. If the peer has gone, the WRITE
//! completes in error, and the server drops the connection.
//!
//! The WRITE shares the client QP's one send WQE with the replies; see [`ferrule_chain::counters`].

use std::io;
use std::sync::Arc;

use ferrule_chain::counters::{
    KEEPALIVE_ACKNOWLEDGED, KEEPALIVE_SEND_WAIT, SEND_ENABLE, SEND_WAIT,
};
use ferrule_chain::{Word, keepalive_header};
use ferrule_verbs::{ControlWr, Cq, Mr, Qp, Sge, Side};

use crate::ADAPTER_TIMEOUT;

/// The depth of the host QP's send queue, which must hold all work requests of one keepalive.
pub(crate) const HOST_QP_DEPTH: u32 = 16;

/// Sends the keepalives of one connection.
pub(crate) struct Keepalive {
    pub(crate) client_qp: Arc<Qp>,
    pub(crate) send_cq: Arc<Cq>,
    /// The QP on which the host posts its WAITs, ENABLEs, MAXs and MINs.
    pub(crate) host_qp: Arc<Qp>,
    pub(crate) host_cq: Arc<Cq>,
    /// The MR of the connection's data segment, which holds the counters.
    pub(crate) data: Mr,
    /// The MR of the client QP's send WQE.
    pub(crate) wqe: Mr,
    /// The number of completions that the send CQ will have had once the last keepalive completes.
    pub(crate) expected_completions: u64,
    /// The value of [`SEND_WAIT`] at the last check. A request increments that counter.
    pub(crate) last_sequence: u64,
}

impl Keepalive {
    fn read(&self, word: Word) -> io::Result<u64> {
        self.data
            .memory()
            .load(word.offset().try_into().map_err(io::Error::other)?)
    }

    /// Returns whether a keepalive has been posted and not yet acknowledged.
    pub(crate) fn is_pending(&self) -> bool {
        (self.read(KEEPALIVE_ACKNOWLEDGED)).is_ok_and(|count| count < self.expected_completions)
    }

    /// Sends a keepalive, unless the client has sent a request since the last check.
    pub(crate) fn send_if_idle(&mut self) -> io::Result<()> {
        let sequence = self.read(SEND_WAIT)?;
        match std::mem::replace(&mut self.last_sequence, sequence) == sequence {
            true => self.send(),
            false => Ok(()),
        }
    }

    /// Sends a keepalive, unless one is pending or a request takes the send WQE first.
    pub(crate) fn send(&mut self) -> io::Result<()> {
        if self.is_pending() {
            return Ok(());
        }
        let data = |word: Word| self.data.sge(word.offset(), 8);
        let max = |word, value| ControlWr::Max(word, value, Sge::default());

        // The counter only grows, so this MAX acts as a compare-and-swap that takes the sequence
        // number.
        let sequence = self.read(SEND_WAIT)?;
        let take = ControlWr::Max(data(SEND_WAIT), sequence + 1, data(KEEPALIVE_SEND_WAIT));
        self.host_qp.post_control(take, true)?;
        self.host_cq.wait(ADAPTER_TIMEOUT)?;
        if self.read(KEEPALIVE_SEND_WAIT)? != sequence {
            return Ok(());
        }

        // The adapter does the rest, so that a request that arrives now does not wait for this CPU.
        let mut requests = vec![ControlWr::Wait(&self.send_cq, sequence)];
        for (offset, value) in [0, 8].into_iter().zip(keepalive_header()) {
            // A MIN with zero followed by a MAX with `value` stores `value` in the word.
            let word = self.wqe.sge(offset, 8);
            requests.extend([ControlWr::Min(word, 0, Sge::default()), max(word, value)]);
        }
        requests.extend([
            max(data(SEND_ENABLE), sequence + 2),
            ControlWr::Enable(&self.client_qp, Side::Send, sequence + 1),
            ControlWr::Wait(&self.send_cq, sequence + 1),
            max(data(KEEPALIVE_ACKNOWLEDGED), sequence + 1),
        ]);
        for request in requests {
            self.host_qp.post_control(request, false)?;
        }
        (self.expected_completions, self.last_sequence) = (sequence + 1, sequence + 1);
        Ok(())
    }
}
