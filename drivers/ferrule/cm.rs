// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The iWARP connection manager: TCP connections and their MPA exchange, up to the handover.
//!
//! A socket has one owner at a time. On the passive side that is a [`Listener`] until the request
//! has come, then [`Requests`] until the consumer answers, then the queue pair. On the active side
//! it is the queue pair's [`Attempt`], then the queue pair.

mod attempt;
mod channel;
mod listener;
mod requests;

pub(crate) use attempt::{
    Attempt,
    Progress, //
};
pub(crate) use channel::{
    Channel,
    Peer, //
};
pub(crate) use requests::Requests;

use crate::device::Ferrule;
use core::net::Ipv4Addr;
use ferrule_hw::mpa;
use kernel::{
    prelude::*,
    time::Delta, //
};
use kernel_ext::{
    sync::MaySleep,
    task::Task, //
};
use listener::Listener;
use rdma::iw::{
    self,
    Listen,
    RequestId, //
};

/// How long a peer has for each step: to answer a SYN, to send its request, or to reply.
const PEER_LIMIT: Delta = Delta::from_secs(10);
/// How long a consumer has to answer a request: longer than initiators wait.
const CONSUMER_LIMIT: Delta = Delta::from_secs(20);

/// The core's form of `depths`.
pub(crate) fn reported(depths: mpa::Depths) -> iw::IrdOrd {
    let mpa::Depths { incoming, outgoing } = depths;
    iw::IrdOrd {
        ird: incoming,
        ord: outgoing,
    }
}

impl iw::Manager for Ferrule<'_> {
    type Listener = Option<Task<Listener>>;

    fn listen(&self, mut call: Listen, sleep: &MaySleep) -> Result<Self::Listener> {
        let standard = self.extensions.is_some();
        // The base interface has only IPv4. A wildcard must not fail, since it is for every device.
        if call.local.is_ipv6() && !standard {
            match (call.local.ip().is_unspecified(), call.v6_only) {
                (true, false) => call.local.set_ip(Ipv4Addr::UNSPECIFIED.into()),
                (true, true) => return Ok(None),
                (false, _) => return Err(EAFNOSUPPORT),
            }
        }
        let requests = self.requests.clone().ok_or(EINVAL)?;
        Listener::start(call, requests, standard, &self.adapter.monitor, sleep).map(Some)
    }

    fn reject(&self, ticket: RequestId, private_data: &[u8], sleep: &MaySleep) -> Result {
        let (channel, request) = self.requests.as_ref().ok_or(EINVAL)?.take(ticket)?;
        channel.reject(&request, private_data, sleep)
    }
}
