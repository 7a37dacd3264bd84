// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `kernel` crate of Linux 7.3, as far as Ferrule uses it, on top of that of Linux 7.2.
//!
//! Ferrule's crates are written for the newest kernel. On 7.2, Kbuild gives them this crate under
//! the name `kernel`. It re-exports the real crate, and replaces or adds a few items. The three
//! differences that it cannot hide are marked `#[cfg(LINUX_7_2)]` in `rust/kernel_ext` and
//! `rust/rdma`.

mod interrupts;
mod methods;
mod module_glue;
mod spinlock;

pub use kernel::*;
#[doc(hidden)]
pub use {
    kernel as real,
    module_glue::Parameter, //
};

/// Errors, including the codes that Linux 7.2 does not define.
pub mod error {
    pub use kernel::error::*;

    /// The error codes.
    pub mod code {
        pub use kernel::error::code::*;

        macro_rules! codes {
            ($($name:ident)*) => {$(
                #[doc = concat!("The error code `", stringify!($name), "`.")]
                // SAFETY: The only field of an `Error` is a negative error number, and the value is
                // one.
                pub const $name: super::Error = unsafe {
                    core::mem::transmute::<i32, super::Error>(-(kernel::bindings::$name as i32))
                };
            )*};
        }

        codes!(EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT ECONNABORTED ECONNREFUSED ECONNRESET);
        codes!(EHOSTUNREACH EINPROGRESS ENETUNREACH ENOBUFS ENOTCONN EOPNOTSUPP EPROTO);
    }
}

/// The prelude, with the error codes and the methods that Linux 7.2 lacks.
pub mod prelude {
    pub use crate::{
        error::code::*,
        methods::*, //
    };
    pub use kernel::prelude::*;
}

/// Synchronisation, with a spinlock that disables interrupts, and with DMA barriers.
pub mod sync {
    pub use crate::spinlock::SpinLockIrq;
    pub use kernel::sync::*;

    /// Memory barriers.
    pub mod barrier {
        /// The accesses that a barrier orders.
        pub enum Ordering {
            /// Loads and stores.
            Full,
            /// Loads.
            Read,
            /// Stores.
            Write,
        }

        pub use Ordering::*;

        extern "C" {
            fn rust_compat_dma_mb();
            fn rust_compat_dma_rmb();
            fn rust_compat_dma_wmb();
        }

        /// Orders accesses to memory that is shared with a device.
        #[inline]
        pub fn dma_mb(ordering: Ordering) {
            // SAFETY: A barrier has no requirements.
            unsafe {
                match ordering {
                    Full => rust_compat_dma_mb(),
                    Read => rust_compat_dma_rmb(),
                    Write => rust_compat_dma_wmb(),
                }
            }
        }
    }
}

/// Interrupt handlers that may borrow.
pub mod irq {
    pub use crate::interrupts::{
        Flags,
        Handler,
        IrqRequest,
        Registration, //
    };
    pub use kernel::irq::IrqReturn;
}

/// PCI, with interrupt vectors that can be freed before the device is unbound.
pub mod pci {
    pub use crate::interrupts::{
        IrqVectorAllocator,
        IrqVectorRegistration, //
    };
    pub use kernel::pci::*;
}

/// The module that is being built.
pub mod module {
    pub use crate::module_glue::this_module;
    pub use kernel::ModuleMetadata;
}

/// Runs an initialiser on `slot`, as `pin_init::raw_try_init` does in Linux 7.3.
///
/// # Safety
///
/// `slot` must be valid for writes and uninitialised, and must not move until it is dropped.
#[inline]
pub unsafe fn raw_try_init<T, E>(
    slot: *mut T,
    init: impl pin_init::PinInit<T, E>,
) -> Result<(), E> {
    // SAFETY: The callee has the same safety requirements as this function.
    unsafe { init.__pinned_init(slot) }
}
