// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizing a CQ, by copying its unconsumed CQEs to a new ring.
//!
//! A million CQEs are too many to copy in one round. New CQEs therefore go to the old ring until
//! the copy has caught up with them. A failure at any point leaves the CQ as it was.

use std::task::Poll;

use ferrule_hw::cmd::CommandError;
use ferrule_hw::extended::{Format, PagedRing};
use ferrule_hw::ring::BLOCK_WORDS;

use super::Cq;
use super::ring_of;
use crate::dma::Dma;
use crate::refusal::{Result, require};

/// The most CQEs that are copied in one round.
const CQES_PER_ROUND: u32 = 1024;

/// How far the copy to the new ring has come.
#[derive(Clone, Copy)]
pub(super) struct ResizeProgress {
    /// The index of the first unconsumed CQE.
    consumer: u32,
    copied: u32,
}

impl Cq {
    /// Copies some CQEs to `ring`. While this returns `Pending`, call it again with the same ring.
    pub(crate) fn resize(&mut self, ring: &PagedRing, memory: &impl Dma) -> Result<Poll<()>> {
        let progress = self.resizing.take();
        require(self.format == Format::Extended)?;
        let ring = ring_of(ring)?;
        if self.failed {
            return Err(CommandError::State);
        }
        let ResizeProgress { consumer, copied } = match progress {
            Some(progress) => progress,
            None => ResizeProgress {
                consumer: self.read_consumer(memory)?,
                copied: 0,
            },
        };
        let unread = self.producer.wrapping_sub(consumer);
        require(unread <= ring.depth.min(self.ring.depth).entries())?;

        let end = unread.min(copied + CQES_PER_ROUND);
        for index in (copied..end).map(|age| consumer.wrapping_add(age)) {
            let mut words = [0; BLOCK_WORDS];
            self.ring.read(memory, index, &mut words)?;
            let entry = self.format.decode_completion(&words)?;
            let words = (self.format).encode_completion(&entry, ring.depth.owner(index));
            ring.publish(memory, index, &words)?;
        }
        if end < unread {
            let copied = end;
            self.resizing = Some(ResizeProgress { consumer, copied });
            return Ok(Poll::Pending);
        }
        self.ring = ring;
        self.consumer = self.consumer.and(Some(consumer));
        Ok(Poll::Ready(()))
    }
}
