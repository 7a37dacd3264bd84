// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The connection requests that wait for a consumer to accept or reject them.
//!
//! They belong to the device and not to a listener, because a consumer may answer after it has
//! stopped listening. They expire, because the RDMA core drops some without telling the driver.
//!
//! # Lock order
//!
//! `ConnectRequests::state` comes after `Listener::handshakes` and `IwarpQp::connection`.

use crate::{
    objects::cm::mpa_socket::MpaSocket,
    prelude::*, //
};
use ferrule_hw::mpa;
use kernel::{
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    time::Delta, //
};
use kernel_ext::task::{
    Deadline,
    Job,
    Task,
    Waker, //
};
use rdma::iw;

/// How long a consumer may take to accept or reject a request. Initiators give up sooner.
const CONSUMER_TIMEOUT: Delta = Delta::from_secs(20);

struct PendingRequest {
    socket: MpaSocket,
    header: mpa::Header,
    deadline: Deadline,
}

struct State {
    /// Identifiers only increase, so the first entry is the oldest.
    pending: RBTree<iw::RequestId, PendingRequest>,
    next_id: iw::RequestId,
}

/// A device's unanswered connection requests. Its job rejects those that have expired.
#[pin_data]
pub(crate) struct ConnectRequests {
    #[pin]
    state: Mutex<State>,
}

impl ConnectRequests {
    /// Creates an empty set, and starts its job for the device whose monitor `monitor` wakes.
    pub(crate) fn start(monitor: &Waker) -> Result<Arc<Task<Self>>> {
        let state = State {
            pending: RBTree::new(),
            next_id: iw::RequestId::MIN,
        };
        let task = Task::new(monitor, |_| {
            Ok(try_pin_init!(Self { state <- new_mutex!(state) }))
        })?;
        Ok(Arc::new(task, GFP_KERNEL)?)
    }

    /// Calls `report` to tell the consumer of a new request. If that succeeds, this takes the
    /// connection out of `socket` and keeps it until the request is answered or expires.
    pub(super) fn add(
        this: &Task<Self>,
        socket: &mut Option<MpaSocket>,
        header: mpa::Header,
        report: impl FnOnce(iw::RequestId, &MpaSocket) -> Result,
    ) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        // The lock is held across `report`, so that a consumer that answers at once finds the
        // request.
        let mut state = this.state.lock();
        let id = state.next_id;
        state.next_id = id.checked_add(1).ok_or(EOVERFLOW)?;
        report(id, socket.as_ref().ok_or(EINVAL)?)?;
        let request = PendingRequest {
            socket: socket.take().ok_or(EINVAL)?,
            header,
            deadline: Deadline::after(CONSUMER_TIMEOUT),
        };
        state.pending.insert(node.into_node(id, request));
        this.wake();
        Ok(())
    }

    /// Removes a request so that it can be answered. Fails with `ECONNRESET` if it has expired.
    pub(crate) fn take(&self, id: iw::RequestId) -> Result<(MpaSocket, mpa::Header)> {
        let request = self.state.lock().pending.remove(&id).ok_or(ECONNRESET)?;
        Ok((request.socket, request.header))
    }
}

impl Job for ConnectRequests {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        loop {
            let mut state = self.state.lock();
            let (&id, oldest) = state.pending.iter().next()?;
            if !oldest.deadline.has_passed() {
                return Some(oldest.deadline);
            }
            let expired = state.pending.remove(&id)?;
            drop(state);
            let _ = expired.socket.reject(&expired.header, &[], sleep);
        }
    }
}
