// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves one connection: reads each complete command, and passes it to the module that answers it.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::command::CommandTime;
use super::counters::Counter;
use super::framing::{self, BINARY_HEADER, BINARY_MAGIC};
use super::operations::DataBlock;
use super::{Cache, classic, dump, meta, stats};
use crate::TooLarge;

const MAX_LINE: u64 = 1 << 20;

/// The activity of a connection, which `stats conns` reports.
#[derive(Default)]
pub(super) struct Activity {
    /// The time at which the last command arrived.
    pub(super) last_command: AtomicU64,
    /// True while a command is being executed.
    pub(super) busy: AtomicBool,
}

/// A stream that adds the bytes written to the cache's statistics.
struct CountingStream<'a, S>(S, &'a Cache);

impl<S: Write> Write for CountingStream<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.0.write(bytes)).inspect(|count| self.1.statistics.add(Counter::BytesWritten, *count))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A stream with buffered writes, which it flushes before each read.
struct Duplex<'a, S: Write>(BufWriter<CountingStream<'a, S>>);

impl<S: Read + Write> Read for Duplex<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.flush()?;
        let CountingStream(stream, cache) = self.0.get_mut();
        (stream.read(buffer)).inspect(|count| cache.statistics.add(Counter::BytesRead, *count))
    }
}

struct Session<'a, S: Write> {
    cache: &'a Cache,
    activity: &'a Activity,
    stream: BufReader<Duplex<'a, S>>,
    max_value: usize,
}

impl<S: Read + Write> Session<'_, S> {
    fn out(&mut self) -> &mut impl Write {
        &mut self.stream.get_mut().0
    }

    /// Reads a data block. Returns `None` if it does not end where its command said.
    fn block(&mut self, length: u32) -> io::Result<Option<DataBlock>> {
        let mut data = (&mut self.stream).take(length.into());
        let block = if length as usize > self.max_value {
            io::copy(&mut data, &mut io::sink())?;
            Err(TooLarge)
        } else {
            let mut value = Vec::with_capacity(length as usize);
            data.read_to_end(&mut value)?;
            Ok(value)
        };
        let mut end = [0; 2];
        self.stream.read_exact(&mut end)?;
        Ok((end == *b"\r\n").then_some(block))
    }

    /// Sends `reply`, and returns false so that the connection is closed.
    fn close_with(&mut self, reply: &str) -> io::Result<bool> {
        write!(self.out(), "{reply}\r\n").map(|()| false)
    }

    /// Answers one command, and returns whether the connection stays open.
    fn command(&mut self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        if self.stream.fill_buf()?.first() == Some(&BINARY_MAGIC) {
            // Some clients report any error in a get as a miss, so the refusal is logged too.
            static LOGGED: Once = Once::new();
            LOGGED.call_once(|| {
                let message = "ferrule-kv: refusing clients of Memcached's binary protocol";
                let _ = writeln!(io::stderr(), "{message}");
            });
            let mut header = [0; BINARY_HEADER];
            self.stream.read_exact(&mut header)?;
            return (self.out().write_all(&framing::binary_refusal(&header))).map(|()| false);
        }
        buffer.clear();
        let length = ((&mut self.stream).take(MAX_LINE)).read_until(b'\n', buffer)?;
        let line = match buffer.strip_suffix(b"\n") {
            Some(line) => line.strip_suffix(b"\r").unwrap_or(line),
            None if length as u64 == MAX_LINE => {
                return self.close_with("CLIENT_ERROR line too long");
            }
            None => return Ok(false),
        };
        let words = line.split(|byte| *byte == b' ');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let block = match framing::block_length(&words) {
            Err(reply) => return self.close_with(reply),
            Ok(None) => Ok(Vec::new()),
            Ok(Some(length)) => match self.block(length)? {
                Some(block) => block,
                None => return self.close_with("CLIENT_ERROR bad data chunk"),
            },
        };

        let (cache, when) = (self.cache, CommandTime::of(&self.cache.clock));
        self.activity.last_command.store(when.now, Relaxed);
        self.activity.busy.store(true, Relaxed);
        let out = self.out();
        match words[..] {
            [b"quit", ..] => return Ok(false),
            [b"mg" | b"ms" | b"md" | b"ma" | b"me" | b"mn", ..] => {
                out.write_all(&meta::answer(cache, &words, block, when))?;
            }
            [b"stats", b"cachedump", ref rest @ ..] => dump::cachedump(cache, rest, when, out)?,
            [b"stats", ref rest @ ..] => out.write_all(&stats::answer(cache, rest, when))?,
            [b"lru_crawler", b"metadump", which] => dump::metadump(cache, which, when, out)?,
            _ => classic::answer(cache, &words, block, when, out)?,
        }
        self.activity.busy.store(false, Relaxed);
        Ok(true)
    }
}

/// Serves the commands from `stream` until the connection ends.
pub(super) fn run(cache: &Cache, stream: impl Read + Write, activity: &Activity) -> io::Result<()> {
    let max_value = cache.store().layout().info.max_value();
    let mut session = Session {
        cache,
        activity,
        stream: BufReader::new(Duplex(BufWriter::new(CountingStream(stream, cache)))),
        max_value,
    };
    let mut buffer = Vec::new();
    while session.command(&mut buffer)? {}
    session.out().flush()
}
