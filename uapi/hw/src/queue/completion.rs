// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The consumer side of a CQ or of the reply ring.

use crate::{
    cqe::{Source, OWNER, QPN},
    doorbell::CompletionDoorbell,
    extended::{Format, COMPLETION_QPN},
    ring::{read_if_valid, store_blocks, Depth, Memory, BLOCK_WORDS},
    Cqn, Qpn, Srqn,
};

/// The consumer side of a CQ. The ring must start out zeroed.
pub struct CompletionQueue {
    cqn: Cqn,
    depth: Depth,
    format: Format,
    consumer: u32,
    doorbells: u8,
}

impl CompletionQueue {
    /// Creates the consumer of a new CQ in the base format.
    pub const fn new(cqn: Cqn, depth: Depth) -> Self {
        Self {
            cqn,
            depth,
            format: Format::Base,
            consumer: 0,
            doorbells: 0,
        }
    }

    /// Sets the CQE format of a newly created consumer.
    pub const fn in_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Returns the CQ number.
    pub const fn cqn(&self) -> Cqn {
        self.cqn
    }

    /// Returns the CQE format.
    #[inline]
    pub const fn format(&self) -> Format {
        self.format
    }

    /// Returns the number of CQEs in the ring.
    pub const fn depth(&self) -> Depth {
        self.depth
    }

    #[inline]
    fn peek(&self, ring: &impl Memory, ahead: u32) -> Option<[u64; BLOCK_WORDS]> {
        read_if_valid(ring, self.depth, self.consumer.wrapping_add(ahead), OWNER)
    }

    /// Returns true if no CQE is ready.
    #[inline]
    pub fn is_empty(&self, ring: &impl Memory) -> bool {
        self.peek(ring, 0).is_none()
    }

    /// Returns the number of CQEs that are ready.
    pub fn waiting(&self, ring: &impl Memory) -> u32 {
        let mut waiting = 0;
        while waiting < self.depth.entries() && self.peek(ring, waiting).is_some() {
            waiting += 1;
        }
        waiting
    }

    /// Consumes the next CQE, and returns a copy for [`Format`] or [`Reply`] to decode.
    ///
    /// [`Reply`]: crate::cmd::Reply
    #[inline]
    pub fn pop(&mut self, ring: &impl Memory) -> Option<[u64; BLOCK_WORDS]> {
        let words = self.peek(ring, 0)?;
        self.consumer = self.consumer.wrapping_add(1);
        Some(words)
    }

    /// Passes a copy of the next CQE to `take`, and consumes the CQE if that returns `Some`. Returns
    /// `None` if no CQE is ready, and otherwise whether it was consumed.
    #[inline(always)]
    pub fn pop_if(
        &mut self,
        ring: &impl Memory,
        take: impl FnOnce(&[u64; BLOCK_WORDS]) -> Option<()>,
    ) -> Option<bool> {
        let is_taken = take(&self.peek(ring, 0)?).is_some();
        if is_taken {
            self.consumer = self.consumer.wrapping_add(1);
        }
        Some(is_taken)
    }

    /// Returns the value for an extended CQ's consumer index record, which frees the CQEs consumed
    /// so far.
    ///
    /// The caller must order the store after the loads of those CQEs.
    #[inline]
    pub const fn consumed(&self) -> u64 {
        self.consumer as u64
    }

    /// Prepares a new `ring` for a resize, by marking every CQE in it as invalid.
    ///
    /// The caller must not consume CQEs from then until the adapter has replied to the resize.
    pub fn prepare(&self, ring: &impl Memory, depth: Depth) {
        for ahead in 0..depth.entries() {
            let index = self.consumer.wrapping_add(ahead);
            let mut word = [0];
            OWNER.write(&mut word, (!depth.owner(index)).into());
            store_blocks(ring, depth, index, &word);
        }
    }

    /// Switches to the [prepared](Self::prepare) ring of `depth`, once the adapter has moved the CQ
    /// there.
    pub fn resized(&mut self, depth: Depth) {
        self.depth = depth;
    }

    /// Returns the doorbell value that arms the CQ. `events` is the number of completion events
    /// seen so far.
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

    /// Removes the CQEs of the QP `qpn`, which the adapter must have reset or destroyed.
    ///
    /// The remaining CQEs move towards the producer, so they keep their order and the space is
    /// freed. `release` is called with the tag of each removed CQE that came from an SRQ. The CQEs
    /// of XRC SRQs stay, because they may be from an earlier QP with that number.
    pub fn purge(&mut self, ring: &impl Memory, qpn: Qpn, mut release: impl FnMut(u16)) {
        let format = self.format;
        let named = match format {
            Format::Base => QPN,
            Format::Extended => COMPLETION_QPN,
        };
        self.remove(ring, |words| {
            let entry = || format.decode_completion(words).ok();
            named.read(words) == u64::from(qpn.0)
                && match entry().map(|entry| (entry.source, entry.index)) {
                    Some((Source::XrcSrq, _)) => false,
                    Some((Source::Srq, tag)) => {
                        release(tag);
                        true
                    }
                    _ => true,
                }
        });
    }

    /// Removes the CQEs of an XRC SRQ, which the adapter must have destroyed.
    pub fn purge_xrc(&mut self, ring: &impl Memory, srqn: Srqn) {
        let format = self.format;
        self.remove(ring, |words| {
            (format.decode_completion(words)).is_ok_and(|entry| entry.xrc_srqn() == Some(srqn))
        });
    }

    fn remove(&mut self, ring: &impl Memory, mut is_stale: impl FnMut(&[u64]) -> bool) {
        let owner_bit = {
            let mut word = [0];
            OWNER.write(&mut word, 1);
            word[0]
        };
        let mut removed = 0;
        for ahead in (0..self.waiting(ring)).rev() {
            let Some(mut words) = self.peek(ring, ahead) else {
                continue;
            };
            if is_stale(&words) {
                removed += 1;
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
