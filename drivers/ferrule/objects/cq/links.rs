// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The SQs and RQs that complete on a kernel CQ, among which a poll finds the queue of each CQE.

use crate::{
    objects::srq::KernelSrq,
    prelude::*, //
};
use ferrule_hw::Qpn;
use rdma::{
    pending,
    wc::QueueType, //
};

/// The number of hash buckets. QP numbers are random, so their low bits are a good hash.
const BUCKETS: usize = 256;

/// What a poll needs to know of an SQ or an RQ.
pub(crate) struct LinkedQueue {
    pub(crate) wrs: pending::Head,
    /// The SRQ that replaces this RQ, if any.
    pub(crate) srq: Option<Arc<KernelSrq>>,
    /// True if this queue receives datagrams, whose CQEs describe the sender.
    pub(crate) receives_datagrams: bool,
}

/// A QP number and one of that QP's queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LinkKey(u64);

impl LinkKey {
    #[inline]
    pub(crate) fn new(qpn: Qpn, queue: QueueType) -> Self {
        Self((u64::from(qpn.0) << 1) | u64::from(queue == QueueType::Receive))
    }

    pub(crate) fn qpn(self) -> Qpn {
        Qpn((self.0 >> 1) as u32)
    }
}

type Chain = Option<KBox<LinkNode>>;

/// An element of [`Links`].
pub(super) struct LinkNode {
    key: LinkKey,
    next: Chain,
    queue: LinkedQueue,
}

impl LinkNode {
    pub(super) fn new(key: LinkKey, queue: LinkedQueue) -> Result<KBox<Self>> {
        let next = None;
        Ok(KBox::new(Self { key, next, queue }, GFP_KERNEL)?)
    }
}

/// A hash table with chaining. It never grows, so nothing is allocated under the CQ's lock.
pub(crate) struct Links(KBox<[Chain; BUCKETS]>);

impl Links {
    pub(super) fn new() -> Result<Self> {
        let buckets = pin_init::init_array_from_fn(|_| Ok::<Chain, Error>(None));
        KBox::init(buckets, GFP_KERNEL).map(Self)
    }

    #[inline(always)]
    fn bucket(&mut self, key: LinkKey) -> &mut Chain {
        &mut self.0[key.0 as usize % BUCKETS]
    }

    pub(super) fn insert(&mut self, mut node: KBox<LinkNode>) {
        let bucket = self.bucket(node.key);
        node.next = bucket.take();
        *bucket = Some(node);
    }

    pub(super) fn remove(&mut self, key: LinkKey) -> Option<KBox<LinkNode>> {
        let mut chain = self.bucket(key);
        while chain.as_ref()?.key != key {
            chain = &mut chain.as_mut()?.next;
        }
        let mut node = chain.take()?;
        *chain = node.next.take();
        Some(node)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: LinkKey) -> Option<&mut LinkedQueue> {
        let mut node = self.bucket(key).as_deref_mut()?;
        while node.key != key {
            node = node.next.as_deref_mut()?;
        }
        Some(&mut node.queue)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (LinkKey, &mut LinkedQueue)> {
        self.0.iter_mut().flat_map(|bucket| {
            let mut rest = bucket.as_deref_mut();
            core::iter::from_fn(move || {
                let LinkNode { key, next, queue } = rest.take()?;
                rest = next.as_deref_mut();
                Some((*key, queue))
            })
        })
    }
}
