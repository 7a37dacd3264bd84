// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send and receive queues of a kernel consumer.

use super::{
    Both,
    Located,
    Shape, //
};
use crate::{
    adapter::Adapter,
    cq::Link,
    device::Ferrule,
    placement::Placement,
    ring::Ring,
    srq::Srq,
    work, //
};
use ferrule_hw::{
    cmd::Reflush,
    doorbell,
    extended::Format,
    queue::{
        self,
        Geometry,
        Slot, //
    },
    ring::BLOCK_WORDS,
    sqe::SendEntry,
    Qpn, //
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
        SpinLockIrq, //
    }, //
};
use rdma::{
    qp::{
        Init,
        State, //
    },
    wc::QueueType,
    wr::{
        ReceiveRequests,
        SendRequest,
        SendRequests, //
    }, //
};

/// The rounds of the monitor that the adapter has for a flush.
const FLUSH_ROUNDS: u32 = 3;

type SendQueue = queue::SendQueue<KVVec<Slot>>;
type ReceiveQueue = queue::ReceiveQueue<KVVec<Slot>>;

/// One queue: its ring, and the producer `Q`.
#[pin_data]
struct Half<Q> {
    ring: Ring,
    doorbell: usize,
    #[pin]
    queue: SpinLockIrq<Q>,
}

/// A queue, if the queue pair has it.
type MaybeHalf<Q> = Option<Pin<KBox<Half<Q>>>>;

impl<Q: Unpin> Half<Q> {
    fn new(
        device: &Ferrule<'_>,
        geometry: Option<Geometry>,
        doorbell: usize,
        producer: impl FnOnce(Geometry, KVVec<Slot>) -> Option<Q>,
    ) -> Result<MaybeHalf<Q>> {
        let Some(geometry) = geometry else {
            return Ok(None);
        };
        let queue = producer(geometry, work::slots(geometry)?).ok_or(EINVAL)?;
        let half = try_pin_init!(Self {
            ring: Ring::new(device.adapter.pdev(), geometry.depth(), BLOCK_WORDS)?,
            doorbell,
            queue <- new_spinlock_irq!(queue),
        });
        KBox::pin_init(half, GFP_KERNEL).map(Some)
    }

    fn locate(&self) -> Result<Located> {
        Ok((
            Placement::of_queue_pair(&self.ring)?,
            self.ring.record_address(),
        ))
    }

    /// Forgets what the adapter has been told.
    fn reset(&self, reset: fn(&mut Q)) {
        self.ring.set_record(0);
        reset(&mut self.queue.lock());
    }
}

pub(crate) struct KernelQueues {
    qpn: Qpn,
    format: Format,
    links: Both<Link>,
    send: MaybeHalf<SendQueue>,
    receive: MaybeHalf<ReceiveQueue>,
    /// It receives from a shared queue.
    shared: bool,
    qkey: Atomic<u32>,
    /// The consumer has moved the queue pair to the error state.
    flushing: AtomicFlag,
    /// The rounds of the monitor since then.
    rounds: Atomic<u32>,
}

impl KernelQueues {
    pub(super) fn new(
        device: &Ferrule<'_>,
        init: &Init<'_, Ferrule<'_>>,
        qpn: Qpn,
        shape: Shape,
    ) -> Result<Self> {
        let (send_doorbell, receive_doorbell) = (device.doorbells.send, device.doorbells.receive);
        let srq = init.srq.map(Srq::kernel).transpose()?;
        Ok(Self {
            qpn,
            format: device.format(),
            links: Both {
                send: Link::new(init.send_cq.kernel()?, qpn, QueueType::Send, None)?,
                receive: Link::new(init.receive_cq.kernel()?, qpn, QueueType::Receive, srq)?,
            },
            send: Half::new(device, shape.send, send_doorbell, |geometry, slots| {
                SendQueue::new(qpn, geometry, slots)
            })?,
            receive: Half::new(
                device,
                shape.receive,
                receive_doorbell,
                |geometry, slots| ReceiveQueue::new(qpn, geometry, slots),
            )?,
            shared: srq.is_some(),
            qkey: Atomic::new(0),
            flushing: AtomicFlag::new(false),
            rounds: Atomic::new(0),
        })
    }

    pub(super) fn locate(&self) -> Result<Both<Option<Located>>> {
        Ok(Both {
            send: self.send.as_deref().map(Half::locate).transpose()?,
            receive: self.receive.as_deref().map(Half::locate).transpose()?,
        })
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
        // Before the purge, which waits for a poll that is flushing.
        self.flushing.store(state == State::Error, Relaxed);
        if state == State::Reset {
            self.rounds.store(0, Relaxed);
            self.links.send.purge();
            self.links.receive.purge();
            if let Some(half) = &self.send {
                half.reset(SendQueue::reset);
            }
            if let Some(half) = &self.receive {
                half.reset(ReceiveQueue::reset);
            }
        }
        self.reflush(adapter);
    }

