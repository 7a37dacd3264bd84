// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory barriers and MMIO accessors, which differ between architectures.
//!
//! Rust's fences order accesses only between CPUs, which is not enough for a physical adapter.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("The provider has barriers only for x86-64 and arm64.");

pub(super) use arch::*;

/// x86 does not reorder loads with loads, or stores with stores, even to uncached memory. Most
/// barriers therefore only need to restrain the compiler.
#[cfg(target_arch = "x86_64")]
mod arch {
    use std::sync::atomic::{Ordering, compiler_fence};

    /// Orders earlier stores before later ones, as the adapter sees them.
    #[inline]
    pub(in crate::memory) fn write_barrier() {
        compiler_fence(Ordering::Release);
    }

    /// Orders earlier loads before later ones.
    #[inline]
    pub(in crate::memory) fn read_barrier() {
        compiler_fence(Ordering::Acquire);
    }

    /// Orders earlier loads and stores before later stores.
    #[inline]
    pub(in crate::memory) fn release_barrier() {
        compiler_fence(Ordering::Release);
    }

    /// Orders all earlier loads and stores before all later ones.
    ///
    /// This uses `mfence`, because QEMU may drop the `lock` prefix that Rust's own fence relies on.
    #[inline]
    pub(in crate::memory) fn full_barrier() {
        // SAFETY: Every x86-64 CPU has `mfence`, which accesses no memory.
        unsafe { std::arch::x86_64::_mm_mfence() };
    }

    /// Writes a register with one access.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for writing.
    #[inline]
    pub(in crate::memory) unsafe fn write_register(register: *mut u64, value: u64) {
        // SAFETY: The caller guarantees that `register` is aligned and mapped.
        unsafe { register.write_volatile(value) }
    }

    /// Reads a register with one access.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for reading.
    pub(in crate::memory) unsafe fn read_register(register: *const u64) -> u64 {
        // SAFETY: The caller guarantees that `register` is aligned and mapped.
        unsafe { register.read_volatile() }
    }
}

/// On arm64 a device is in the outer shareable domain, which Rust's fences do not cover.
#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    /// Orders earlier stores before later ones, as the adapter sees them.
    #[inline]
    pub(in crate::memory) fn write_barrier() {
        // SAFETY: A barrier changes no register and no memory.
        unsafe { asm!("dmb oshst", options(nostack, preserves_flags)) };
    }

    /// Orders earlier loads before later ones.
    #[inline]
    pub(in crate::memory) fn read_barrier() {
        // SAFETY: A barrier changes no register and no memory.
        unsafe { asm!("dmb oshld", options(nostack, preserves_flags)) };
    }

    /// Orders earlier loads and stores before later stores.
    #[inline]
    pub(in crate::memory) fn release_barrier() {
        full_barrier();
    }

    /// Orders all earlier loads and stores before all later ones.
    #[inline]
    pub(in crate::memory) fn full_barrier() {
        // SAFETY: A barrier changes no register and no memory.
        unsafe { asm!("dmb osh", options(nostack, preserves_flags)) };
    }

    /// Writes a register with one access. The instruction has no address write-back, which a
    /// hypervisor cannot emulate.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for writing.
    #[inline]
    pub(in crate::memory) unsafe fn write_register(register: *mut u64, value: u64) {
        // SAFETY: The caller guarantees that `register` is aligned and mapped.
        unsafe { asm!("str {}, [{}]", in(reg) value, in(reg) register, options(nostack)) };
    }

    /// Reads a register with one access that a hypervisor can emulate.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for reading.
    pub(in crate::memory) unsafe fn read_register(register: *const u64) -> u64 {
        let value;
        // SAFETY: The caller guarantees that `register` is aligned and mapped.
        unsafe { asm!("ldr {}, [{}]", out(reg) value, in(reg) register, options(nostack)) };
        value
    }
}
