// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding an object by its number, from any context.

use core::{
    cell::Cell,
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    rbtree::{
        Entry,
        RBTree,
        RBTreeNodeReservation, //
    },
    static_lock_class,
    sync::{
        Refcount,
        SpinLockIrq, //
    }, //
};

use crate::{
    object::Object,
    sync::{
        MaySleep,
        Signal, //
    }, //
};

/// Rust's part of an object that a [`Table`] holds.
#[pin_data]
pub(crate) struct Listed<D> {
    #[pin]
    pub(crate) data: D,
    /// One for the table, and one for each [`Found`].
    users: Refcount,
    #[pin]
    unused: Signal,
    /// The object's key in the table, written once before it is published.
    number: Cell<u32>,
}

/// The objects of one kind, by number.
///
/// # Invariants
///
/// Each pointer in `objects` is a live `Object<C, Listed<D>>`, on which the table holds one count.
#[pin_data]
pub(crate) struct Table<C, D> {
    #[pin]
    objects: SpinLockIrq<RBTree<u32, NonNull<C>>>,
    _data: PhantomData<D>,
}

// SAFETY: The table hands `&D` to any thread and drops `D` on any thread. The core's objects are
// not tied to a thread, and `Listed::number` does not change while an object is shared.
unsafe impl<C, D: Send + Sync> Send for Table<C, D> {}

// SAFETY: As for `Send`; the tree itself is behind a lock.
unsafe impl<C, D: Send + Sync> Sync for Table<C, D> {}

impl<C, D> Table<C, D> {
    pub(crate) fn new() -> impl PinInit<Self> {
        // Lockdep wants one class to have its name at one address, in every crate's copy of this.
        static NAME: &CStr = c"rdma::Table::objects";

        // INVARIANT: There are no objects.
        pin_init!(Self {
            objects <- SpinLockIrq::new(RBTree::new(), NAME, static_lock_class!()),
            _data: PhantomData,
        })
    }

    /// Makes the object live, has `finish` complete it and name its number, then publishes it.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation for an `Object<C, Listed<D>>` that is not live. If this
    /// succeeds, the allocation must not be freed before [`Self::destroy`].
    pub(crate) unsafe fn create(
        &self,
        raw: *mut C,
        data: impl PinInit<D, Error>,
        finish: impl FnOnce(&D) -> u32,
    ) -> Result {
        let object = NonNull::new(raw).ok_or(EINVAL)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let listed = try_pin_init!(Listed::<D> {
            data <- data,
            users: Refcount::new(1),
            unused <- Signal::new(),
            number: Cell::new(0),
        });
        // SAFETY: The caller's guarantees are the ones needed.
        unsafe { Object::init(raw, listed) }?;
        // SAFETY: The object is live, and nothing else can reach it yet.
        let listed = unsafe { Object::<C, Listed<D>>::data(raw) };
        listed.number.set(finish(&listed.data));

        if let Entry::Vacant(entry) = self.objects.lock().entry(listed.number.get()) {
            // INVARIANT: The object is live, and its first count is the table's.
            entry.insert(object, node);
            return Ok(());
        }
        // SAFETY: The object is live, and was never published.
        unsafe { Object::<C, Listed<D>>::destroy(raw) };
        Err(EEXIST)
    }

    /// Unpublishes the object, and waits until no lookup holds it. Doing so again has no effect.
    ///
    /// # Safety
    ///
    /// `raw` must be an object that [`Self::create`] put in this table, and that no other thread
    /// retires or destroys.
    pub(crate) unsafe fn retire(&self, raw: *mut C, sleep: &MaySleep) {
        // SAFETY: The requirements are the same.
        unsafe { self.retire_with(raw, |_| (), sleep) }
    }

