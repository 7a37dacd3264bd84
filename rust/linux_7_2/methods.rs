// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Methods that the types of 7.2 lack.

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

/// What [`Coherent`] lacks.
pub trait CoherentExt {
    /// The device's address for the memory.
    fn dma_address(&self) -> DmaAddress;
}

impl CoherentExt for Coherent<[u64]> {
    fn dma_address(&self) -> DmaAddress {
        self.dma_handle()
    }
}

/// What [`Delta`] lacks.
pub trait DeltaExt {
    /// The time in milliseconds, rounded up.
    fn as_millis_ceil(&self) -> i64;
}

impl DeltaExt for Delta {
    fn as_millis_ceil(&self) -> i64 {
        self.as_nanos().saturating_add(NSEC_PER_MSEC - 1) / NSEC_PER_MSEC
    }
}
