// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ownership of an object that exists in the adapter.

use crate::{
    prelude::*,
    resources::adapter::{
        destroy::Allocations,
        Adapter, //
    }, //
};
use core::ops::{
    Deref,
    DerefMut, //
};
use ferrule_hw::cmd::Command;
use kernel::types::ScopeGuard;

/// The fields of an [`HwObject`].
pub(crate) struct HwObjectData<'a, C, A> {
    pub(crate) adapter: Arc<Adapter<'a>>,
    pub(crate) destroy_command: C,
    pub(crate) allocations: A,
}

/// A guard, which unlike a `Drop` implementation can move the allocations out when it is dropped.
type Guard<'a, C, A> = ScopeGuard<HwObjectData<'a, C, A>, fn(HwObjectData<'a, C, A>)>;

/// An object in the adapter, with the command `C` that destroys it and its [`Allocations`] `A`.
///
/// Dropping this value calls [`Adapter::destroy`], which sleeps.
pub(crate) struct HwObject<'a, C, A>(Guard<'a, C, A>);

impl<'a, C: Into<Command>, A: Allocations> HwObject<'a, C, A> {
    /// Takes ownership of an object that the adapter has just created.
    pub(crate) fn adopt(adapter: &Arc<Adapter<'a>>, destroy_command: C, allocations: A) -> Self {
        let data = HwObjectData {
            adapter: adapter.clone(),
            destroy_command,
            allocations,
        };
        Self(ScopeGuard::new_with_data(data, |data| {
            let sleep = MaySleep::check();
            (data.adapter).destroy(data.destroy_command, data.allocations, Some(&sleep));
        }))
    }

    /// Runs the command `create`, and takes ownership of the object that it creates.
    pub(crate) fn create(
        adapter: &Arc<Adapter<'a>>,
        create: impl Into<Command>,
        destroy: C,
        allocations: A,
        sleep: &MaySleep,
    ) -> Result<Self> {
        adapter.execute(create, sleep)?;
        Ok(Self::adopt(adapter, destroy, allocations))
    }
}

impl<'a, C, A> Deref for HwObject<'a, C, A> {
    type Target = HwObjectData<'a, C, A>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<C, A> DerefMut for HwObject<'_, C, A> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
