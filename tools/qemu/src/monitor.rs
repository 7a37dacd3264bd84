// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A client for QEMU's human monitor (HMP), which tests use to control a running QEMU.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

const PROMPT: &[u8] = b"\n(qemu) ";

/// A connection to a QEMU monitor.
pub struct Monitor(UnixStream);

impl Monitor {
    /// Waits for the first prompt on a connected socket.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let mut monitor = Self(socket);
        monitor.read_to_prompt()?;
        Ok(monitor)
    }

    /// Runs a command and returns its output. If the command fails, the output is the error
    /// message.
    pub fn execute(&mut self, command: &str) -> io::Result<String> {
        self.0.write_all(format!("{command}\n").as_bytes())?;
        let text = self.read_to_prompt()?;
        // The first line is the echo of the command.
        Ok(Vec::from_iter(text.lines().skip(1).map(str::trim_end)).join("\n"))
    }

    fn read_to_prompt(&mut self) -> io::Result<String> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            if let Some(text) = bytes.strip_suffix(PROMPT) {
                return Ok(String::from_utf8_lossy(text).into());
            }
            match self.0.read(&mut buffer)? {
                0 => return Err(io::Error::other("QEMU has closed its monitor")),
                length => bytes.extend(&buffer[..length]),
            }
        }
    }
}
