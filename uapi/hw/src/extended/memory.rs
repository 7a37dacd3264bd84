// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extensions' commands about regions and windows.

use crate::{
    cmd::RegisterRegion,
    layout::{bits, bytes, nested},
    Access, Key, Pdn,
};

codes! {
    /// The type of a memory window (InfiniBand specification, 10.6.7.2).
    pub enum WindowKind {
        /// It belongs to its domain, and each binding replaces the last.
        Type1 = 1,
        /// Type 2B: it belongs to the queue pair that bound it, until it is invalidated.
        Type2 = 2,
    }
}

layout! {
    /// Registers a region with rights for which the base command has no room.
    pub struct RegisterExtendedRegion[9] {
        /// The region. Its own rights mean nothing.
        pub base: RegisterRegion = nested(0),
        /// The rights that it grants.
        pub access: Access = bytes(64, 1),
    }

    /// Replaces a normal region with another of the same key, at once.
    ///
    /// When the reply comes the adapter has finished with the old memory, and windows that were
    /// bound to the region reach nothing.
    pub struct ReregisterRegion[9] {
        /// What the region becomes.
        pub region: RegisterExtendedRegion = nested(0),
    }

    /// Asks for the [`RegionStatus`] of a normal region.
    pub struct QueryRegion[2] {
        /// Its key. The tag is not checked.
        pub key: Key = bytes(8, 4),
    }

    /// The reply to [`QueryRegion`].
    pub struct RegionStatus[2] {
        /// The number of memory windows that are bound to the region.
        pub bound_windows: u32 = bytes(0, 4),
    }

    /// Makes an unbound window at a free region index. `DeregisterRegion` destroys it.
    pub struct AllocWindow[2] {
        /// Its first key, which the driver chooses.
        pub key: Key = bytes(8, 4),
        /// Its domain.
        pub pdn: Pdn = bits(12, 19, 0),
        /// Its type.
        pub kind: WindowKind = bits(12, 25, 24),
    }
}
