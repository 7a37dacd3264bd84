// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Objects that exist in the adapter, and what happens if it refuses to destroy one.
//!
//! An object's memory and number must outlast the adapter's use of them. An adapter with the
//! extensions has no reason to refuse, so one that does is stopped. Upstream's driver expects that a
//! card may refuse, and carries on. So does this one, but it retains the object's resources and asks
//! again later.

use crate::{
    adapter::Adapter,
    number::Number, //
};
use core::ops::{
    Deref,
    DerefMut, //
};
use ferrule_hw::cmd::Command;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    },
    types::ScopeGuard, //
};
use kernel_ext::sync::MaySleep;

/// How often a destruction is repeated. After that the resources are kept until the next reset.
const RETRIES: u8 = 16;

/// The memory and the number that the adapter may use for as long as it has an object.
pub(crate) trait Resources: Send + 'static {
    /// Gives up whatever belongs to the object's owner, which is about to forget the object.
    fn orphan(&mut self) {}

    /// Whether the object also reaches memory that its owner may free once it has been dropped.
    fn reaches_borrowed_memory(&self) -> bool {
        false
    }
}

impl Resources for () {}
impl Resources for Number {}

/// An object in the adapter.
pub(crate) struct Object<'a, C, R> {
    pub(crate) adapter: Arc<Adapter<'a>>,
    /// The command that destroys it.
    pub(crate) destruction: C,
    pub(crate) resources: R,
}

/// Calls a function on an [`Object`], by value, when it is dropped.
type Guard<'a, C, R> = ScopeGuard<Object<'a, C, R>, fn(Object<'a, C, R>)>;

/// Owns an [`Object`], and destroys it when dropped, which sleeps.
pub(crate) struct Live<'a, C, R>(Guard<'a, C, R>);

impl<'a, C: Into<Command>, R: Resources> Live<'a, C, R> {
    /// Takes over an object that the adapter has just created.
    pub(crate) fn adopt(adapter: &Arc<Adapter<'a>>, destruction: C, resources: R) -> Self {
        let object = Object {
            adapter: adapter.clone(),
            destruction,
            resources,
        };
        Self(ScopeGuard::new_with_data(object, |object| {
            let sleep = MaySleep::claim();
            (object.adapter).destroy(object.destruction, object.resources, Some(&sleep));
        }))
    }

    /// Runs `creation`, and takes over the object that it makes.
    pub(crate) fn create(
        adapter: &Arc<Adapter<'a>>,
        creation: impl Into<Command>,
        destruction: C,
        resources: R,
        sleep: &MaySleep,
    ) -> Result<Self> {
        adapter.execute(creation, sleep)?;
        Ok(Self::adopt(adapter, destruction, resources))
    }
}

impl<'a, C, R> Deref for Live<'a, C, R> {
    type Target = Object<'a, C, R>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<C, R> DerefMut for Live<'_, C, R> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// An object that has no owner any more, and that the card has refused to destroy.
struct Orphan {
    destruction: Command,
    retries_left: u8,
    _resources: KBox<dyn Send>,
}

/// A card's [`Orphan`]s, oldest first.
#[pin_data]
pub(crate) struct Retained {
    #[pin]
    orphans: SpinLockIrq<KVec<Orphan>>,
}

impl Retained {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            orphans <- new_spinlock_irq!(KVec::new()),
        })
    }
}

impl Adapter<'_> {
    /// Runs a command that destroys an object, and releases its `resources` once the adapter has
    /// finished with them, one way or another. It spins unless it may `sleep`.
    pub(crate) fn destroy(
        &self,
        destruction: impl Into<Command>,
        mut resources: impl Resources,
        sleep: Option<&MaySleep>,
    ) {
        let destruction = destruction.into();
        let attempt = || self.execute_anywhere(destruction, sleep).is_ok() || self.is_abandoned();
        if attempt() {
            return;
        }
        // Retaining the resources would not protect that memory, so this cannot wait.
        let is_urgent = resources.reaches_borrowed_memory();
        if is_urgent && !self.is_extended() && (0..RETRIES).any(|_| attempt()) {
            return;
        }
        let place = KBox::new_uninit(GFP_ATOMIC).ok();
        let Some(place) = place.filter(|_| !is_urgent && !self.is_extended()) else {
            return self.abandon("would not destroy an object");
        };
        resources.orphan();
        self.retain(Orphan {
            destruction,
            retries_left: RETRIES,
            _resources: place.write(resources),
        });
    }

    fn retain(&self, orphan: Orphan) {
        let mut orphans = self.retained.orphans.lock();
        let _ = orphans.reserve(1, GFP_ATOMIC);
        let unretained = orphans.push_within_capacity(orphan);
        drop(orphans);
        // The error has the orphan, so its resources last until the adapter has been stopped.
        if unretained.is_err() {
            self.abandon("would not destroy an object");
        }
    }

    /// Asks the card again to destroy the objects that it has kept.
    pub(crate) fn destroy_retained(&self, sleep: &MaySleep) {
        let mut orphans = core::mem::take(&mut *self.retained.orphans.lock());
        orphans.retain(|orphan| {
            let destroyed =
                orphan.retries_left != 0 && self.execute(orphan.destruction, sleep).is_ok();
            orphan.retries_left = orphan.retries_left.saturating_sub(1);
            !destroyed && !self.is_abandoned()
        });
        let newer = core::mem::replace(&mut *self.retained.orphans.lock(), orphans);
        newer.into_iter().for_each(|orphan| self.retain(orphan));
    }
}
