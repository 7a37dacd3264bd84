// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The descriptors that the fabric has inherited from the run that has started it.

#![allow(unsafe_code, reason = "no value owns an inherited descriptor")]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};

/// Standard error, which takes the log, and any other file that the run's own parent has passed.
pub(super) struct Inherited(Vec<RawFd>);

impl Inherited {
    /// Finds the descriptors that have survived `exec`. Call this before the fabric opens any file.
    pub(super) fn find() -> Self {
        let entries = fs::read_dir("/proc/self/fd")
            .into_iter()
            .flatten()
            .flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // SAFETY: The call changes nothing.
        let is_inherited = |fd: &RawFd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } == 0;
        Self(all.filter(is_inherited).collect())
    }

    /// Lets go of the files, for when the fabric outlives the run. A reader of the run's output
    /// would otherwise wait for the fabric to end.
    pub(super) fn release(&self) {
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            for fd in &self.0 {
                // SAFETY: No value owns the descriptor, and it stays open.
                unsafe { libc::dup2(null.as_raw_fd(), *fd) };
            }
        }
    }
}
