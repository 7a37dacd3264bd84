// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MSI-X interrupts, which are delivered through eventfds.

use std::fs::File;
use std::io::Write;

use ferrule_hw::regs::MSIX_VECTORS;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// A device's MSI-X vectors. QEMU emulates the MSI-X table and does the masking.
#[derive(Default)]
pub(crate) struct Vectors {
    pub(crate) eventfds: [Option<File>; MSIX_VECTORS as usize],
    /// A bitmap of the vectors that were raised while they had no eventfd.
    pub(crate) pending: u32,
}

impl Vectors {
    /// Signals the vectors in the bitmap `vectors`, and any pending vector that now has an eventfd.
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
                // The vfio-user client may have made the eventfd blocking, so poll it first. If its
                // counter is full, the interrupt is already pending.
                let fds = &mut [PollFd::new(eventfd, PollFlags::OUT)];
                if retry_on_intr(|| poll(fds, Some(&Timespec::default()))) == Ok(1) {
                    let _ = eventfd.write(&1u64.to_ne_bytes());
                }
            }
        }
    }
}
