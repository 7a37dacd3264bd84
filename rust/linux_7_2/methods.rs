// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extension traits for the methods that Linux 7.2 lacks.

use kernel::{
    dma::{
        Coherent,
        DmaAddress, //
    },
    time::{
        Delta,
        NSEC_PER_MSEC, //
    }, //
};

/// The methods of [`Coherent`] that are new in Linux 7.3.
pub trait CoherentExt {
    /// Returns the DMA address of the memory.
    fn dma_address(&self) -> DmaAddress;
}

impl CoherentExt for Coherent<[u64]> {
    fn dma_address(&self) -> DmaAddress {
        self.dma_handle()
    }
}

/// The methods of [`Delta`] that are new in Linux 7.3.
pub trait DeltaExt {
    /// Returns the duration in milliseconds, rounded up.
    fn as_millis_ceil(&self) -> i64;
}

impl DeltaExt for Delta {
    fn as_millis_ceil(&self) -> i64 {
        self.as_nanos().saturating_add(NSEC_PER_MSEC - 1) / NSEC_PER_MSEC
    }
}