    /// Like [`Self::retire`], but before it waits it has `release` end the lookups that last.
    ///
    /// # Safety
    ///
    /// As for [`Self::retire`].
    pub(crate) unsafe fn retire_with(
        &self,
        raw: *mut C,
        release: impl FnOnce(&D),
        sleep: &MaySleep,
    ) {
        // SAFETY: The object is live until it is destroyed.
        let listed = unsafe { Object::<C, Listed<D>>::data(raw) };
        let node = match self.objects.lock().find_mut(&listed.number.get()) {
            Some(entry) if entry.get().as_ptr() == raw => entry.remove_node(),
            _ => return,
        };
        drop(node);
        release(&listed.data);
        if !listed.users.dec_and_test() {
            while !listed.unused.wait(1000, sleep) {}
        }
    }

    /// Retires the object, and drops it.
    ///
    /// # Safety
    ///
    /// As for [`Self::retire`], and the core must have finished with the object.
    pub(crate) unsafe fn destroy(&self, raw: *mut C, sleep: &MaySleep) {
        // SAFETY: The caller guarantees what the first call needs. After it the table cannot find
        // the object, and every `Found` for it has gone.
        unsafe {
            self.retire(raw, sleep);
            Object::<C, Listed<D>>::destroy(raw);
        }
    }

    /// The object called `number`.
    pub(crate) fn find(&self, number: u32) -> Option<Found<'_, C, D>> {
        self.choose(|objects| objects.get(&number))
    }

    /// Each object that is there throughout, and perhaps others. The table is not locked meanwhile.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Found<'_, C, D>> {
        let mut from = Some(0);
        core::iter::from_fn(move || {
            self.choose(|objects| {
                let number = *objects.cursor_lower_bound(&from?)?.current().0;
                from = number.checked_add(1);
                objects.get(&number)
            })
        })
    }

    /// Takes a count on the object that `which` returns from the tree.
    fn choose(
        &self,
        which: impl FnOnce(&RBTree<u32, NonNull<C>>) -> Option<&NonNull<C>>,
    ) -> Option<Found<'_, C, D>> {
        let objects = self.objects.lock();
        let raw = *which(&objects)?;
        // SAFETY: Both callers return a value of the tree. By the type invariant that object is
        // live, and stays so while the lock is held.
        let listed = unsafe { Object::<C, Listed<D>>::data(raw.as_ptr()) };
        listed.users.inc();
        // INVARIANT: The count that was just taken is the new value's.
        Some(Found {
            raw,
            _table: PhantomData,
        })
    }
}

/// An object that a lookup found. Its destruction waits for this value to be dropped.
///
/// # Invariants
///
/// `raw` is an `Object<C, Listed<D>>` on which this value holds one count, which keeps it live.
pub(crate) struct Found<'a, C, D> {
    raw: NonNull<C>,
    _table: PhantomData<&'a Table<C, D>>,
}

impl<C, D> Found<'_, C, D> {
    pub(crate) fn as_raw(&self) -> *mut C {
        self.raw.as_ptr()
    }

    /// Leaves the count to C.
    pub(crate) fn into_raw(self) -> *mut C {
        core::mem::ManuallyDrop::new(self).as_raw()
    }

    /// Takes the count back.
    ///
    /// # Safety
    ///
    /// `raw` must be from [`Self::into_raw`], and not have been taken back before.
    pub(crate) unsafe fn from_raw(raw: *mut C) -> Self {
        // INVARIANT: The count is that of the value that `into_raw` forgot.
        Self {
            // SAFETY: It was not null in that value.
            raw: unsafe { NonNull::new_unchecked(raw) },
            _table: PhantomData,
        }
    }

    fn listed(&self) -> &Listed<D> {
        // SAFETY: The object is live for as long as `self` is, by the type invariant.
        unsafe { Object::<C, Listed<D>>::data(self.as_raw()) }
    }

    pub(crate) fn data(&self) -> &D {
        &self.listed().data
    }

    pub(crate) fn number(&self) -> u32 {
        self.listed().number.get()
    }
}

