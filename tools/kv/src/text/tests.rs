// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the text protocol, over a stream in memory.

mod meta;
mod protocol;
mod stats;

use std::io::{self, Read, Write};
use std::sync::Arc;

use ferrule_verbs::Memory;

use super::Cache;
use super::session::{self, Activity};
use crate::{Layout, Store};

/// Returns an empty cache of 1 MiB.
fn new_cache() -> Arc<Cache> {
    let (layout, memory) = (Layout::new(1, 1).unwrap(), Memory::new(1 << 20).unwrap());
    Cache::new(Store::open(memory, layout))
}

/// A stream that supplies its input a few bytes at a time, and collects the output.
struct Script<'a>(&'a [u8], Vec<u8>);

impl Read for Script<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::take(&mut self.0, 61).read(buffer)
    }
}

impl Write for Script<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends `lines` on one connection, and returns the replies. In both, `|` stands for a line end.
fn exchange(cache: &Cache, lines: &str) -> String {
    let input = lines.replace('|', "\r\n") + "\r\n";
    let mut script = Script(input.as_bytes(), Vec::new());
    let _ = session::run(cache, &mut script, &Activity::default());
    (String::from_utf8(script.1).unwrap().trim_end()).replace("\r\n", "|")
}
