// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lookup of a CQ, QP or SRQ by its number, from any context.
//!
//! The `kernel` crate's `XArray` has no lock that disables interrupts, so the table is a red-black
//! tree under its own lock.

use crate::{
    object::Object,
    prelude::*, //
};
use core::{
    cell::Cell,
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    rbtree::{
        self,
        RBTree,
        RBTreeNodeReservation, //
    },
    static_lock_class,
    sync::{
        Completion,
        Refcount,
        SpinLockIrq, //
    }, //
};

/// The Rust data of an object in a [`Table`], with the table's bookkeeping.
#[pin_data]
pub(crate) struct Entry<D> {
    #[pin]
    data: D,
    /// One reference for the table, and one for each [`ObjectRef`].
    users: Refcount,
    /// Completed when `users` reaches zero in an [`ObjectRef`].
    #[pin]
    unused: Completion,
    /// The object's key in the table, written once before it is published.
    number: Cell<u32>,
}

impl<C, D> Object<C, Entry<D>> {
    /// Returns the data of an object that a table holds, without the table's bookkeeping.
    ///
    /// # Safety
    ///
    /// `raw` must be an object of this type that stays live for `'a`.
    pub(crate) unsafe fn get<'a>(raw: *const C) -> &'a D {
        // SAFETY: The caller guarantees what `data` requires.
        &unsafe { Self::data(raw) }.data
    }
}

/// The objects of one kind, indexed by number.
///
/// # Invariants
///
/// Each pointer in `objects` is a live `Object<C, Entry<D>>`, on which the table holds one
/// reference.
#[pin_data]
pub(crate) struct Table<C, D> {
    #[pin]
    objects: SpinLockIrq<RBTree<u32, NonNull<C>>>,
    _data: PhantomData<D>,
}

// SAFETY: The table hands `&D` to any thread and drops `D` on any thread. The core's objects are
// not tied to a thread, and `Entry::number` does not change while an object is shared.
unsafe impl<C, D: Send + Sync> Send for Table<C, D> {}

// SAFETY: The tree is behind a lock, `D` is `Sync`, and `Entry::number` does not change while an
// object is shared.
unsafe impl<C, D: Send + Sync> Sync for Table<C, D> {}

impl<C, D> Table<C, D> {
    pub(crate) fn new() -> impl PinInit<Self> {
        // Lockdep requires the name of a lock class to have one address, even when this function is
        // instantiated in several crates.
        static NAME: &CStr = c"rdma::Table::objects";

        // INVARIANT: There are no objects.
        pin_init!(Self {
            objects <- SpinLockIrq::new(RBTree::new(), NAME, static_lock_class!()),
            _data: PhantomData,
        })
    }

    /// Initialises an object with `data`, calls `finish` to get its number, and then publishes it
    /// for lookups. Fails with `EEXIST` if the number is in use.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation for an `Object<C, Entry<D>>` that is not live. If this
    /// succeeds, the allocation must not be freed before [`Self::destroy`].
    pub(crate) unsafe fn create(
        &self,
        raw: *mut C,
        data: impl PinInit<D, Error>,
        finish: impl FnOnce(&D) -> u32,
    ) -> Result {
        let object = NonNull::new(raw).ok_or(EINVAL)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let entry = try_pin_init!(Entry::<D> {
            data <- data,
            users: Refcount::new(1),
            unused <- Completion::new(),
            number: Cell::new(0),
        });
        // SAFETY: `Object::init` has the same safety requirements as this function.
        unsafe { Object::init(raw, entry) }?;
        // SAFETY: The object is live, and nothing else can reach it yet.
        let entry = unsafe { Object::<C, Entry<D>>::data(raw) };
        entry.number.set(finish(&entry.data));

        if let rbtree::Entry::Vacant(vacant) = self.objects.lock().entry(entry.number.get()) {
            // INVARIANT: The object is live, and the table owns its initial reference.
            vacant.insert(object, node);
            return Ok(());
        }
        // SAFETY: The object is live, and was never published.
        unsafe { Object::<C, Entry<D>>::destroy(raw) };
        Err(EEXIST)
    }

