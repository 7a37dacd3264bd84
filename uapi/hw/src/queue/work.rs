// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer side of a send queue (SQ) or a receive queue (RQ).

use super::{Geometry, PostError};
use crate::{
    doorbell::WorkDoorbell,
    extended::{self, Format},
    ring::{store_blocks, store_word, Memory},
    rqe::ReceiveWqe,
    sqe::{Buffers, Data, SendWqeOf},
    Qpn, Sge,
};
use core::ops::DerefMut;

/// The private state that a queue keeps for each outstanding WQE.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub(super) id: u64,
    /// The index of the WQE. In an SRQ this is instead the next free tag, or a mark that the slot
    /// is in use.
    pub(super) index: u16,
}

/// The outstanding WQEs of a ring, oldest first.
struct Pending<S> {
    slots: S,
    /// The slot of the oldest outstanding WQE.
    oldest: usize,
    count: usize,
    qpn: Qpn,
    geometry: Geometry,
    /// The producer index, at which the next WQE is written.
    producer: u16,
}

impl<S: DerefMut<Target = [Slot]>> Pending<S> {
    fn new(qpn: Qpn, geometry: Geometry, slots: S) -> Option<Self> {
        (slots.len() == geometry.requests() as usize).then_some(Self {
            slots,
            oldest: 0,
            count: 0,
            qpn,
            geometry,
            producer: 0,
        })
    }

    /// Returns the slot of the WQE that is `age` positions after the oldest.
    #[inline(always)]
    fn place(&self, age: usize) -> usize {
        (self.oldest + age) & (self.slots.len() - 1)
    }

    /// Adds a WQE with the `wr_id` `id`. `write` stores the WQE at the given index, and returns the
    /// new producer index.
    #[inline(always)]
    fn push(&mut self, id: u64, write: impl FnOnce(u16) -> u16) -> Result<(), PostError> {
        if self.count == self.slots.len() {
            return Err(PostError::Full);
        }
        let (place, index) = (self.place(self.count), self.producer);
        let slot = self.slots.get_mut(place).ok_or(PostError::Full)?;
        self.producer = write(index);
        *slot = Slot { id, index };
        self.count += 1;
        Ok(())
    }

    fn roll_back(&mut self, count: usize) {
        let kept = self.count.saturating_sub(count);
        if let Some(first) = self
            .slots
            .get(self.place(kept))
            .filter(|_| kept < self.count)
        {
            (self.producer, self.count) = (first.index, kept);
        }
    }

    /// Retires the WQEs up to and including the one at `index`. If `may_wrap`, `index` also matches
    /// the oldest WQE when the two are equal modulo the ring size.
    #[inline]
    fn retire(&mut self, index: u16, may_wrap: bool) -> Option<u64> {
        let depth = self.geometry.depth();
        let wrapped = |slot: &Slot| depth.slot(slot.index.into()) == depth.slot(index.into());
        let (age, slot) = (0..self.count)
            .filter_map(|age| Some((age, *self.slots.get(self.place(age))?)))
            .find(|(age, slot)| slot.index == index || (may_wrap && *age == 0 && wrapped(slot)))?;
        self.oldest = self.place(age + 1);
        self.count -= age + 1;
        Some(slot.id)
    }
}

