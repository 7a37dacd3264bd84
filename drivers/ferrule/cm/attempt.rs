// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The active side, from the first SYN to the reply.

use super::{
    Channel,
    PEER_LIMIT, //
};
use ferrule_hw::mpa::{
    Header,
    Kind,
    Local,
    Terms, //
};
use kernel::prelude::*;
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Waker, //
    },
    tcp::{
        AddressPair,
        SocketFactory, //
    }, //
};
use rdma::iw::MAX_PRIVATE_DATA;

/// How far an attempt has come.
pub(crate) enum Progress {
    Waiting(Deadline),
    Accepted(Channel, Terms),
    Rejected(Channel),
}

/// One TCP connection of an attempt.
struct Try {
    channel: Channel,
    /// The request has been sent.
    asked: bool,
    deadline: Deadline,
}

/// An attempt to connect. Dropping it gives up.
pub(crate) struct Attempt {
    network: SocketFactory,
    ends: AddressPair,
    local: Local,
    request: Header,
    private_data: KVec<u8>,
    current: Option<Try>,
}

impl Attempt {
    /// An attempt that tries `standard` MPA first, or else only ERDMA's. It has sent nothing yet.
    pub(crate) fn new(
        network: SocketFactory,
        ends: AddressPair,
        local: Local,
        standard: bool,
        private_data: KVec<u8>,
    ) -> Self {
        let request = match standard {
            true => local.standard_request(),
            false => local.erdma_request(),
        };
        Self {
            network,
            ends,
            local,
            request,
            private_data,
            current: None,
        }
    }

    fn dial(&self, waker: &Waker, sleep: &MaySleep) -> Result<Try> {
        let mut stream = match self.network.connect(self.ends, sleep) {
            // rdma_cm chose the port, and does not know which ones TCP is using.
            Err(error) if error == EADDRINUSE || error == EADDRNOTAVAIL => {
                let mut ends = self.ends;
                ends.local.set_port(0);
                self.network.connect(ends, sleep)
            }
            result => result,
        }?;
        stream.watch(waker)?;
        Ok(Try {
            channel: Channel::new(stream),
            asked: false,
            deadline: Deadline::after(PEER_LIMIT),
        })
    }

    /// Sends the request when it can, and returns the reply when that has come.
    fn exchange(&self, current: &mut Try, sleep: &MaySleep) -> Result<Option<Header>> {
        if !current.asked && !current.channel.stream.is_connecting() {
            let sent = current
                .channel
                .send(&self.request, &self.private_data, sleep);
            sent.map_err(|error| if error == EPIPE { ECONNRESET } else { error })?;
            (current.asked, current.deadline) = (true, Deadline::after(PEER_LIMIT));
        }
        let reply = match current.asked {
            true => current.channel.receive(Kind::Reply, sleep)?,
            false => None,
        };
        match reply {
            None if current.deadline.has_passed() => Err(ETIMEDOUT),
            reply => Ok(reply),
        }
    }

    fn conclude(&self, channel: Channel, reply: &Header) -> Result<Progress> {
        if reply.rejected {
            return Ok(Progress::Rejected(channel));
        }
        match self.local.conclude(&self.request, reply) {
            Ok(terms) if channel.private_data(Kind::Reply).len() <= MAX_PRIVATE_DATA => {
                Ok(Progress::Accepted(channel, terms))
            }
            _ => Err(EPROTO),
        }
    }

    /// Does what can be done now. Anything but [`Progress::Waiting`] ends the attempt.
    pub(crate) fn advance(&mut self, waker: &Waker, sleep: &MaySleep) -> Result<Progress> {
        let mut current = match self.current.take() {
            Some(current) => current,
            None => self.dial(waker, sleep)?,
        };
        let error = match self.exchange(&mut current, sleep) {
            Ok(Some(reply)) => return self.conclude(current.channel, &reply),
            Ok(None) => return Ok(Progress::Waiting(self.current.insert(current).deadline)),
            Err(error) => error,
        };
        // A responder that does not know a revision closes with no reply. ERDMA's is only for IPv4.
        let unknown = error == ECONNRESET && current.channel.is_unanswered();
        current.channel.stream.reset(sleep);
        if !(unknown && self.request.is_standard() && self.ends.remote.is_ipv4()) {
            return Err(error);
        }
        self.request = self.local.erdma_request();
        let next = self.dial(waker, sleep)?;
        Ok(Progress::Waiting(self.current.insert(next).deadline))
    }
}
