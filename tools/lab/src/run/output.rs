// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Forwards the output of a guest's command.

use std::io::{self, Write};

/// A longer line is split, so that output without newlines cannot exhaust the memory.
const MAX_LINE: usize = 1 << 20;

/// The standard output or standard error of one guest.
pub(super) struct Output<W> {
    to: W,
    /// The prefix of each line. Without a prefix, bytes are forwarded unbuffered.
    prefix: Option<String>,
    line: Vec<u8>,
}

impl<W: Write> Output<W> {
    pub(super) fn new(to: W, prefix: Option<String>) -> Self {
        Self {
            to,
            prefix,
            line: Vec::new(),
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.prefix.is_none() {
            self.to.write_all(bytes)?;
            return self.to.flush();
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") || self.line.len() >= MAX_LINE {
                self.end_line()?;
            }
        }
        Ok(())
    }

    /// Writes the buffered line, if there is one.
    pub(super) fn end_line(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        match &self.prefix {
            Some(prefix) if !line.is_empty() => {
                let text = line.strip_suffix(b"\n").unwrap_or(&line);
                self.to
                    .write_all(&[prefix.as_bytes(), text, b"\n"].concat())
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(prefix: Option<&str>, parts: &[&[u8]]) -> Vec<u8> {
        let mut output = Output::new(Vec::new(), prefix.map(String::from));
        parts.iter().for_each(|part| output.write(part).unwrap());
        output.end_line().unwrap();
        output.to
    }

    #[test]
    fn whole_lines_get_the_prefix() {
        let parts: &[&[u8]] = &[b"a", b"b\n\nc", b"\xff"];
        assert_eq!(written(Some("g: "), parts), b"g: ab\ng: \ng: c\xff\n");
    }

    #[test]
    fn output_without_a_prefix_is_unchanged() {
        assert_eq!(written(None, &[b"a\r\n", b"\0b"]), b"a\r\n\0b");
    }
}
