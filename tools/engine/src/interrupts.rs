// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Raising interrupts.

use std::fs::File;
use std::io::Write;

use ferrule_hw::regs::MSIX_VECTORS;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// A function's MSI-X vectors. QEMU keeps the table and does the masking.
#[derive(Default)]
pub(crate) struct Vectors {
    pub(crate) eventfds: [Option<File>; MSIX_VECTORS as usize],
    /// Vectors that were raised and have no eventfd yet, one bit each.
    pub(crate) pending: u32,
}

impl Vectors {
    pub(crate) fn raise(&mut self, vectors: u32) {
        self.pending |= vectors;
        if self.pending == 0 {
            return;
        }
        for (vector, eventfd) in self.eventfds.iter_mut().enumerate() {
            if let Some(eventfd) = eventfd
                .as_mut()
                .filter(|_| self.pending & (1 << vector) != 0)
            {
                self.pending &= !(1 << vector);
                // Its owner may have made it blocking. If it is full, the interrupt is pending anyway.
                let waits = &mut [PollFd::new(eventfd, PollFlags::OUT)];
                if retry_on_intr(|| poll(waits, Some(&Timespec::default()))) == Ok(1) {
                    let _ = eventfd.write(&1u64.to_ne_bytes());
                }
            }
        }
    }
}
