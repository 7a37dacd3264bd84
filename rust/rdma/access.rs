// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Access flags of MRs and QPs.

use crate::prelude::*;

/// The rights that a region or a queue pair grants. Local reads are always allowed.
///
/// Hints that a device is free to ignore, such as relaxed ordering, are accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    /// Local requests may write.
    pub const LOCAL_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE);
    /// Peers may write.
    pub const REMOTE_WRITE: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE);
    /// Peers may read.
    pub const REMOTE_READ: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_READ);
    /// Peers may run atomics.
    pub const REMOTE_ATOMIC: Self = Self(bindings::ib_access_flags_IB_ACCESS_REMOTE_ATOMIC);
    /// Windows may be bound to it.
    pub const BIND: Self = Self(bindings::ib_access_flags_IB_ACCESS_MW_BIND);
    /// Peers may flush to global visibility.
    pub const REMOTE_FLUSH: Self = Self(bindings::ib_access_flags_IB_ACCESS_FLUSH_GLOBAL);

    /// Flags that change what a region means, and that no driver here can honour.
    const UNSUPPORTED: u32 =
        bindings::ib_access_flags_IB_ZERO_BASED | bindings::ib_access_flags_IB_ACCESS_ON_DEMAND;

    /// These rights, and `others` too.
    pub const fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// Whether all of `rights` are granted.
    pub const fn contains(self, rights: Self) -> bool {
        self.0 & rights.0 == rights.0
    }

    /// Whether any of `rights` is granted.
    pub const fn intersects(self, rights: Self) -> bool {
        self.0 & rights.0 != 0
    }

    pub(crate) fn from_raw(raw: c_int) -> Result<Self> {
        match u32::try_from(raw)? {
            flags if flags & Self::UNSUPPORTED == 0 => Ok(Self(flags)),
            _ => Err(EOPNOTSUPP),
        }
    }

    /// Programs give a queue pair the same flags as their regions, and only its rights count.
    pub(crate) fn for_queue_pair(raw: c_int) -> Self {
        Self(raw as u32 & !Self::UNSUPPORTED)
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
    fn hints_pass_and_other_kinds_of_region_do_not() -> Result {
        let parse = |flags: u32| Access::from_raw(flags as c_int);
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
