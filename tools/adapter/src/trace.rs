// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The file to which every function writes its trace.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tracing::error;

use crate::output;

pub(crate) struct TraceFile {
    path: PathBuf,
    file: File,
    /// The first error, after which nothing more is written.
    failure: OnceLock<String>,
}

fn explain(path: &Path, error: &io::Error) -> String {
    format!("cannot write the trace {}: {error}", path.display())
}

impl TraceFile {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            file: output::claim(path).map_err(|error| io::Error::other(explain(path, &error)))?,
            failure: OnceLock::new(),
        })
    }

    /// Writes a line at once, so that the file is complete whenever the adapter ends.
    pub(crate) fn write(&self, line: &str) {
        if self.failure.get().is_none() {
            if let Err(error) = (&self.file).write_all(line.as_bytes()) {
                error!(
                    "{}",
                    self.failure.get_or_init(|| explain(&self.path, &error))
                );
            }
        }
    }

    /// Fails if any line is missing from the file.
    pub(crate) fn finish(&self) -> io::Result<()> {
        (self.failure.get()).map_or(Ok(()), |message| Err(io::Error::other(message.clone())))
    }
}