    /// Removes the object from the table, calls `release` to drop any long-lived references, and
    /// waits until every [`ObjectRef`] to the object is dropped. A second call has no effect.
    ///
    /// # Safety
    ///
    /// `raw` must be a live object that [`Self::create`] put in this table, and that no other
    /// thread unpublishes or destroys.
    pub(crate) unsafe fn unpublish(&self, raw: *mut C, release: impl FnOnce(&D), _: &MaySleep) {
        // SAFETY: The object is live until it is destroyed.
        let entry = unsafe { Object::<C, Entry<D>>::data(raw) };
        let node = match self.objects.lock().find_mut(&entry.number.get()) {
            Some(cursor) if cursor.get().as_ptr() == raw => cursor.remove_node(),
            _ => return,
        };
        drop(node);
        release(&entry.data);
        if !entry.users.dec_and_test() {
            entry.unused.wait_for_completion();
        }
    }

    /// Unpublishes the object, and drops its Rust data.
    ///
    /// # Safety
    ///
    /// `raw` must meet the requirements of [`Self::unpublish`], and the core must have finished
    /// with the object.
    pub(crate) unsafe fn destroy(&self, raw: *mut C, sleep: &MaySleep) {
        // SAFETY: The caller guarantees what `unpublish` requires. Afterwards no lookup can find
        // the object, and every `ObjectRef` to it has been dropped.
        unsafe {
            self.unpublish(raw, |_| (), sleep);
            Object::<C, Entry<D>>::destroy(raw);
        }
    }

    /// Returns a reference to the object that has `number`.
    pub(crate) fn find(&self, number: u32) -> Option<ObjectRef<'_, C, D>> {
        self.get_with(|objects| objects.get(&number))
    }

    /// Iterates over the objects, without holding the lock between items. An object that is created
    /// or destroyed meanwhile may be skipped.
    pub(crate) fn iter(&self) -> impl Iterator<Item = ObjectRef<'_, C, D>> {
        let mut from = Some(0);
        core::iter::from_fn(move || {
            self.get_with(|objects| {
                let number = *objects.cursor_lower_bound(&from?)?.current().0;
                from = number.checked_add(1);
                objects.get(&number)
            })
        })
    }

    /// Takes a reference to the object that `select` picks from the tree.
    fn get_with(
        &self,
        select: impl FnOnce(&RBTree<u32, NonNull<C>>) -> Option<&NonNull<C>>,
    ) -> Option<ObjectRef<'_, C, D>> {
        let objects = self.objects.lock();
        let raw = *select(&objects)?;
        // SAFETY: Both callers return a value of the tree. By the type invariant that object is
        // live, and stays so while the lock is held.
        let entry = unsafe { Object::<C, Entry<D>>::data(raw.as_ptr()) };
        entry.users.inc();
        // SAFETY: The reference that was just taken passes to the new value.
        Some(unsafe { ObjectRef::from_raw(raw.as_ptr()) })
    }
}

/// A counted reference to an object in a [`Table`]. Destroying the object waits until the reference
/// is dropped.
///
/// # Invariants
///
/// `raw` is an `Object<C, Entry<D>>` on which this value holds one reference, which keeps it live.
pub(crate) struct ObjectRef<'a, C, D> {
    raw: NonNull<C>,
    _table: PhantomData<&'a Table<C, D>>,
}

impl<C, D> ObjectRef<'_, C, D> {
    pub(crate) fn as_raw(&self) -> *mut C {
        self.raw.as_ptr()
    }

    /// Returns the C object without dropping the reference, which C then owns.
    pub(crate) fn into_raw(self) -> *mut C {
        core::mem::ManuallyDrop::new(self).as_raw()
    }

    /// Takes ownership of a reference, such as one that [`Self::into_raw`] passed to C.
    ///
    /// # Safety
    ///
    /// `raw` must be an object of a `Table<C, D>`, and the caller must give up one reference to it.
    pub(crate) unsafe fn from_raw(raw: *mut C) -> Self {
        // INVARIANT: The new value owns the reference that the caller gives up.
        Self {
            // SAFETY: A pointer to an object is not null.
            raw: unsafe { NonNull::new_unchecked(raw) },
            _table: PhantomData,
        }
    }

    fn entry(&self) -> &Entry<D> {
        // SAFETY: The object is live for as long as `self` is, by the type invariant.
        unsafe { Object::<C, Entry<D>>::data(self.as_raw()) }
    }

    pub(crate) fn data(&self) -> &D {
        &self.entry().data
    }

    pub(crate) fn number(&self) -> u32 {
        self.entry().number.get()
    }
}

