// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Destroying an object in the adapter, and what happens if the adapter refuses.
//!
//! An object's memory and number must outlast the adapter's use of them. An extended adapter has no
//! reason to refuse a destroy command, so one that does is stopped. Upstream's driver expects that
//! a card may refuse, and carries on. This driver carries on too, but it keeps the object's memory
//! and number, and repeats the command later.

use crate::{
    prelude::*,
    resources::{
        adapter::Adapter,
        number::Number, //
    }, //
};
use ferrule_hw::cmd::Command;

/// How many times a refused destroy command is repeated. After that, the object's allocations are
/// kept until the adapter is stopped.
const MAX_RETRIES: u8 = 16;

/// The memory and the number that the adapter may use for as long as an object exists in it.
pub(crate) trait Allocations: Send + 'static {
    /// Detaches the allocations from the object's consumer, which they are about to outlive.
    fn orphan(&mut self) {}

    /// Returns whether the object also gives the adapter access to memory that its consumer may
    /// free as soon as the object has been dropped.
    fn exposes_consumer_memory(&self) -> bool {
        false
    }
}

impl Allocations for () {}
impl Allocations for Number {}

/// An object that its consumer has dropped, and that a card has refused to destroy.
pub(super) struct Orphan {
    destroy_command: Command,
    retries_left: u8,
    _allocations: KBox<dyn Send>,
}

impl Adapter<'_> {
    /// Runs a command that destroys an object, and frees `allocations` once the adapter can no
    /// longer use them. The wait spins if `sleep` is `None`.
    pub(crate) fn destroy(
        &self,
        command: impl Into<Command>,
        mut allocations: impl Allocations,
        sleep: Option<&MaySleep>,
    ) {
        let command = command.into();
        let try_destroy = || self.execute_or_spin(command, sleep).is_ok() || self.is_stopped();
        if try_destroy() {
            return;
        }
        // Keeping the allocations would not protect the consumer's memory, so the retries for such
        // an object cannot be left for later.
        let is_urgent = allocations.exposes_consumer_memory();
        if is_urgent && !self.is_extended() && (0..MAX_RETRIES).any(|_| try_destroy()) {
            return;
        }
        let boxed = KBox::new_uninit(GFP_ATOMIC).ok();
        let Some(boxed) = boxed.filter(|_| !is_urgent && !self.is_extended()) else {
            return self.stop_on_error("would not destroy an object");
        };
        allocations.orphan();
        self.add_orphan(Orphan {
            destroy_command: command,
            retries_left: MAX_RETRIES,
            _allocations: boxed.write(allocations),
        });
    }

    fn add_orphan(&self, orphan: Orphan) {
        let mut orphans = self.orphans.lock();
        let _ = orphans.reserve(1, GFP_ATOMIC);
        let pushed = orphans.push_within_capacity(orphan);
        drop(orphans);
        // The error owns the orphan, so its allocations last until the adapter has been stopped.
        if pushed.is_err() {
            self.stop_on_error("would not destroy an object");
        }
    }

    /// Repeats the destroy commands that a card has refused, and frees the objects that are gone.
    pub(crate) fn retry_orphans(&self, sleep: &MaySleep) {
        let mut orphans = core::mem::take(&mut *self.orphans.lock());
        orphans.retain(|orphan| {
            let destroyed =
                orphan.retries_left != 0 && self.execute(orphan.destroy_command, sleep).is_ok();
            orphan.retries_left = orphan.retries_left.saturating_sub(1);
            !destroyed && !self.is_stopped()
        });
        let newer = core::mem::replace(&mut *self.orphans.lock(), orphans);
        newer.into_iter().for_each(|orphan| self.add_orphan(orphan));
    }
}
