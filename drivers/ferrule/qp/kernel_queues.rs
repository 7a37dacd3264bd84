// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send and receive queues of a kernel consumer.

use super::{
    Both,
    Located, //
};
use crate::{
    adapter::Adapter,
    cq::{
        Cq,
        KernelCq, //
    },
    device::Ferrule,
    ring::Ring,
    user_ring::Placement, //
};
use ferrule_hw::{
    cmd::Reflush,
    cqe::{
        Completion,
        Source, //
    },
    doorbell,
    queue::{
        self,
        Full,
        Slot, //
    },
    regs,
    ring::{
        Depth,
        BLOCK_WORDS, //
    },
    sqe::SendEntry,
    Cqn,
    Qpn,
    Sge, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::qp::{
    Init,
    State, //
};

pub(super) type SendQueue = queue::SendQueue<KVVec<Slot>>;
pub(super) type ReceiveQueue = queue::ReceiveQueue<KVVec<Slot>>;

/// One queue's ring, and the completion queue that it reports to.
struct Half {
    qpn: Qpn,
    ring: Ring,
    doorbell: usize,
    cq: Arc<KernelCq>,
}

impl Half {
    fn new(
        device: &Ferrule<'_>,
        qpn: Qpn,
        depth: Depth,
        doorbell: usize,
        cq: &Cq<'_>,
    ) -> Result<Self> {
        Ok(Self {
            qpn,
            ring: Ring::new(device.adapter.pdev(), depth, BLOCK_WORDS)?,
            doorbell,
            cq: cq.kernel()?.clone(),
        })
    }

    fn locate(&self) -> Located {
        (Placement::of(&self.ring), self.ring.record_address())
    }

    /// Forgets what the adapter has been told and what it has answered.
    fn clear(&self) {
        self.cq.purge(self.qpn);
        self.ring.set_record(0);
    }
}

impl Drop for Half {
    fn drop(&mut self) {
        // No entry may be left for the next queue pair with this number.
        self.clear();
    }
}

#[pin_data]
pub(super) struct KernelQueues {
    halves: Both<Half>,
    #[pin]
    send: SpinLockIrq<SendQueue>,
    #[pin]
    receive: SpinLockIrq<ReceiveQueue>,
    qkey: Atomic<u32>,
    /// The consumer has moved the queue pair to the error state.
    flushing: AtomicFlag,
}

fn slots(count: u32) -> Result<KVVec<Slot>> {
    Ok(KVVec::from_elem(
        Slot::default(),
        count.try_into()?,
        GFP_KERNEL,
    )?)
}

impl KernelQueues {
    pub(super) fn new(
        device: &Ferrule<'_>,
        init: &Init<'_, Ferrule<'_>>,
        qpn: Qpn,
        Both { send, receive }: Both<Depth>,
    ) -> Result<Pin<KBox<Self>>> {
        let send_doorbell = regs::KERNEL_SEND_PAGE.offset();
        let receive_doorbell = regs::KERNEL_RECEIVE_PAGE.offset() + doorbell::receive_offset(qpn);
        let halves = Both {
            send: Half::new(device, qpn, send, send_doorbell, init.send_cq)?,
            receive: Half::new(device, qpn, receive, receive_doorbell, init.receive_cq)?,
        };
        let sender = SendQueue::new(qpn, send, slots(SendQueue::capacity(send))?);
        let receiver = ReceiveQueue::new(qpn, receive, slots(ReceiveQueue::capacity(receive))?);
        let (sender, receiver) = sender.zip(receiver).ok_or(EINVAL)?;
        let queues = pin_init!(Self {
            halves,
            send <- new_spinlock_irq!(sender.in_format(device.format)),
            receive <- new_spinlock_irq!(receiver.in_format(device.format)),
            qkey: Atomic::new(0),
            flushing: AtomicFlag::new(false),
        });
        KBox::pin_init(queues, GFP_KERNEL)
    }

    pub(super) fn locate(&self) -> Both<Located> {
        Both {
            send: self.halves.send.locate(),
            receive: self.halves.receive.locate(),
        }
    }

    pub(super) fn qkey(&self) -> u32 {
        self.qkey.load(Relaxed)
    }

    pub(super) fn is_flushing(&self) -> bool {
        self.flushing.load(Relaxed)
    }

    /// Follows a change that the adapter has made.
    pub(super) fn modified(&self, adapter: &Adapter<'_>, state: State, qkey: Option<u32>) {
        if let Some(qkey) = qkey {
            self.qkey.store(qkey, Relaxed);
        }
        if state == State::Reset {
            self.halves.send.clear();
            self.halves.receive.clear();
            self.send.lock().reset();
            self.receive.lock().reset();
        }
        self.flushing.store(state == State::Error, Relaxed);
        self.reflush(adapter);
    }

    /// Has the adapter flush all that has been posted, if the queue pair is in the error state.
    ///
    /// A poster calls this after it has released its queue's lock, and `modified` takes that lock
    /// after it has set `flushing`. So either the poster sees the flag, or `modified` its requests.
    fn reflush(&self, adapter: &Adapter<'_>) {
        if !self.is_flushing() {
            return;
        }
        let send_producer = self.send.lock().producer();
        let receive_producer = self.receive.lock().producer();
        let command = Reflush {
            qpn: self.halves.send.qpn,
            send_producer,
            receive_producer,
        };
        // It fails only if the adapter has been stopped, which has been logged.
        let _ = adapter.submit(command);
    }

    /// Posts `entries` up to the first that fails, and rings once for them all.
    pub(super) fn post_send(
        &self,
        adapter: &Adapter<'_>,
        mut entries: impl Iterator<Item = Result<(u64, SendEntry)>>,
    ) -> Result {
        adapter.check()?;
        let (half, mut queue) = (&self.halves.send, self.send.lock());
        let result = entries.try_for_each(|entry| {
            let (id, entry) = entry?;
            queue.post(&half.ring, id, &entry).map_err(|Full| ENOMEM)
        });
        adapter
            .registers
            .ring(&half.ring, half.doorbell, queue.doorbell());
        drop(queue);
        self.reflush(adapter);
        result
    }

    /// Posts `buffers` up to the first that fails, and rings once for them all.
    pub(super) fn post_receive(
        &self,
        adapter: &Adapter<'_>,
        mut buffers: impl Iterator<Item = Result<(u64, Sge)>>,
    ) -> Result {
        adapter.check()?;
        let (half, mut queue) = (&self.halves.receive, self.receive.lock());
        let result = buffers.try_for_each(|buffer| {
            let (id, buffer) = buffer?;
            queue.post(&half.ring, id, buffer).map_err(|Full| ENOMEM)
        });
        adapter
            .registers
            .ring(&half.ring, half.doorbell, queue.doorbell());
        drop(queue);
        self.reflush(adapter);
        result
    }

    /// Ends the request that `entry`, from `cqn`, names, and returns its identifier.
    pub(super) fn retire(&self, cqn: Cqn, entry: &Completion) -> Option<u64> {
        match entry.source {
            Source::Send if cqn == self.halves.send.cq.cqn => self.send.lock().retire(entry.index),
            Source::Receive if cqn == self.halves.receive.cq.cqn => {
                self.receive.lock().retire(entry.index)
            }
            _ => None,
        }
    }
}
