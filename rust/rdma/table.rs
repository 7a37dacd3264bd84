// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding an object by its number, from any context.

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

/// Rust's part of an object that a [`Table`] holds.
#[pin_data]
pub(crate) struct Entry<D> {
    #[pin]
    data: D,
    /// One for the table, and one for each [`ObjectRef`].
    users: Refcount,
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

/// The objects of one kind, by number.
///
/// # Invariants
///
/// Each pointer in `objects` is a live `Object<C, Entry<D>>`, on which the table holds one count.
#[pin_data]
pub(crate) struct Table<C, D> {
    #[pin]
    objects: SpinLockIrq<RBTree<u32, NonNull<C>>>,
    _data: PhantomData<D>,
}

// SAFETY: The table hands `&D` to any thread and drops `D` on any thread. The core's objects are
// not tied to a thread, and `Entry::number` does not change while an object is shared.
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
        // SAFETY: The caller's guarantees are the ones needed.
        unsafe { Object::init(raw, entry) }?;
        // SAFETY: The object is live, and nothing else can reach it yet.
        let entry = unsafe { Object::<C, Entry<D>>::data(raw) };
        entry.number.set(finish(&entry.data));

        if let rbtree::Entry::Vacant(vacant) = self.objects.lock().entry(entry.number.get()) {
            // INVARIANT: The object is live, and its first count is the table's.
            vacant.insert(object, node);
            return Ok(());
        }
        // SAFETY: The object is live, and was never published.
        unsafe { Object::<C, Entry<D>>::destroy(raw) };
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
    pub(crate) unsafe fn retire_with(&self, raw: *mut C, release: impl FnOnce(&D), _: &MaySleep) {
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

    /// Retires the object, and drops it.
    ///
    /// # Safety
    ///
    /// As for [`Self::retire`], and the core must have finished with the object.
    pub(crate) unsafe fn destroy(&self, raw: *mut C, sleep: &MaySleep) {
        // SAFETY: The caller guarantees what the first call needs. After it the table cannot find
        // the object, and every `ObjectRef` for it has gone.
        unsafe {
            self.retire(raw, sleep);
            Object::<C, Entry<D>>::destroy(raw);
        }
    }

    /// The object called `number`.
    pub(crate) fn find(&self, number: u32) -> Option<ObjectRef<'_, C, D>> {
        self.get_with(|objects| objects.get(&number))
    }

    /// Each object that is there throughout, and perhaps others. The table is not locked meanwhile.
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

    /// Takes a count on the object that `select` returns from the tree.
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
        // INVARIANT: The count that was just taken is the new value's.
        Some(ObjectRef {
            raw,
            _table: PhantomData,
        })
    }
}

/// An object that a lookup found. Its destruction waits for this value to be dropped.
///
/// # Invariants
///
/// `raw` is an `Object<C, Entry<D>>` on which this value holds one count, which keeps it live.
pub(crate) struct ObjectRef<'a, C, D> {
    raw: NonNull<C>,
    _table: PhantomData<&'a Table<C, D>>,
}

impl<C, D> ObjectRef<'_, C, D> {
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
        // The count reaches zero only once the destroyer has given up the table's, and it then
        // waits for the signal before it frees anything.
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

    /// Notes that it has been dropped.
    struct Data(Arc<AtomicFlag>);

    impl Drop for Data {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    /// An object, as the core would allocate it.
    struct TestObject {
        table: Arc<Table<u64, Data>>,
        raw: *mut MaybeUninit<Object<u64, Entry<Data>>>,
        live: bool,
    }

    impl TestObject {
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

    impl Drop for TestObject {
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

    /// Keeps object 7 until some time after it has been unpublished.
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
        assert!(holder.holding.wait_timeout(60_000, &MaySleep::claim()));
        drop(object);
        assert!(holder.let_go.load(Relaxed));
        Ok(())
    }
}
