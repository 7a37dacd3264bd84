// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Safe abstractions for writing an RDMA provider: a driver that registers an `ib_device`.
//!
//! A driver implements [`Provider`] for its device, and one trait for each kind of verbs object:
//! [`context::Context`], [`pd::ProtectionDomain`], [`mr::MemoryRegion`], [`cq::CompletionQueue`]
//! and [`qp::QueuePair`]. Optional verbs are optional traits, which [`Verbs`] turns on, and
//! which [`Provider::attributes`] may keep from a process. [`pci::Adapter`] then does probe,
//! interrupts and removal.
//!
//! An iWARP device is also an [`iw::Manager`], which makes its connections on [`tcp`] sockets, in
//! [`task`]s. `examples/null.rs` is a whole driver.
//!
//! # Lifetimes of objects
//!
//! - A constructor returns a whole object or an error. The RDMA core allocates the object, the
//!   driver's part is initialised in place, and only then do [`Device::cq`], [`Device::qp`] and
//!   [`Device::srq`] find it.
//! - Destruction is `Drop`, so it cannot fail, though a region may first
//!   [say that it is in use](mr::MemoryRegion::has_bound_windows). It runs once lookups no longer
//!   find the object and those in progress have ended. It may sleep, unless the object's trait
//!   says otherwise.
//! - A callback may sleep only if it is given a [`MaySleep`](sync::MaySleep).
//!
//! Every device has one port, on Ethernet, paired with the network device that has its address.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

const __LOG_PREFIX: &[u8] = b"rdma\0";

/// Declares an enum that mirrors a C one, with a checked conversion from it.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident else $error:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $value:ident,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = bindings::$value,)*
        }

        impl TryFrom<u32> for $name {
            type Error = kernel::error::Error;

            fn try_from(value: u32) -> kernel::error::Result<Self> {
                match value {
                    $(bindings::$value => Ok(Self::$variant),)*
                    _ => Err(kernel::error::code::$error),
                }
            }
        }
    };
}

mod access;
pub mod ah;
mod caps;
pub mod context;
pub mod counters;
pub mod cq;
pub mod details;
mod device;
mod event;
pub mod gid;
pub mod iw;
pub mod log;
pub mod mmap;
pub mod mr;
pub mod multicast;
pub mod mw;
mod object;
mod ops;
mod pairing;
pub mod pci;
pub mod pd;
mod pending;
pub mod pma;
pub mod port;
mod prelude;
pub mod qp;
mod query;
mod registration;
mod removal;
pub mod srq;
mod table;
pub mod trace;
pub mod umem;
pub mod user;
pub mod wc;
pub mod wr;

pub use caps::Attributes;
pub use device::{
    Device,
    DriverId,
    Provider,
    Verbs, //
};