    /// Has all that has been posted flushed, if the queue pair or the adapter has failed.
    ///
    /// A poster calls this after it has released its queue's lock, and `modified` takes that lock
    /// after it has set `flushing`. So either the poster sees the flag, or `modified` its requests.
    fn reflush(&self, adapter: &Adapter<'_>) {
        if adapter.is_abandoned() {
            return adapter.monitor.wake();
        }
        if !self.is_flushing() {
            return;
        }
        let producers = self.producers();
        let command = Reflush {
            qpn: self.qpn,
            send_producer: producers.send,
            receive_producer: producers.receive,
        };
        // It fails only if the adapter has been stopped since, and then the monitor finds them.
        let _ = adapter.submit(command);
    }

    /// Has `fill` post to `half`, and rings for all that it posted, even if it then failed. That
    /// takes one doorbell, unless the adapter wants to hear of them `one_by_one`.
    fn post<Q: Unpin>(
        &self,
        adapter: &Adapter<'_>,
        half: &MaybeHalf<Q>,
        doorbell: impl Fn(&Q) -> u64,
        one_by_one: bool,
        fill: impl FnOnce(&mut Q, &Ring) -> Result,
    ) -> Result {
        // A queue with room for no request is always full.
        let half = half.as_ref().ok_or(ENOMEM)?;
        let mut queue = half.queue.lock();
        let before = doorbell(&queue);
        let result = fill(&mut queue, &half.ring);
        let after = doorbell(&queue);
        let ring = |value| adapter.registers.ring(&half.ring, half.doorbell, value);
        if one_by_one {
            doorbell::one_by_one(before, after).for_each(ring);
        } else if after != before {
            ring(after);
        }
        drop(queue);
        self.reflush(adapter);
        result
    }

    /// Posts the `entry` for each of `requests`, up to the first that fails.
    pub(super) fn post_send<'a>(
        &self,
        adapter: &Adapter<'_>,
        requests: &mut SendRequests<'_, Ferrule<'a>>,
        entry: impl Fn(&SendRequest<'_, Ferrule<'a>>) -> Result<SendEntry>,
    ) -> Result {
        self.post(
            adapter,
            &self.send,
            SendQueue::doorbell,
            false,
            |queue, ring| {
                requests.post_each(|request| {
                    let entry = entry(request)?;
                    work::placed(queue.vacancy(), |id| queue.post(ring, id, &entry))
                })
            },
        )
    }

    /// Posts `requests` up to the first that fails.
    pub(super) fn post_receive(
        &self,
        adapter: &Adapter<'_>,
        requests: &mut ReceiveRequests<'_>,
    ) -> Result {
        if self.shared {
            return Err(EINVAL);
        }
        let fill = |queue: &mut ReceiveQueue, ring: &Ring| {
            requests.post_each(|buffers| {
                work::placed(queue.vacancy(), |id| {
                    queue.post(ring, id, work::elements(buffers))
                })
            })
        };
        let one_by_one = self.format == Format::Base;
        self.post(
            adapter,
            &self.receive,
            ReceiveQueue::doorbell,
            one_by_one,
            fill,
        )
    }

    /// Gives `end` the place of the request at `index`, or else of the oldest. Returns whether
    /// there was one.
    pub(crate) fn retire(
        &self,
        side: QueueType,
        index: Option<u16>,
        end: impl FnOnce(u32),
    ) -> bool {
        match (side, &self.send, &self.receive) {
            (QueueType::Send, Some(half), _) => {
                let mut queue = half.queue.lock();
                let index = index.or(queue.oldest());
                work::ended(index.and_then(|index| queue.retire(index)), end)
            }
            (QueueType::Receive, _, Some(half)) => {
                let mut queue = half.queue.lock();
                let index = index.or(queue.oldest());
                work::ended(index.and_then(|index| queue.retire(index)), end)
            }
            _ => false,
        }
    }

    /// The indices after the last send and the last receive.
    pub(super) fn producers(&self) -> Both<u16> {
        Both {
            send: (self.send.as_ref()).map_or(0, |half| half.queue.lock().producer()),
            receive: (self.receive.as_ref()).map_or(0, |half| half.queue.lock().producer()),
        }
    }

    /// The links of the queues that have requests.
    pub(crate) fn pending_links(&self) -> impl Iterator<Item = &Link> {
        let send = (self.send.as_ref()).filter(|half| !half.queue.lock().is_empty());
        let receive = (self.receive.as_ref()).filter(|half| !half.queue.lock().is_empty());
        (send.map(|_| &self.links.send).into_iter()).chain(receive.map(|_| &self.links.receive))
    }

    /// Notes a round of the monitor.
    pub(crate) fn count_round(&self) {
        if self.is_flushing() && self.rounds.load(Relaxed) < FLUSH_ROUNDS {
            self.rounds.add(1, Relaxed);
        }
    }

    /// Whether the adapter is done with the requests' memory, and cannot be relied on to say so.
    pub(crate) fn is_forsaken(&self, adapter: &Adapter<'_>) -> bool {
        adapter.is_abandoned() || (self.is_flushing() && self.rounds.load(Relaxed) >= FLUSH_ROUNDS)
    }
}
