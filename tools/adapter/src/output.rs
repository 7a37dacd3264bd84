// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Opens the adapter's output files, which are the capture and the trace.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

/// Opens, locks and truncates a file. Fails if another adapter holds the lock. A pipe or a device
/// file is only opened.
pub(crate) fn open_locked(path: &Path) -> io::Result<File> {
    let file = (File::options().write(true).create(true).truncate(false)).open(path)?;
    if file.metadata()?.is_file() {
        // Any other error means that the file system has no locks.
        if flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(io::Error::other("another adapter is writing it"));
        }
        file.set_len(0)?;
    }
    Ok(file)
}
