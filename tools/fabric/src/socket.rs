// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creates the listening sockets, and removes their files.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, flock};
use rustix::io::Errno;

/// How many times, and at what interval, to try to lock a socket's directory.
const LOCK_ATTEMPTS: u32 = 200;
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

/// The socket files that this process has created, each with its device and inode number. Dropping
/// this removes the files.
pub struct Sockets(Vec<(PathBuf, (u64, u64))>);

impl Sockets {
    /// Returns an empty set, and sets the umask so that only the owner can access any file that the
    /// process creates. Changing a socket's mode after `bind` would give another user time to
    /// connect.
    pub fn private() -> Self {
        rustix::process::umask(Mode::XUSR | Mode::RWXG | Mode::RWXO);
        Self(Vec::new())
    }

    /// Listens on a new socket that only this user may connect to. Replaces a stale socket file
    /// that a dead process has left behind, but no other file.
    pub fn listen(&mut self, path: &Path) -> io::Result<UnixListener> {
        let mut bind = || -> io::Result<_> {
            let listener = match UnixListener::bind(path) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => replace_stale(path),
                result => result,
            }?;
            self.0.push((path.into(), identity(path)?));
            Ok(listener)
        };
        bind().map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::AddrInUse => "a running program, such as another adapter, has it".into(),
                _ => error.to_string(),
            };
            let message = format!("cannot listen on {}: {reason}", path.display());
            io::Error::new(error.kind(), message)
        })
    }

    /// Removes the file of a socket that this set has created.
    pub fn remove(&mut self, path: &Path) {
        let (removed, kept) = self.0.drain(..).partition(|(own, _)| own == path);
        self.0 = kept;
        drop(Self(removed));
    }

    /// Leaves the files for another process to remove.
    pub fn disown(mut self) {
        self.0.clear();
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for (path, own) in &self.0 {
            // The file may have been removed and replaced by another with the same name.
            if identity(path).is_ok_and(|found| found == *own) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Listens at `path`, where a file exists, if that file is a socket that no process has open.
fn replace_stale(path: &Path) -> io::Result<UnixListener> {
    // Without the lock, two adapters could both find the socket stale, and the slower one would
    // remove the other's new socket.
    let _lock = lock_directory(path);
    match check_stale(path).and_then(|()| fs::remove_file(path)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => UnixListener::bind(path),
    }
}

/// Fails unless `path` is a socket that no process has open.
fn check_stale(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.file_type().is_socket() {
        return Err(io::Error::other("it exists, and is not a socket"));
    }
    // Probe with a datagram socket. A live stream socket rejects it with `EPROTOTYPE`, unnoticed by
    // its owner, who would mistake a stream connection for a guest.
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(()),
        Err(error) if Errno::from_io_error(&error) != Some(Errno::PROTOTYPE) => Err(error),
        _ => Err(ErrorKind::AddrInUse.into()),
    }
}

/// Locks the directory that contains `path`. Returns `None` if that is impossible or another
/// program keeps it locked.
fn lock_directory(path: &Path) -> Option<File> {
    let directory = File::open(Path::new(".").join(path).parent()?).ok()?;
    for _ in 0..LOCK_ATTEMPTS {
        match flock(&directory, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => thread::sleep(LOCK_INTERVAL),
            result => return result.is_ok().then_some(directory),
        }
    }
    None
}
