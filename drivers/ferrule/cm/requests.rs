// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests that await a consumer's answer.
//!
//! They belong to the device, because a consumer may answer after it has stopped listening. They
//! expire, because the core drops some without telling the driver.

use super::{
    Channel,
    CONSUMER_LIMIT, //
};
use ferrule_hw::mpa::Header;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Job,
        Task,
        Waker, //
    }, //
};
use rdma::iw::RequestId;

struct Waiting {
    channel: Channel,
    request: Header,
    deadline: Deadline,
}

struct State {
    /// Tickets only rise, so the first is the oldest.
    waiting: RBTree<RequestId, Waiting>,
    next: RequestId,
}

#[pin_data]
pub(crate) struct Requests {
    #[pin]
    state: Mutex<State>,
}

impl Requests {
    pub(crate) fn start(sibling: &Waker) -> Result<Arc<Task<Self>>> {
        let state = State {
            waiting: RBTree::new(),
            next: RequestId::MIN,
        };
        let task = Task::new(sibling, |_| {
            Ok(try_pin_init!(Self { state <- new_mutex!(state) }))
        })?;
        Ok(Arc::new(task, GFP_KERNEL)?)
    }

    /// Takes the channel out of `place` and keeps it, if `offer` succeeds in passing its ticket on.
    pub(super) fn add(
        this: &Task<Self>,
        place: &mut Option<Channel>,
        request: Header,
        offer: impl FnOnce(RequestId, &Channel) -> Result,
    ) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        // An answer that comes at once waits for this lock.
        let mut state = this.state.lock();
        let ticket = state.next;
        state.next = ticket.checked_add(1).ok_or(EOVERFLOW)?;
        offer(ticket, place.as_ref().ok_or(EINVAL)?)?;
        let waiting = Waiting {
            channel: place.take().ok_or(EINVAL)?,
            request,
            deadline: Deadline::after(CONSUMER_LIMIT),
        };
        state.waiting.insert(node.into_node(ticket, waiting));
        this.wake();
        Ok(())
    }

    /// Takes a request, to answer it. It fails with `ECONNRESET` if that has expired.
    pub(crate) fn take(&self, ticket: RequestId) -> Result<(Channel, Header)> {
        let waiting = self
            .state
            .lock()
            .waiting
            .remove(&ticket)
            .ok_or(ECONNRESET)?;
        Ok((waiting.channel, waiting.request))
    }
}

impl Job for Requests {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        loop {
            let mut state = self.state.lock();
            let (&ticket, oldest) = state.waiting.iter().next()?;
            if !oldest.deadline.has_passed() {
                return Some(oldest.deadline);
            }
            let expired = state.waiting.remove(&ticket)?;
            drop(state);
            let _ = expired.channel.reject(&expired.request, &[], sleep);
        }
    }
}
