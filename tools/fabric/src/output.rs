// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Opens the adapter's output files, which are the capture and the trace.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::{Errno, ioctl_fionbio};

const NONBLOCK: i32 = i32::from_ne_bytes(OFlags::NONBLOCK.bits().to_ne_bytes());

/// Opens, locks and truncates a file. Fails if another adapter holds the lock. A pipe or a device
/// file is only opened, which waits for a pipe's reader.
pub fn open_locked(path: &Path) -> io::Result<File> {
    lock(options().open(path)?)
}

/// Opens, locks and truncates a file, or opens a pipe. Fails at once if a pipe has no reader.
pub fn open_locked_now(path: &Path) -> io::Result<File> {
    match options().custom_flags(NONBLOCK).open(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => {
            Err(io::Error::other("nothing is reading it"))
        }
        file => file
            .and_then(|file| Ok(ioctl_fionbio(&file, false).map(|()| file)?))
            .and_then(lock),
    }
}

fn options() -> OpenOptions {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .clone()
}

fn lock(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() {
        // Any other error means that the file system has no locks.
        if flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(io::Error::other("another adapter is writing it"));
        }
        file.set_len(0)?;
    }
    Ok(file)
}
