// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Access flags of MRs and QPs.

use crate::prelude::*;

/// The access flags of an MR or a QP. Local reads are always allowed.
///
/// Optional flags that a device may ignore, such as relaxed ordering, are accepted.
///
/// Corresponds to the C `enum ib_access_flags`.
///
/// # Examples
///
/// ```
/// use rdma::mr::Access;
///
/// let access = Access::LOCAL_WRITE.with(Access::REMOTE_READ);
/// let remote = Access::REMOTE_READ.with(Access::REMOTE_WRITE);
///
/// assert!(access.contains(Access::REMOTE_READ));
/// assert!(access.intersects(remote) && !access.contains(remote));
/// ```
#[doc(alias = "ib_access_flags")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    /// Allows local writes (`IB_ACCESS_LOCAL_WRITE`).
    pub const LOCAL_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE);
    /// Allows incoming RDMA writes (`IB_ACCESS_REMOTE_WRITE`).
    pub const REMOTE_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE);
    /// Allows incoming RDMA reads (`IB_ACCESS_REMOTE_READ`).
    pub const REMOTE_READ: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_READ);
    /// Allows incoming atomic operations (`IB_ACCESS_REMOTE_ATOMIC`).
    pub const REMOTE_ATOMIC: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC);
    /// Allows memory windows to be bound to the MR (`IB_ACCESS_MW_BIND`).
    pub const BIND: Self = Self(bindings::ib_access_flags_IB_ACCESS_MW_BIND);
    /// Allows incoming FLUSH operations to global visibility (`IB_ACCESS_FLUSH_GLOBAL`).
    pub const REMOTE_FLUSH: Self = Self(bindings::ib_access_flags_IB_ACCESS_FLUSH_GLOBAL);

    /// The MR's first byte has the IOVA 0 (`IB_ZERO_BASED`).
    pub const ZERO_BASED: Self = Self(bindings::ib_access_flags_IB_ZERO_BASED);
    /// The MR's memory is [paged in on demand](crate::paging) (`IB_ACCESS_ON_DEMAND`).
    pub const ON_DEMAND: Self = Self(bindings::ib_access_flags_IB_ACCESS_ON_DEMAND);

    /// Returns the union of `self` and `others`.
    pub const fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// Returns true if every flag in `flags` is set.
    pub const fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }

    /// Returns true if any flag in `flags` is set.
    pub const fn intersects(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    /// Returns the flags as a mask of `enum ib_access_flags`.
    pub const fn bits(self) -> u32 {
        self.0
    }

    pub(crate) fn from_raw(raw: c_int) -> Result<Self> {
        Ok(Self(raw.try_into()?))
    }

    /// Converts the access flags of a kernel consumer's MR, which is neither zero-based nor paged.
    #[inline]
    pub(crate) fn for_kernel(raw: c_int) -> Result<Self> {
        Some(Self::from_raw(raw)?)
            .filter(|access| !access.intersects(Self::ZERO_BASED.with(Self::ON_DEMAND)))
            .ok_or(EOPNOTSUPP)
    }

    /// Returns true if the device may write memory that has these flags.
    ///
    /// Corresponds to the C `ib_access_writable`.
    pub(crate) fn is_writable(self) -> bool {
        self.intersects(
            Self::LOCAL_WRITE
                .with(Self::REMOTE_WRITE)
                .with(Self::REMOTE_ATOMIC)
                .with(Self::BIND),
        )
    }

    /// Converts a QP's access flags. Programs often reuse the flags of their MRs, so flags that
    /// apply only to an MR are not an error.
    pub(crate) fn for_queue_pair(raw: c_int) -> Self {
        Self(raw as u32 & !Self::ZERO_BASED.with(Self::ON_DEMAND).0)
    }

    pub(crate) fn to_raw(self) -> c_int {
        self.0 as c_int
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_access)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_may_pass_optional_flags_but_not_odp_or_zero_based() -> Result {
        let parse = |flags: u32| Access::for_kernel(flags as c_int);
        let relaxed = bindings::ib_access_flags_IB_ACCESS_RELAXED_ORDERING;
        let access = parse(Access::REMOTE_READ.0 | relaxed)?;
        assert!(access.contains(Access::REMOTE_READ) && !access.contains(Access::REMOTE_WRITE));
        assert_eq!(
            parse(bindings::ib_access_flags_IB_ACCESS_ON_DEMAND),
            Err(EOPNOTSUPP)
        );
        assert_eq!(
            parse(bindings::ib_access_flags_IB_ZERO_BASED),
            Err(EOPNOTSUPP)
        );
        assert_eq!(Access::from_raw(-1), Err(EINVAL));
        Ok(())
    }
}
