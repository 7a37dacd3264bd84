// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Listening sockets.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long to wait after `accept` fails, so that a lasting failure does not spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// The socket files that this process made. Dropping it removes them.
#[derive(Default)]
pub(crate) struct Sockets(Vec<PathBuf>);

impl Sockets {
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
        fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(explain)?;
        Ok(listener)
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for path in &self.0 {
            // Its folder may be gone already.
            let _ = fs::remove_file(path);
        }
    }
}
