// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What this crate stores after the core's structure for a user context, a CQ, a QP and an SRQ.
//!
//! The device's tables own these objects, so the types are defined here, below the modules that
//! implement the verbs.

use super::{
    creator::Creator,
    Provider, //
};
use crate::{
    caps::Capacity,
    event::{
        CqFilter,
        QpFilter, //
    },
    mmap::Mappings,
    object::Object,
    pending::{
        Fifo,
        SrqSlots, //
    },
    prelude::*,
    table::Entry, //
};
use kernel::sync::{
    atomic::Atomic,
    Arc, //
};

/// The Rust data that follows a `struct ib_ucontext`.
pub(crate) struct ContextData<T: Provider> {
    /// Declared before `context`, so that the mmap entries are removed before the driver reuses
    /// their pages.
    pub(crate) _mappings: Mappings,
    pub(crate) context: T::Context,
}

pub(crate) type ContextObject<T> = Object<bindings::ib_ucontext, ContextData<T>>;

/// The Rust data that follows a `struct ib_cq`.
pub(crate) struct CqData<T: Provider> {
    pub(crate) cq: T::Cq,
    pub(crate) events: CqFilter,
}

pub(crate) type CqObject<T> = Object<bindings::ib_cq, Entry<CqData<T>>>;

/// The Rust data that follows a `struct ib_qp`.
#[pin_data]
pub(crate) struct QpData<T: Provider> {
    /// The outstanding WRs of a kernel QP. These fields are declared before `qp`, so that nothing
    /// completes while the driver destroys the QP.
    pub(crate) sends: Option<Fifo>,
    pub(crate) receives: Option<Fifo>,
    #[pin]
    pub(crate) qp: T::Qp,
    pub(crate) capacity: Capacity,
    pub(crate) number: u32,
    /// The number of the QP's port.
    pub(crate) port: Atomic<u32>,
    pub(crate) creator: Creator,
    #[pin]
    pub(crate) events: QpFilter,
    pub(crate) signal_all: bool,
    /// True if the QP's sends are `ib_ud_wr`s.
    pub(crate) is_datagram: bool,
}

impl<T: Provider> QpData<T> {
    pub(crate) fn fifos(&self) -> impl Iterator<Item = &Fifo> {
        [&self.sends, &self.receives].into_iter().flatten()
    }
}

pub(crate) type QpObject<T> = Object<bindings::ib_qp, Entry<QpData<T>>>;

/// The Rust data that follows a `struct ib_srq`. In a user SRQ, `receives` has no slots.
pub(crate) struct SrqData<T: Provider> {
    pub(crate) srq: T::Srq,
    pub(crate) receives: Arc<SrqSlots>,
}

pub(crate) type SrqObject<T> = Object<bindings::ib_srq, Entry<SrqData<T>>>;
