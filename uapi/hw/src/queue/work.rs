// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer of a send or receive queue.

use super::Geometry;
use crate::{
    doorbell::WorkDoorbell,
    extended::{self, Format},
    ring::{store_blocks, store_word, Memory},
    rqe::ReceiveEntry,
    sqe::{Buffers, Data, SendEntryOf},
    Qpn, Sge,
};
use core::ops::DerefMut;

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unposted {
    /// The queue holds as many requests as it can.
    Full,
    /// The request has more elements or inline bytes than the queue's entries hold.
    TooLong,
    /// The queue's format has no such operation.
    Unsupported,
}

/// What a queue remembers of a request until it completes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    pub(super) id: u64,
    /// The index of the request's entry. In a shared queue, the next free tag or a mark.
    pub(super) index: u16,
}

/// The requests in a ring, oldest first.
struct Pending<S> {
    slots: S,
    /// The slot of the oldest request.
    oldest: usize,
    count: usize,
    qpn: Qpn,
    geometry: Geometry,
    /// The index of the next entry.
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

    /// The slot of the request that is `age` places after the oldest.
    #[inline(always)]
    fn place(&self, age: usize) -> usize {
        (self.oldest + age) & (self.slots.len() - 1)
    }

    /// Adds the request `id`. `write` stores its entry at an index, and returns the one after it.
    #[inline(always)]
    fn push(&mut self, id: u64, write: impl FnOnce(u16) -> u16) -> Result<(), Unposted> {
        if self.count == self.slots.len() {
            return Err(Unposted::Full);
        }
        let (place, index) = (self.place(self.count), self.producer);
        let slot = self.slots.get_mut(place).ok_or(Unposted::Full)?;
        self.producer = write(index);
        *slot = Slot { id, index };
        self.count += 1;
        Ok(())
    }

    fn withdraw(&mut self, count: usize) {
        let kept = self.count.saturating_sub(count);
        if let Some(first) = self
            .slots
            .get(self.place(kept))
            .filter(|_| kept < self.count)
        {
            (self.producer, self.count) = (first.index, kept);
        }
    }

    /// If `may_wrap`, an `index` also names the oldest request when both fall on the same entry.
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

/// Gives a queue the methods that do not depend on its kind of entry.
macro_rules! work_queue {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        ///
        /// `S` is the caller's storage for the queue's [`Slot`]s, such as a boxed slice.
        pub struct $name<S>(Pending<S>);

        impl<S: DerefMut<Target = [Slot]>> $name<S> {
            /// An empty queue. `None` unless there is one slot for each of its requests.
            pub fn new(qpn: Qpn, geometry: Geometry, slots: S) -> Option<Self> {
                Pending::new(qpn, geometry, slots).map(Self)
            }

            /// Its sizes.
            #[inline]
            pub fn geometry(&self) -> Geometry {
                self.0.geometry
            }

            /// A number below its size that no pending request has, for the next one.
            pub fn vacancy(&self) -> u16 {
                self.0.place(self.0.count).try_into().unwrap_or(u16::MAX)
            }

            /// The index after the last entry.
            pub fn producer(&self) -> u16 {
                self.0.producer
            }

            /// The doorbell that announces everything posted so far.
            #[inline]
            pub fn doorbell(&self) -> u64 {
                let (producer, qpn) = (self.0.producer, self.0.qpn);
                WorkDoorbell { producer, qpn }.encode()[0]
            }

            /// The identifier of the request that was posted in the place where `index` falls.
            ///
            /// It is for a managed queue, whose requests stay and may run again.
            pub fn recall(&self, index: u16) -> Option<u64> {
                Some(self.0.slots.get(self.0.place(index.into()))?.id)
            }

            /// Whether no request is pending.
            pub fn is_empty(&self) -> bool {
                self.0.count == 0
            }

            /// The index of the oldest pending request, to retire it for an adapter that will not.
            pub fn oldest(&self) -> Option<u16> {
                Some(self.0.slots.get(self.0.oldest).filter(|_| !self.is_empty())?.index)
            }

            /// Takes back the last `count` requests, which no doorbell or record has announced.
            pub fn withdraw(&mut self, count: usize) {
                self.0.withdraw(count);
            }

            /// Forgets every request, as the adapter does when a queue pair is reset.
            pub fn reset(&mut self) {
                (self.0.oldest, self.0.count, self.0.producer) = (0, 0, 0);
            }
        }
    };
}

work_queue!(
    /// The producer of a send queue.
    SendQueue
);

work_queue!(
    /// The producer of a receive queue.
    ReceiveQueue
);

impl<S: DerefMut<Target = [Slot]>> SendQueue<S> {
    /// Ends the request at `index`, and those before it, and returns its identifier.
    ///
    /// Nothing changes if no pending request starts at `index`.
    #[inline]
    pub fn retire(&mut self, index: u16) -> Option<u64> {
        self.0.retire(index, false)
    }

    /// Writes `entry` into `ring`, and remembers `id` for its completion.
    #[inline(always)]
    pub fn post(
        &mut self,
        ring: &impl Memory,
        id: u64,
        entry: &SendEntryOf<impl Data, impl Buffers>,
    ) -> Result<(), Unposted> {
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
    /// Ends the request at `index`, and those before it, and returns its identifier.
    ///
    /// A card may wrap the index of a base queue at the ring's size. Nothing changes if no pending
    /// request is at `index`.
    #[inline]
    pub fn retire(&mut self, index: u16) -> Option<u64> {
        self.0
            .retire(index, self.0.geometry.format() == Format::Base)
    }

    /// Writes an entry for `buffers` into `ring`, and remembers `id` for its completion.
    #[inline]
    pub fn post(
        &mut self,
        ring: &impl Memory,
        id: u64,
        mut buffers: impl ExactSizeIterator<Item = Sge>,
    ) -> Result<(), Unposted> {
        let (qpn, geometry) = (self.0.qpn, self.0.geometry);
        if buffers.len() > geometry.elements() as usize {
            return Err(Unposted::TooLong);
        }
        self.0.push(id, |index| {
            let producer = index.wrapping_add(1);
            match geometry.format() {
                Format::Base => {
                    let entry = ReceiveEntry {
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
