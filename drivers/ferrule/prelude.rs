// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The items of other crates that most of the driver's modules use. Nothing here is the driver's
//! own.

pub(crate) use kernel::{
    new_mutex,
    new_spinlock_irq,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex,
        SpinLockIrq, //
    }, //
};
pub(crate) use kernel_ext::{
    log::ratelimit,
    sync::{
        IrqSaveLock,
        MaySleep, //
    }, //
};
pub(crate) use rdma::log::refuse;
