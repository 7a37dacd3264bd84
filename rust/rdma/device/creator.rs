// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The check that only the creator of an iWARP QP connects it.
//!
//! `rdma_connect` and `rdma_accept` name a QP by its number, and the core does not check who owns
//! it. On RoCE that is harmless, because the owner then moves the QP to RTS itself. On iWARP the
//! driver moves it, so the caller must be checked here.

use crate::prelude::*;
use kernel::{
    sync::aref::ARef,
    task::Task, //
};

/// The consumer that created a QP.
pub(crate) enum Creator {
    /// A kernel consumer, identified by the task that created the QP.
    Kernel(ARef<Task>),
    /// A user context, identified by the address of its `ib_uverbs_file`, which outlives the QP.
    User(usize),
}

impl Creator {
    /// Returns the consumer that is creating a QP on the current thread.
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

    /// Returns true if the current task acts for this creator. It must be called in process
    /// context.
    pub(crate) fn is_current(&self) -> bool {
        match self {
            // Kernel consumers connect from a kernel thread or, as 9p and SRP do, in the same
            // system call that created the QP.
            Self::Kernel(task) => {
                // SAFETY: The helper only reads the current task's flags.
                let is_kthread = unsafe { bindings::current_is_kthread() };
                is_kthread || task.as_ptr() == current!().as_ptr()
            }
            // A process that has the context's file descriptor, through `fork` or an import, can
            // already use the QP in every other way.
            // SAFETY: The helper reads the current task's files under their lock, and only compares
            // `ufile`.
            Self::User(ufile) => unsafe { bindings::current_has_ufile(*ufile) },
        }
    }
}
