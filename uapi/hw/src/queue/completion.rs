// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The consumer of a completion queue, or of the reply ring.

use crate::{
    cqe::{Source, OWNER, QPN},
    doorbell::CompletionDoorbell,
    extended::{Format, COMPLETION_QPN},
    ring::{published, store_blocks, Depth, Memory, BLOCK_WORDS},
    Cqn, Qpn,
};

/// The consumer of a completion queue. Its ring starts out zeroed.
pub struct CompletionQueue {
    cqn: Cqn,
    depth: Depth,
    format: Format,
    consumer: u32,
    doorbells: u8,
}

impl CompletionQueue {
    /// The consumer of a new queue.
    pub const fn new(cqn: Cqn, depth: Depth) -> Self {
        Self {
            cqn,
            depth,
            format: Format::Base,
            consumer: 0,
            doorbells: 0,
        }
    }

    /// The same new queue, with entries in `format`.
    pub const fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Its number.
    pub const fn cqn(&self) -> Cqn {
        self.cqn
    }

    /// The format of its entries.
    #[inline]
    pub const fn format(&self) -> Format {
        self.format
    }

    /// The number of entries in the ring.
    pub const fn depth(&self) -> Depth {
        self.depth
    }

    #[inline]
    fn peek(&self, ring: &impl Memory, ahead: u32) -> Option<[u64; BLOCK_WORDS]> {
        published(ring, self.depth, self.consumer.wrapping_add(ahead), OWNER)
    }

    /// Whether there is no entry to take.
    #[inline]
    pub fn is_empty(&self, ring: &impl Memory) -> bool {
        self.peek(ring, 0).is_none()
    }

    /// The number of entries to take.
    pub fn waiting(&self, ring: &impl Memory) -> u32 {
        let mut waiting = 0;
        while waiting < self.depth.entries() && self.peek(ring, waiting).is_some() {
            waiting += 1;
        }
        waiting
    }

    /// Takes a copy of the next entry, for its [`Format`] or [`Reply`] to decode.
    ///
    /// [`Reply`]: crate::cmd::Reply
    #[inline]
    pub fn pop(&mut self, ring: &impl Memory) -> Option<[u64; BLOCK_WORDS]> {
        let words = self.peek(ring, 0)?;
        self.consumer = self.consumer.wrapping_add(1);
        Some(words)
    }

    /// The word for an extended queue's consumer record, which frees the entries taken so far.
    ///
    /// The store must be ordered after the loads of those entries.
    #[inline]
    pub const fn consumed(&self) -> u64 {
        self.consumer as u64
    }

    /// Marks every entry of `ring` as not yet written, so that the adapter can move the queue there.
    ///
    /// Nothing may be taken from then until the adapter has answered.
    pub fn prepare(&self, ring: &impl Memory, depth: Depth) {
        for ahead in 0..depth.entries() {
            let index = self.consumer.wrapping_add(ahead);
            let mut word = [0];
            OWNER.write(&mut word, (!depth.owner(index)).into());
            store_blocks(ring, depth, index, &word);
        }
    }

    /// The adapter has moved the queue to the [prepared](Self::prepare) ring of `depth`.
    pub fn resized(&mut self, depth: Depth) {
        self.depth = depth;
    }

    /// The doorbell that asks for the next event, after `events` have been seen.
    pub fn arm(&mut self, solicited: bool, events: u8) -> u64 {
        let doorbell = CompletionDoorbell {
            consumer: self.consumer,
            events,
            solicited,
            arm: true,
            cqn: self.cqn,
            sequence: self.doorbells,
        };
        self.doorbells = self.doorbells.wrapping_add(1);
        doorbell.encode()[0]
    }

    /// Removes the entries of `qpn`, which the adapter has reset or destroyed.
    ///
    /// The others close up towards the producer, so they keep their order and the room is freed.
    /// `release` gets the tag of each removed entry that came from a shared queue.
    pub fn purge(&mut self, ring: &impl Memory, qpn: Qpn, mut release: impl FnMut(u16)) {
        let owner_bit = {
            let mut word = [0];
            OWNER.write(&mut word, 1);
            word[0]
        };
        let named = match self.format {
            Format::Base => QPN,
            Format::Extended => COMPLETION_QPN,
        };
        let mut removed = 0;
        for ahead in (0..self.waiting(ring)).rev() {
            let Some(mut words) = self.peek(ring, ahead) else {
                continue;
            };
            if named.read(&words) == u64::from(qpn.0) {
                removed += 1;
                let entry = self.format.decode_completion(&words).ok();
                if let Some(entry) = entry.filter(|entry| entry.source == Source::Shared) {
                    release(entry.index);
                }
            } else if removed != 0 {
                let index = self.consumer.wrapping_add(ahead + removed);
                words[0] &= !owner_bit;
                OWNER.write(&mut words, self.depth.owner(index).into());
                store_blocks(ring, self.depth, index, &words);
            }
        }
        self.consumer = self.consumer.wrapping_add(removed);
    }
}
