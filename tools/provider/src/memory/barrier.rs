// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The barriers and the register accesses that differ from one architecture to the next.
//!
//! A physical adapter is not one of the CPUs, so the compiler's fences are not enough for it.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("The provider has barriers only for x86-64 and arm64.");

pub(super) use arch::*;

/// x86 keeps loads in order, and stores to ordinary and to uncached memory too, so mostly only the
/// compiler needs telling.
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

    /// Orders earlier stores before later loads too.
    ///
    /// That takes `mfence`: QEMU may drop the `lock` prefix of the compiler's own fence.
    #[inline]
    pub(in crate::memory) fn full_barrier() {
        // SAFETY: Every x86-64 has the instruction, which touches no memory.
        unsafe { std::arch::x86_64::_mm_mfence() };
    }

    /// Writes a register with one access.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for writing.
    #[inline]
    pub(in crate::memory) unsafe fn write_register(register: *mut u64, value: u64) {
        // SAFETY: The caller guarantees it.
        unsafe { register.write_volatile(value) }
    }

    /// Reads a register with one access.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for reading.
    pub(in crate::memory) unsafe fn read_register(register: *const u64) -> u64 {
        // SAFETY: The caller guarantees it.
        unsafe { register.read_volatile() }
    }
}

/// On arm64 a device is in the outer shareable domain, which the compiler's fences leave out.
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

    /// Writes a register with one access, and with no write-back of its address: a hypervisor
    /// cannot emulate that.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for writing.
    #[inline]
    pub(in crate::memory) unsafe fn write_register(register: *mut u64, value: u64) {
        // SAFETY: The caller guarantees it.
        unsafe { asm!("str {}, [{}]", in(reg) value, in(reg) register, options(nostack)) };
    }

    /// Reads a register with one access that a hypervisor can emulate.
    ///
    /// # Safety
    ///
    /// `register` must be aligned, and mapped for reading.
    pub(in crate::memory) unsafe fn read_register(register: *const u64) -> u64 {
        let value;
        // SAFETY: The caller guarantees it.
        unsafe { asm!("ldr {}, [{}]", out(reg) value, in(reg) register, options(nostack)) };
        value
    }
}
