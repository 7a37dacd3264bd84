// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer side of a shared receive queue (SRQ).
//!
//! The adapter consumes WQEs in order, and copies each one as it does so, but QPs may complete them
//! in any order. Each WQE therefore carries a tag, which its CQE returns. The WQEs that are still
//! in the ring are always the newest outstanding ones, so the ring has room whenever fewer WQEs are
//! outstanding than it holds.

use super::{Geometry, PostError, Slot};
use crate::{
    extended::{self, Format},
    ring::{store_word, Memory, BLOCK_WORDS},
    Sge,
};
use core::ops::DerefMut;

/// The value of a slot's `index` while its WQE is outstanding. In a free slot, `index` is the next
/// free tag.
const PENDING: u16 = u16::MAX;

/// The producer side of an SRQ.
///
/// `S` is storage that the caller provides for the queue's [`Slot`]s, such as a boxed slice.
pub struct SharedQueue<S> {
    /// The slots, indexed by tag.
    slots: S,
    /// The head of the list of free tags, which links every slot that is not outstanding.
    free: u16,
    pending: u32,
    geometry: Geometry,
    producer: u16,
}

impl<S: DerefMut<Target = [Slot]>> SharedQueue<S> {
    /// Creates an empty SRQ. Returns `None` unless `geometry` is extended and there is one slot for
    /// each WQE.
    pub fn new(geometry: Geometry, slots: S) -> Option<Self> {
        if geometry.format() != Format::Extended || slots.len() != geometry.requests() as usize {
            return None;
        }
        let mut queue = Self {
            slots,
            free: 0,
            pending: 0,
            geometry,
            producer: 0,
        };
        queue.free_from(0);
        Some(queue)
    }

    /// Adds every tag from `first` upwards to the free list.
    fn free_from(&mut self, first: usize) {
        for (tag, slot) in (0..PENDING).zip(self.slots.iter_mut()).skip(first) {
            slot.index = core::mem::replace(&mut self.free, tag);
        }
    }

    /// Returns the sizes of the ring and of its WQEs.
    #[inline]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Returns the tag that the next WQE will get.
    pub fn next_slot(&self) -> u16 {
        self.free
    }

    /// Returns the value for the doorbell record that announces every WQE posted so far.
    #[inline]
    pub fn record(&self) -> u64 {
        self.producer.into()
    }

    /// Writes a WQE for `buffers` into `ring`, and saves `id` as its `wr_id`.
    #[inline]
    pub fn post(
        &mut self,
        ring: &impl Memory,
        id: u64,
        buffers: impl ExactSizeIterator<Item = Sge>,
    ) -> Result<(), PostError> {
        let (tag, geometry) = (self.free, self.geometry);
        if buffers.len() > geometry.sges() as usize {
            return Err(PostError::TooLong);
        }
        let slot = (self.slots.get_mut(usize::from(tag)))
            .filter(|_| self.pending < geometry.requests())
            .ok_or(PostError::Full)?;
        self.free = core::mem::replace(slot, Slot { id, index: PENDING }).index;
        let block = geometry.block(self.producer);
        extended::emit_receive(tag, buffers, |offset, word| {
            store_word(ring, geometry.depth(), block, offset, word);
        });
        self.producer = self.producer.wrapping_add(1);
        self.pending += 1;
        Ok(())
    }

    /// Retires the WQE with `tag`, and returns its `wr_id`. Returns `None` if no such WQE is
    /// outstanding.
    #[inline]
    pub fn retire(&mut self, tag: u16) -> Option<u64> {
        let slot = (self.slots.get_mut(usize::from(tag))).filter(|slot| slot.index == PENDING)?;
        slot.index = core::mem::replace(&mut self.free, tag);
        self.pending -= 1;
        Some(slot.id)
    }

    /// Returns the tag of an outstanding WQE, searching from `start` and wrapping around.
    pub fn next_pending(&self, start: u16) -> Option<u16> {
        if self.pending == 0 {
            return None;
        }
        let is_pending = |tag: &u16| {
            (self.slots.get(usize::from(*tag))).is_some_and(|slot| slot.index == PENDING)
        };
        let end = u16::try_from(self.slots.len()).ok()?;
        (start..end).chain(0..start).find(is_pending)
    }

    /// Returns the number of slots that [`Self::resized`] needs. It never decreases, because
    /// outstanding WQEs keep their tags.
    pub fn slots_for(&self, geometry: Geometry) -> usize {
        self.slots.len().max(geometry.requests() as usize)
    }

    /// Copies the outstanding WQEs from the ring `from` to the ring `to`, and returns the queue to
    /// use once the adapter has switched rings.
    ///
    /// The caller must not post or retire WQEs until the result has replaced `self` or has been
    /// dropped. Returns `None` if the outstanding WQEs do not fit, if the WQE size differs, or if
    /// the number of slots is not [`Self::slots_for`].
    pub fn resized(
        &self,
        from: &impl Memory,
        to: &impl Memory,
        geometry: Geometry,
        mut slots: S,
    ) -> Option<Self> {
        if self.geometry.resized(geometry.requests()) != Some(geometry)
            || self.pending > geometry.requests()
            || slots.len() != self.slots_for(geometry)
        {
            return None;
        }
        for age in (1..=u16::MAX).take(self.pending as usize) {
            let block = geometry.block(self.producer.wrapping_sub(age));
            let first = self.geometry.depth().slot(block) * BLOCK_WORDS;
            for offset in 0..BLOCK_WORDS << geometry.order() {
                store_word(
                    to,
                    geometry.depth(),
                    block,
                    offset,
                    from.load(first + offset),
                );
            }
        }
        slots
            .get_mut(..self.slots.len())?
            .copy_from_slice(&self.slots);
        let mut queue = Self {
            slots,
            free: self.free,
            pending: self.pending,
            geometry,
            producer: self.producer,
        };
        queue.free_from(self.slots.len());
        Some(queue)
    }
}