impl<C, D> Drop for Found<'_, C, D> {
    fn drop(&mut self) {
        // The count reaches zero only once the destroyer has given up the table's, and it then
        // waits for the signal before it frees anything.
        let listed = self.listed();
        if listed.users.dec_and_test() {
            listed.unused.raise();
        }
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_table)]
mod tests {
    use super::*;
    use crate::task::{
        Deadline,
        Job,
        Scope,
        Task,
        Waker, //
    };
    use core::mem::MaybeUninit;
    use kernel::{
        sync::{
            atomic::{
                AtomicFlag,
                Relaxed, //
            },
            Arc, //
        },
        time::{
            delay::fsleep,
            Delta, //
        }, //
    };

    /// Notes that it has been dropped.
    struct Data(Arc<AtomicFlag>);

    impl Drop for Data {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    /// An object, as the core would allocate it.
    struct Member {
        table: Arc<Table<u64, Data>>,
        raw: *mut MaybeUninit<Object<u64, Listed<Data>>>,
        live: bool,
    }

    impl Member {
        /// Also returns whether its data has been dropped.
        fn new(table: &Arc<Table<u64, Data>>, number: u32) -> Result<(Self, Arc<AtomicFlag>)> {
            let dropped = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
            let (table, data) = (table.clone(), Ok(Data(dropped.clone())));
            let raw = KBox::into_raw(KBox::new_uninit(GFP_KERNEL)?);
            // SAFETY: The memory is an unused object's, and `drop` destroys it before freeing it.
            let live = unsafe { table.create(raw.cast(), data, |_| number) }.is_ok();
            Ok((Self { table, raw, live }, dropped))
        }
    }

    impl Drop for Member {
        fn drop(&mut self) {
            // SAFETY: Only this value destroys the object, and frees its box.
            unsafe {
                if self.live {
                    self.table.destroy(self.raw.cast(), &MaySleep::claim());
                }
                drop(KBox::from_raw(self.raw));
            }
        }
    }

    #[test]
    fn a_number_is_found_while_its_one_object_lives() -> Result {
        let table = Arc::pin_init(Table::new(), GFP_KERNEL)?;
        let (first, dropped) = Member::new(&table, 7)?;
        let (second, refused) = Member::new(&table, 7)?;
        assert!(!second.live && refused.load(Relaxed) && !dropped.load(Relaxed));
        assert_eq!(
            table.find(7).map(|found| found.as_raw()),
            Some(first.raw.cast())
        );
        assert!(table.find(8).is_none());
        drop(first);
        assert!(dropped.load(Relaxed) && table.find(7).is_none());
        Ok(())
    }

    #[test]
    fn iteration_reaches_both_ends_of_the_numbers() -> Result {
        let table = Arc::pin_init(Table::new(), GFP_KERNEL)?;
        let _members = [Member::new(&table, u32::MAX)?, Member::new(&table, 0)?];
        let numbers = table.iter().map(|found| found.number());
        assert!(numbers.take(3).eq([0, u32::MAX]));
        Ok(())
    }

    /// Keeps object 7 until some time after it has been unpublished.
    #[pin_data]
    struct Holder {
        table: Arc<Table<u64, Data>>,
        #[pin]
        holding: Signal,
        let_go: AtomicFlag,
    }

    impl Job for Holder {
        fn run(&self, _: &Waker, _: &MaySleep) -> Option<Deadline> {
            let _held = self.table.find(7)?;
            self.holding.raise();
            while self.table.find(7).is_some() {
                fsleep(Delta::from_millis(1));
            }
            fsleep(Delta::from_millis(10));
            self.let_go.store(true, Relaxed);
            None
        }
    }

    #[test]
    fn destruction_waits_for_a_lookup() -> Result {
        let table = Arc::pin_init(Table::new(), GFP_KERNEL)?;
        let (member, _) = Member::new(&table, 7)?;
        let scope = Scope::new()?;
        let holder = Task::within(scope.roll(), |_| {
            Ok(try_pin_init!(Holder {
                table,
                holding <- Signal::new(),
                let_go: AtomicFlag::new(false),
            }))
        })?;
        assert!(holder.holding.wait(60_000, &MaySleep::claim()));
        drop(member);
        assert!(holder.let_go.load(Relaxed));
        Ok(())
    }
}
