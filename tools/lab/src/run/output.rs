// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Passes on what a guest's command prints.

use std::io::{self, Write};

/// A line that grows longer is broken, so that output without newlines cannot fill the memory.
const MAX_LINE: usize = 1 << 20;

/// One stream of one guest.
pub(super) struct Output<W> {
    to: W,
    /// Goes before each line. Without one, bytes pass as they come.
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

    /// Writes the line that has been started, if there is one.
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
    fn a_lone_guest_is_passed_on_unchanged() {
        assert_eq!(written(None, &[b"a\r\n", b"\0b"]), b"a\r\n\0b");
    }
}
