// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The producer of a send or receive queue.

use crate::{
    doorbell::WorkDoorbell,
    extended::{self, Format},
    ring::{store_blocks, store_word, Depth, Memory},
    rqe::ReceiveEntry,
    sqe::{SendEntry, MAX_BLOCKS},
    Qpn, Sge,
};
use core::ops::DerefMut;

/// The queue holds as many requests as it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// What a queue remembers of a request until it completes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    id: u64,
    /// The index of the request's entry.
    index: u16,
}

/// The requests in a ring, oldest first.
struct Pending<S> {
    slots: S,
    /// The slot of the oldest request.
    oldest: usize,
    count: usize,
    qpn: Qpn,
    depth: Depth,
    format: Format,
    /// The index of the next entry.
    producer: u16,
}

impl<S: DerefMut<Target = [Slot]>> Pending<S> {
    /// A ring of `depth` blocks, or `None` unless there is one slot for each of its `requests`.
    fn new(qpn: Qpn, depth: Depth, requests: u32, slots: S) -> Option<Self> {
        // A 16-bit index must tell a full ring from an empty one.
        let fits = depth.log2() < 16 && requests != 0 && slots.len() == requests as usize;
        fits.then_some(Self {
            slots,
            oldest: 0,
            count: 0,
            qpn,
            depth,
            format: Format::Base,
            producer: 0,
        })
    }

    /// The slot of the request that is `age` places after the oldest.
    #[inline]
    fn place(&self, age: usize) -> usize {
        (self.oldest + age) & (self.slots.len() - 1)
    }

    /// Adds the request `id`. `write` stores its entry at an index, and returns the one after it.
    #[inline(always)]
    fn push(&mut self, id: u64, write: impl FnOnce(u16) -> u16) -> Result<(), Full> {
        if self.count == self.slots.len() {
            return Err(Full);
        }
        let (place, index) = (self.place(self.count), self.producer);
        let slot = self.slots.get_mut(place).ok_or(Full)?;
        self.producer = write(index);
        *slot = Slot { id, index };
        self.count += 1;
        Ok(())
    }

    #[inline]
    fn retire(&mut self, index: u16) -> Option<u64> {
        let (age, slot) = (0..self.count)
            .filter_map(|age| Some((age, *self.slots.get(self.place(age))?)))
            .find(|(_, slot)| slot.index == index)?;
        self.oldest = self.place(age + 1);
        self.count -= age + 1;
        Some(slot.id)
    }
}

/// Gives a queue the methods that do not depend on its kind of entry.
macro_rules! work_queue {
    ($(#[$meta:meta])* $name:ident, $blocks:expr) => {
        $(#[$meta])*
        ///
        /// `S` is the caller's storage for the queue's [`Slot`]s, such as a boxed slice.
        pub struct $name<S>(Pending<S>);

        impl<S: DerefMut<Target = [Slot]>> $name<S> {
            /// The smallest ring that holds `requests`, and at least one.
            pub fn depth_for(requests: u32) -> Option<Depth> {
                Depth::at_least(requests.max(1).checked_mul($blocks)?)
            }

            /// The requests that a ring of `depth` holds, whatever their size.
            pub const fn capacity(depth: Depth) -> u32 {
                depth.entries() / $blocks
            }

            /// An empty queue. `None` if the ring is too deep, or `slots` is not its capacity.
            pub fn new(qpn: Qpn, depth: Depth, slots: S) -> Option<Self> {
                Pending::new(qpn, depth, Self::capacity(depth), slots).map(Self)
            }

            /// The same new queue, with entries in `format`.
            pub fn in_format(mut self, format: Format) -> Self {
                self.0.format = format;
                self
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

            /// Ends the request at `index`, and those before it, and returns its identifier.
            ///
            /// Nothing changes if no pending request starts at `index`.
            #[inline]
            pub fn retire(&mut self, index: u16) -> Option<u64> {
                self.0.retire(index)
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
    SendQueue,
    MAX_BLOCKS
);

work_queue!(
    /// The producer of a receive queue.
    ReceiveQueue,
    1
);

impl<S: DerefMut<Target = [Slot]>> SendQueue<S> {
    /// Writes `entry` into `ring`, and remembers `id` for its completion.
    #[inline(always)]
    pub fn post(&mut self, ring: &impl Memory, id: u64, entry: &SendEntry) -> Result<(), Full> {
        let (qpn, depth, format) = (self.0.qpn, self.0.depth, self.0.format);
        self.0.push(
            id,
            #[inline(always)]
            |index| match format {
                Format::Base => entry.emit(qpn, index, |offset, word| {
                    store_word(ring, depth, index.into(), offset, word);
                }),
                Format::Extended => {
                    let block = u32::from(index) * MAX_BLOCKS;
                    extended::emit_send(entry, |offset, word| {
                        store_word(ring, depth, block, offset, word);
                    });
                    index.wrapping_add(1)
                }
            },
        )
    }
}

impl<S: DerefMut<Target = [Slot]>> ReceiveQueue<S> {
    /// Writes an entry for `buffer` into `ring`, and remembers `id` for its completion.
    #[inline]
    pub fn post(&mut self, ring: &impl Memory, id: u64, buffer: Sge) -> Result<(), Full> {
        let (qpn, depth, format) = (self.0.qpn, self.0.depth, self.0.format);
        self.0.push(id, |index| {
            let producer = index.wrapping_add(1);
            let doorbell = WorkDoorbell { producer, qpn };
            let words = match format {
                Format::Base => ReceiveEntry { doorbell, buffer }.encode(),
                Format::Extended => extended::emit_receive(buffer),
            };
            store_blocks(ring, depth, index.into(), &words);
            producer
        })
    }
}