impl<C, D> Drop for ObjectRef<'_, C, D> {
    fn drop(&mut self) {
        // The count reaches zero only after `unpublish` has dropped the table's reference.
        // `unpublish` then waits for the completion before anything is freed.
        let entry = self.entry();
        if entry.users.dec_and_test() {
            entry.unused.complete_all();
        }
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_table)]
mod tests {
    use super::*;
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
    use kernel_ext::sync::TimedCompletion;
    use kernel_ext::task::{
        Deadline,
        Job,
        Runner,
        Scope,
        Task,
        Waker, //
    };

    /// Object data that sets a flag when it is dropped.
    struct Data(Arc<AtomicFlag>);

    impl Drop for Data {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    /// An object, allocated as the core would allocate it.
    struct TestObject {
        table: Arc<Table<u64, Data>>,
        raw: *mut MaybeUninit<Object<u64, Entry<Data>>>,
        live: bool,
    }

    impl TestObject {
        /// Creates an object in `table`, and returns it with the flag that its data sets when
        /// dropped.
        fn new(table: &Arc<Table<u64, Data>>, number: u32) -> Result<(Self, Arc<AtomicFlag>)> {
            let dropped = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
            let (table, data) = (table.clone(), Ok(Data(dropped.clone())));
            let raw = KBox::into_raw(KBox::new_uninit(GFP_KERNEL)?);
            // SAFETY: The memory is an unused object's, and `drop` destroys it before freeing it.
            let live = unsafe { table.create(raw.cast(), data, |_| number) }.is_ok();
            Ok((Self { table, raw, live }, dropped))
        }
    }

    impl Drop for TestObject {
        fn drop(&mut self) {
            // SAFETY: Only this value destroys the object, and frees its box.
            unsafe {
                if self.live {
                    self.table.destroy(self.raw.cast(), &MaySleep::check());
                }
                drop(KBox::from_raw(self.raw));
            }
        }
    }

    #[test]
    fn a_number_is_found_while_its_one_object_lives() -> Result {
        let table = Arc::pin_init(Table::new(), GFP_KERNEL)?;
        let (first, dropped) = TestObject::new(&table, 7)?;
        let (second, refused) = TestObject::new(&table, 7)?;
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
        let _objects = [
            TestObject::new(&table, u32::MAX)?,
            TestObject::new(&table, 0)?,
        ];
        let numbers = table.iter().map(|found| found.number());
        assert!(numbers.take(3).eq([0, u32::MAX]));
        Ok(())
    }

    /// A job that holds a reference to object 7 until some time after the object is unpublished.
    #[pin_data]
    struct Holder {
        table: Arc<Table<u64, Data>>,
        #[pin]
        holding: TimedCompletion,
        let_go: AtomicFlag,
    }

    impl Job for Holder {
        fn run(&self, _: &Waker, _: &MaySleep) -> Option<Deadline> {
            let _held = self.table.find(7)?;
            self.holding.complete();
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
        let (object, _) = TestObject::new(&table, 7)?;
        // SAFETY: The scope is dropped before the test returns.
        let scope = unsafe { Scope::new() }?;
        let sibling = Runner::new(scope.refcount(), static_lock_class!())?;
        let holder = Task::new(sibling.waker(), |_| {
            Ok(try_pin_init!(Holder {
                table,
                holding <- TimedCompletion::new(),
                let_go: AtomicFlag::new(false),
            }))
        })?;
        assert!(holder.holding.wait_timeout(60_000, &MaySleep::check()));
        drop(object);
        assert!(holder.let_go.load(Relaxed));
        Ok(())
    }
}
