// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scatter list of an RDMA read or a receive.

use super::{Buffers, TooLong};
use crate::{limits::MAX_EXTENDED_SGE, Malformed, Sge};

/// An owned scatter list: the buffers that incoming data fills, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScatterList {
    sges: [Sge; MAX_EXTENDED_SGE as usize],
    count: u16,
}

impl ScatterList {
    /// Copies a list of SGEs. Fails if there are too many.
    #[inline]
    pub fn new(sges: impl IntoIterator<Item = Sge>) -> Result<Self, TooLong> {
        let mut list = Self::default();
        for sge in sges {
            *list.sges.get_mut(usize::from(list.count)).ok_or(TooLong)? = sge;
            list.count += 1;
        }
        Ok(list)
    }

    /// Returns the SGEs.
    #[inline]
    pub fn sges(&self) -> &[Sge] {
        self.sges.get(..self.count.into()).unwrap_or_default()
    }

    /// Returns the total length of the SGEs in bytes.
    #[inline]
    pub fn length(&self) -> u64 {
        self.sges().iter().map(|sge| u64::from(sge.length)).sum()
    }

    /// Decodes `count` SGEs from `words`, the part of a WQE after its head.
    pub(crate) fn decode(words: &[u64], count: u16) -> Result<Self, Malformed> {
        const BAD: Malformed = Malformed("SGE count");
        let pairs = words
            .get(..2 * usize::from(count))
            .ok_or(BAD)?
            .chunks_exact(2);
        Self::new(pairs.filter_map(|pair| Sge::decode(pair).ok())).map_err(|_| BAD)
    }
}

impl Buffers for ScatterList {
    #[inline]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        self.sges().iter().copied()
    }
}

impl From<Sge> for ScatterList {
    #[inline]
    fn from(only: Sge) -> Self {
        Self::new([only]).unwrap_or_default()
    }
}
