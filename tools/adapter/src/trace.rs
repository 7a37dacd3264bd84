// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `--trace` file, which all devices share.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tracing::error;

use ferrule_fabric::output;

pub(crate) struct TraceFile {
    path: PathBuf,
    file: File,
    /// The first error, after which nothing more is written.
    failure: OnceLock<String>,
}

fn message(path: &Path, error: &io::Error) -> String {
    format!("cannot write the trace {}: {error}", path.display())
}

impl TraceFile {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            file: output::open_locked(path)
                .map_err(|error| io::Error::other(message(path, &error)))?,
            failure: OnceLock::new(),
        })
    }

    /// Writes a line without buffering, so that the file is complete whenever the adapter exits.
    pub(crate) fn write(&self, line: &str) {
        if self.failure.get().is_none() {
            if let Err(error) = (&self.file).write_all(line.as_bytes()) {
                let failure = self.failure.get_or_init(|| message(&self.path, &error));
                error!("{failure}");
            }
        }
    }

    /// Returns an error if any line is missing from the file.
    pub(crate) fn finish(&self) -> io::Result<()> {
        (self.failure.get()).map_or(Ok(()), |message| Err(io::Error::other(message.clone())))
    }
}
