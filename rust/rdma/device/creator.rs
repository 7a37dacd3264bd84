// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who may connect a queue pair.
//!
//! `rdma_connect` and `rdma_accept` name a queue pair by its number, and the core checks no owner.
//! On RoCE that is harmless, because the owner then moves the queue pair to RTS itself. On iWARP the
//! driver does, so the caller has to be checked here.

use crate::prelude::*;
use kernel::{
    sync::aref::ARef,
    task::Task, //
};

/// The consumer that created a queue pair.
pub(crate) enum Creator {
    /// A kernel consumer, with the task in which it created the queue pair.
    Kernel(ARef<Task>),
    /// A user context, by the address of its `ib_uverbs_file`, which outlives the queue pair.
    User(usize),
}

impl Creator {
    /// The consumer that is creating a queue pair on this thread.
    ///
    /// # Safety
    ///
    /// `udata` must be null, or the udata of the command that the current thread runs.
    pub(crate) unsafe fn current(udata: *mut bindings::ib_udata) -> Self {
        if udata.is_null() {
            return Self::Kernel(ARef::from(&**current!()));
        }
        // SAFETY: The udata is not null, so it is a command's.
        Self::User(unsafe { bindings::rdma_udata_to_ufile(udata) }.addr())
    }

    /// Whether the current task acts for this owner. It must be called in process context.
    pub(crate) fn is_current(&self) -> bool {
        match self {
            // Kernel consumers connect from a kernel thread or, as 9p and SRP do, in the same
            // system call that created the queue pair.
            Self::Kernel(creator) => {
                // SAFETY: It only reads the current task.
                let is_kthread = unsafe { bindings::current_is_kthread() };
                is_kthread || creator.as_ptr() == current!().as_ptr()
            }
            // A process that has the context's descriptor, by `fork` or an import, can already use
            // the queue pair in every other way.
            // SAFETY: It reads the current task's files under their lock, and only compares `ufile`.
            Self::User(ufile) => unsafe { bindings::current_has_ufile(*ufile) },
        }
    }
}
