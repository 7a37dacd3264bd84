// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pending requests of a kernel consumer.
//!
//! To most consumers a request's identifier is a pointer, which they follow when the request ends.
//! So a driver never sees one. It gives each request a *place* in its queue, and names that place
//! when the request ends. Whatever it names, the consumer hears only of a pending request, and once.

use kernel::{
    prelude::*,
    static_lock_class,
    sync::SpinLockIrq, //
};

/// What the consumer must be told of a request.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) id: u64,
    /// The consumer expects no completion if it succeeds.
    pub(crate) unsignaled: bool,
    /// The bytes in its buffers, if it is a receive.
    pub(crate) room: u32,
}

/// How the requests of a queue end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The end of one is also that of all before it, which the consumer then frees.
    AsPosted,
    Any,
}

struct Book {
    /// Each request has the count of those that were posted before it.
    places: KVVec<Option<(u64, Request)>>,
    posted: u64,
    /// The requests with a lower count have ended, even if they still have their places.
    ended: u64,
}

#[pin_data]
pub(crate) struct Ledger {
    #[pin]
    book: SpinLockIrq<Book>,
    order: Order,
}

impl Ledger {
    pub(crate) fn new(places: u32, order: Order) -> impl PinInit<Self, Error> {
        // Lockdep wants one class to have its name at one address, in every crate's copy of this.
        static NAME: &CStr = c"rdma::Ledger::book";

        try_pin_init!(Self {
            book <- {
                let book = Book {
                    places: KVVec::from_elem(None, places.try_into()?, GFP_KERNEL)?,
                    posted: 0,
                    ended: 0,
                };
                SpinLockIrq::new(book, NAME, static_lock_class!())
            },
            order,
        })
    }

    /// Puts `request` in `place`. One that was still there never completes.
    pub(crate) fn enter(&self, place: u32, request: Request) -> Result {
        let book = &mut *self.book.lock();
        *book.places.get_mut(place as usize).ok_or(EINVAL)? = Some((book.posted, request));
        book.posted += 1;
        Ok(())
    }

    /// Ends the request in `place`, if one is pending there.
    pub(crate) fn end(&self, place: u32) -> Option<Request> {
        let book = &mut *self.book.lock();
        let entry = book.places.get_mut(place as usize)?.take();
        let (count, request) = entry.filter(|(count, _)| *count >= book.ended)?;
        if self.order == Order::AsPosted {
            book.ended = count + 1;
        }
        Some(request)
    }

    /// Ends every request, with no completion.
    pub(crate) fn clear(&self) {
        let book = &mut *self.book.lock();
        book.ended = book.posted;
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_ledger)]
mod tests {
    use super::*;

    /// A ledger of four places, with the requests 10, 11 and 12 in the places 3, 0 and 1.
    fn filled(order: Order) -> Result<Pin<KBox<Ledger>>> {
        let ledger = KBox::pin_init(Ledger::new(4, order), GFP_KERNEL)?;
        for (place, id) in [(3, 10), (0, 11), (1, 12)] {
            let (unsignaled, room) = (false, 0);
            let request = Request {
                id,
                unsignaled,
                room,
            };
            assert_eq!(ledger.enter(4, request), Err(EINVAL));
            ledger.enter(place, request)?;
        }
        Ok(ledger)
    }

    fn ends<const N: usize>(ledger: &Ledger, places: [u32; N]) -> [u64; N] {
        places.map(|place| ledger.end(place).map_or(0, |request| request.id))
    }

    #[test]
    fn only_a_pending_request_ends_and_only_once() -> Result {
        let ledger = filled(Order::Any)?;
        assert_eq!(ends(&ledger, [2, 4, 1, 1, 3]), [0, 0, 12, 0, 10]);
        Ok(())
    }

    #[test]
    fn a_request_ends_those_before_it() -> Result {
        let ledger = filled(Order::AsPosted)?;
        assert_eq!(ends(&ledger, [0, 3, 1]), [11, 0, 12]);
        Ok(())
    }

    #[test]
    fn no_request_outlasts_a_reset() -> Result {
        let ledger = filled(Order::AsPosted)?;
        ledger.clear();
        assert_eq!(ends(&ledger, [3, 0, 1]), [0; 3]);
        Ok(())
    }
}
