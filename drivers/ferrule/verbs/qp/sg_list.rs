// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The forms in which the SGEs of a work request reach the WQE encoder without being copied first.

use crate::{
    objects::wqe::{
        to_hw_sge,
        to_hw_sges, //
    },
    prelude::*, //
};
use ferrule_hw::{
    limits,
    sqe,
    Sge, //
};
use rdma::wr;

/// The SGEs of a work request, which are encoded straight into the ring.
pub(super) struct SgList<'r> {
    sges: &'r [wr::Sge],
    length: u32,
}

impl<'r> SgList<'r> {
    /// Fails with `EINVAL` if no WQE can hold the list, or if the message is too long.
    #[inline(always)]
    pub(super) fn new(sges: &'r [wr::Sge]) -> Result<Self> {
        let length = wr::total_length(sges);
        match sges.len() <= limits::MAX_EXTENDED_SGE as usize && length <= limits::MAX_MESSAGE {
            true => Ok(Self { sges, length }),
            false => Err(EINVAL),
        }
    }
}

impl sqe::Data for SgList<'_> {
    #[inline(always)]
    fn shape(&self) -> (u16, bool) {
        (self.sges.len() as u16, false)
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.length
    }

    #[inline(always)]
    fn emit(&self, first: usize, put: &mut impl FnMut(usize, u64)) {
        let mut place = first;
        for sge in to_hw_sges(self.sges) {
            OneSge(sge).emit(place, put);
            place = place.wrapping_add(2);
        }
    }
}

impl sqe::Buffers for SgList<'_> {
    #[inline(always)]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        to_hw_sges(self.sges)
    }
}

/// A list of exactly one SGE. With it, the compiler knows the layout of the whole WQE.
pub(super) struct OneSge(Sge);

impl OneSge {
    /// Fails with `EINVAL` unless there is one SGE, and it is not too long for a message.
    #[inline(always)]
    pub(super) fn new(sges: &[wr::Sge]) -> Result<Self> {
        match sges {
            [sge] if sge.length <= limits::MAX_MESSAGE => Ok(Self(to_hw_sge(sge))),
            _ => Err(EINVAL),
        }
    }
}

impl sqe::Data for OneSge {
    #[inline(always)]
    fn shape(&self) -> (u16, bool) {
        (1, false)
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.0.length
    }

    #[inline(always)]
    fn emit(&self, first: usize, put: &mut impl FnMut(usize, u64)) {
        let [address, length_and_key] = self.0.encode();
        put(first, address);
        put(first.wrapping_add(1), length_and_key);
    }
}

impl sqe::Buffers for OneSge {
    #[inline(always)]
    fn buffers(&self) -> impl ExactSizeIterator<Item = Sge> {
        core::iter::once(self.0)
    }
}
