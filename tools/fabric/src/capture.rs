// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A capture file, in the classic pcap format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tracing::error;

/// The file header: the magic number for nanosecond timestamps, version 2.4, two reserved words,
/// the snapshot length, and the link type for Ethernet.
const HEADER: [u32; 6] = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 256 << 10, 1];
const BUFFER_SIZE: usize = 256 << 10;
/// How long a frame may stay in the buffer. The limit lets other programs read the file as it
/// grows.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

/// A file that receives a copy of every frame.
pub struct Capture {
    pub(crate) path: PathBuf,
    /// The file, or the first error in writing it.
    file: io::Result<BufWriter<File>>,
    flush_at: Option<Duration>,
}

fn write_words(file: &mut impl Write, words: &[u32]) -> io::Result<()> {
    (words.iter()).try_for_each(|word| file.write_all(&word.to_le_bytes()))
}

fn with_context(path: &Path, error: &io::Error) -> io::Error {
    let message = format!("cannot write the capture {}: {error}", path.display());
    io::Error::new(error.kind(), message)
}

impl Capture {
    /// Starts a capture in `file`, which is the result of opening `path`.
    pub fn create(path: &Path, file: io::Result<File>) -> io::Result<Self> {
        let start = || {
            let mut file = BufWriter::with_capacity(BUFFER_SIZE, file?);
            write_words(&mut file, &HEADER)?;
            file.flush().map(|()| file)
        };
        Ok(Self {
            path: path.into(),
            file: Ok(start().map_err(|error| with_context(path, &error))?),
            flush_at: None,
        })
    }

    /// Applies `write` to the file, unless an earlier write has failed. The first error is logged.
    fn try_write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.file.as_mut().map(write) {
            let error = with_context(&self.path, &error);
            error!("{error}");
            self.file = Err(error);
        }
    }

    pub(crate) fn record(&mut self, frame: &[u8], now: Duration) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let seconds = u32::try_from(time.as_secs()).unwrap_or(u32::MAX);
        let length = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        self.flush_at.get_or_insert(now + FLUSH_DELAY);
        self.try_write(|file| {
            write_words(file, &[seconds, time.subsec_nanos(), length, length])?;
            file.write_all(frame)
        });
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.flush_at
    }

    /// Flushes the buffer if its deadline has passed.
    pub(crate) fn expire(&mut self, now: Duration) {
        if self.flush_at.take_if(|time| *time <= now).is_some() {
            self.try_write(Write::flush);
        }
    }

    /// Flushes the buffer. Returns an error if any frame is missing from the file.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.try_write(Write::flush);
        self.file.map(drop)
    }
}