/// Declares a work queue type, with the methods that the SQ and the RQ have in common.
macro_rules! work_queue {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        ///
        /// `S` is storage that the caller provides for the queue's [`Slot`]s, such as a boxed
        /// slice.
        pub struct $name<S>(Pending<S>);

        impl<S: DerefMut<Target = [Slot]>> $name<S> {
            /// Creates an empty queue. Returns `None` unless there is one slot for each WQE.
            pub fn new(qpn: Qpn, geometry: Geometry, slots: S) -> Option<Self> {
                Pending::new(qpn, geometry, slots).map(Self)
            }

            /// Returns the sizes of the ring and of its WQEs.
            #[inline]
            pub fn geometry(&self) -> Geometry {
                self.0.geometry
            }

            /// Returns the slot that the next WQE will use, which is less than the queue's size.
            pub fn next_slot(&self) -> u16 {
                self.0.place(self.0.count).try_into().unwrap_or(u16::MAX)
            }

            /// Returns the producer index.
            pub fn producer(&self) -> u16 {
                self.0.producer
            }

            /// Returns the doorbell value that announces every WQE posted so far.
            #[inline]
            pub fn doorbell(&self) -> u64 {
                let (producer, qpn) = (self.0.producer, self.0.qpn);
                WorkDoorbell { producer, qpn }.encode()[0]
            }

            /// Returns the `wr_id` that was posted at the ring position of `index`, without
            /// retiring the WQE.
            ///
            /// This is for managed queues, whose WQEs stay in the ring and may run again.
            pub fn wr_id_at(&self, index: u16) -> Option<u64> {
                Some(self.0.slots.get(self.0.place(index.into()))?.id)
            }

            /// Returns true if no WQE is outstanding.
            pub fn is_empty(&self) -> bool {
                self.0.count == 0
            }

            /// Returns the index of the oldest outstanding WQE, so that software can flush it.
            pub fn oldest(&self) -> Option<u16> {
                Some(self.0.slots.get(self.0.oldest).filter(|_| !self.is_empty())?.index)
            }

            /// Removes the last `count` WQEs. No doorbell or doorbell record may have announced
            /// them yet.
            pub fn roll_back(&mut self, count: usize) {
                self.0.roll_back(count);
            }

            /// Discards every WQE and zeroes the indices, as the adapter does when the QP is reset.
            pub fn reset(&mut self) {
                (self.0.oldest, self.0.count, self.0.producer) = (0, 0, 0);
            }
        }
    };
}

work_queue!(
    /// The producer side of an SQ.
    SendQueue
);

work_queue!(
    /// The producer side of an RQ.
    ReceiveQueue
);

impl<S: DerefMut<Target = [Slot]>> SendQueue<S> {
    /// Retires the WQE at `index` and all earlier ones, and returns its `wr_id`.
    ///
    /// Returns `None`, and retires nothing, if no outstanding WQE starts at `index`.
    #[inline]
    pub fn retire(&mut self, index: u16) -> Option<u64> {
        self.0.retire(index, false)
    }

    /// Writes `entry` into `ring`, and saves `id` as its `wr_id`.
    #[inline(always)]
    pub fn post(
        &mut self,
        ring: &impl Memory,
        id: u64,
        entry: &SendWqeOf<impl Data, impl Buffers>,
    ) -> Result<(), PostError> {
        let (qpn, geometry) = (self.0.qpn, self.0.geometry);
        let depth = geometry.depth();
        geometry.admit(&entry.operation)?;
        self.0.push(
            id,
            #[inline(always)]
            |index| match geometry.format() {
                Format::Base => entry.emit(
                    qpn,
                    index,
                    #[inline(always)]
                    |offset, word| {
                        store_word(ring, depth, index.into(), offset, word);
                    },
                ),
                Format::Extended => {
                    let block = geometry.block(index);
                    extended::emit_send(
                        entry,
                        #[inline(always)]
                        |offset, word| {
                            store_word(ring, depth, block, offset, word);
                        },
                    );
                    index.wrapping_add(1)
                }
            },
        )
    }
}

impl<S: DerefMut<Target = [Slot]>> ReceiveQueue<S> {
    /// Retires the WQE at `index` and all earlier ones, and returns its `wr_id`.
    ///
    /// A card may report the index of a base RQ modulo the ring size. Returns `None`, and retires
    /// nothing, if no outstanding WQE is at `index`.
    #[inline]
    pub fn retire(&mut self, index: u16) -> Option<u64> {
        self.0
            .retire(index, self.0.geometry.format() == Format::Base)
    }

    /// Writes a WQE for `buffers` into `ring`, and saves `id` as its `wr_id`.
    #[inline]
    pub fn post(
        &mut self,
        ring: &impl Memory,
        id: u64,
        mut buffers: impl ExactSizeIterator<Item = Sge>,
    ) -> Result<(), PostError> {
        let (qpn, geometry) = (self.0.qpn, self.0.geometry);
        if buffers.len() > geometry.sges() as usize {
            return Err(PostError::TooLong);
        }
        self.0.push(id, |index| {
            let producer = index.wrapping_add(1);
            match geometry.format() {
                Format::Base => {
                    let entry = ReceiveWqe {
                        doorbell: WorkDoorbell { producer, qpn },
                        buffer: buffers.next().unwrap_or_default(),
                    };
                    store_blocks(ring, geometry.depth(), index.into(), &entry.encode());
                }
                Format::Extended => extended::emit_receive(0, buffers, |offset, word| {
                    store_word(ring, geometry.depth(), geometry.block(index), offset, word);
                }),
            }
            producer
        })
    }
}
