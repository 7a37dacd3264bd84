// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory that the device cannot map, because it is private to another process.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ferrule_transport::AccessError;

/// An atomic operation on an aligned 8-byte word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordOperation {
    /// Adds this number.
    Add(u64),
    /// Stores the second number if the word equals the first.
    CompareSwap(u64, u64),
    /// Stores this number if it is greater.
    Max(u64),
    /// Stores this number if it is less.
    Min(u64),
    /// Stores this number.
    Swap(u64),
}

impl WordOperation {
    /// Applies the operation with one of the CPU's atomic instructions, and returns the word's
    /// original value.
    pub fn apply(self, word: &AtomicU64) -> u64 {
        match self {
            Self::Add(value) => word.fetch_add(value, SeqCst),
            Self::CompareSwap(compare, swap) => {
                let (Ok(original) | Err(original)) =
                    word.compare_exchange(compare, swap, SeqCst, SeqCst);
                original
            }
            Self::Max(value) => word.fetch_max(value, SeqCst),
            Self::Min(value) => word.fetch_min(value, SeqCst),
            Self::Swap(value) => word.swap(value, SeqCst),
        }
    }
}

/// The address space of another process. Each access is at least a system call.
///
/// A method fails with [`AccessError::Unreachable`] if the process has unmapped the range, and with
/// [`AccessError::Abandoned`] if it has ended.
pub trait ForeignMemory: Debug + Send + Sync {
    /// Fills `bytes` from a virtual address.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), AccessError>;

    /// Stores `parts` one after another at a virtual address. The second becomes visible last.
    fn write(&self, address: u64, parts: [&[u8]; 2]) -> Result<(), AccessError>;

    /// Applies `operation` so that it is atomic against the process's CPUs too, and returns the
    /// word's original value.
    fn atomic(&self, address: u64, operation: WordOperation) -> Result<u64, AccessError>;
}
