// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening sockets.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, unlinkat};

/// How long to wait after `accept` fails, so that a lasting failure does not spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// The socket files that this process made. Dropping it removes them.
pub(crate) struct Sockets(Vec<PathBuf>);

impl Sockets {
    /// Makes every later file of the process private from its first moment. Changing a socket's
    /// mode afterwards would leave time for another user to connect.
    pub(crate) fn private() -> Self {
        rustix::process::umask(Mode::XUSR | Mode::RWXG | Mode::RWXO);
        Self(Vec::new())
    }

    /// Listens on a new socket that only this user may connect to.
    pub(crate) fn listen(&mut self, path: &Path) -> io::Result<UnixListener> {
        let explain = |error: io::Error| {
            let reason = match error.kind() {
                ErrorKind::AddrInUse => "it exists; remove it if no adapter is using it".into(),
                _ => error.to_string(),
            };
            io::Error::new(
                error.kind(),
                format!("cannot listen on {}: {reason}", path.display()),
            )
        };
        let listener = UnixListener::bind(path).map_err(explain)?;
        self.0.push(path.into());
        Ok(listener)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for path in &self.0 {
            // Its folder may be gone already.
            let _ = unlinkat(CWD, path, AtFlags::empty());
        }
    }
}
