// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inline versions of the barriers and the atomic accesses that a data path uses for each entry.
//!
//! Unless the kernel is built with `CONFIG_RUST_INLINE_HELPERS`, which needs clang, the `kernel`
//! crate calls a C helper for each of these. On x86-64 they are plain loads and stores that only
//! restrain the compiler, so the call costs several times as much as the operation. On other
//! architectures, the functions here call the `kernel` crate.

use kernel::sync::{
    atomic::{
        Acquire,
        Atomic,
        Release, //
    },
    barrier, //
};

/// True if the CPU reorders neither loads with later accesses, nor stores with earlier accesses.
const IS_TSO: bool = cfg!(CONFIG_X86_64);

/// Corresponds to the C `barrier`.
#[inline(always)]
fn compiler_barrier() {
    // SAFETY: There is no instruction. The compiler must assume that it reads and writes memory.
    unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
}

/// Orders earlier loads from coherent DMA memory before later ones.
///
/// Corresponds to the C `dma_rmb`.
#[inline(always)]
pub fn dma_rmb() {
    match IS_TSO {
        true => compiler_barrier(),
        false => barrier::dma_mb(barrier::Read),
    }
}

/// Orders earlier stores to coherent DMA memory before later ones.
///
/// Corresponds to the C `dma_wmb`.
#[inline(always)]
pub fn dma_wmb() {
    match IS_TSO {
        true => compiler_barrier(),
        false => barrier::dma_mb(barrier::Write),
    }
}

/// Reads `atomic`, ordered before all later accesses.
///
/// Corresponds to the C `smp_load_acquire`.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::Atomic;
/// use kernel_ext::ordering::{load_acquire, store_release};
///
/// let producer = Atomic::new(0);
/// store_release(&producer, 1 << 40);
/// assert_eq!(load_acquire(&producer), 1 << 40);
/// ```
#[inline(always)]
pub fn load_acquire(atomic: &Atomic<u64>) -> u64 {
    if !IS_TSO {
        return atomic.load(Acquire);
    }
    // SAFETY: The pointer is valid and aligned. A volatile load of a word is the kernel's
    // `READ_ONCE`, which its memory model allows to race with the other accesses of an `Atomic`.
    let value = unsafe { atomic.as_ptr().read_volatile() };
    compiler_barrier();
    value
}

/// Writes `atomic`, ordered after all earlier accesses.
///
/// Corresponds to the C `smp_store_release`.
#[inline(always)]
pub fn store_release(atomic: &Atomic<u64>, value: u64) {
    if !IS_TSO {
        return atomic.store(value, Release);
    }
    compiler_barrier();
    // SAFETY: The pointer is valid and aligned. A volatile store of a word is the kernel's
    // `WRITE_ONCE`, which its memory model allows to race with the other accesses of an `Atomic`.
    unsafe { atomic.as_ptr().write_volatile(value) };
}
