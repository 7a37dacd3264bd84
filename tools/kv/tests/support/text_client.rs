// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A minimal client for the text protocol, which the tests, `kv-check` and `kv-bench` share.

#![allow(dead_code, reason = "not every program uses every command")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use ferrule_kv::Key;

const MAX_LINE: u64 = 1024;

/// A connection to the TCP port of ferrule-kv, or of Memcached.
pub(crate) struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects to the first of the addresses that accepts.
    pub(crate) fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE).read_until(b'\n', &mut line)?;
        let line = line
            .strip_suffix(b"\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into())
    }

    /// Sends a command about `key`, and returns the first line of the reply.
    fn request(&mut self, command: &str, key: &[u8], rest: &[u8]) -> io::Result<String> {
        Key::new(key)?;
        let message = [command.as_bytes(), b" ", key, rest, b"\r\n"].concat();
        self.0.get_mut().write_all(&message)?;
        self.line()
    }

    /// Stores `value` under `key` with a time to live of `seconds`, where 0 means no expiry.
    pub(crate) fn set(&mut self, key: &[u8], value: &[u8], seconds: u32) -> io::Result<()> {
        let rest = format!(" 0 {seconds} {}\r\n", value.len());
        match self.request("set", key, &[rest.as_bytes(), value].concat())? {
            reply if reply == "STORED" => Ok(()),
            reply => Err(io::Error::other(reply)),
        }
    }

    /// Deletes `key`, and returns whether it had an item.
    pub(crate) fn delete(&mut self, key: &[u8]) -> io::Result<bool> {
        match self.request("delete", key, b"")? {
            reply if reply == "DELETED" || reply == "NOT_FOUND" => Ok(reply == "DELETED"),
            reply => Err(io::Error::other(reply)),
        }
    }

    /// Returns the value of `key`, or `None` for a miss.
    pub(crate) fn get(&mut self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let reply = self.request("get", key, b"")?;
        let length = match Vec::from_iter(reply.split(' '))[..] {
            ["END"] => return Ok(None),
            ["VALUE", _, _, length] => length.parse().map_err(io::Error::other)?,
            _ => return Err(io::Error::other(reply)),
        };
        let mut value = Vec::new();
        (&mut self.0).take(length).read_to_end(&mut value)?;
        match (self.line()?.is_empty(), self.line()?) {
            (true, end) if end == "END" => Ok(Some(value)),
            (_, other) => Err(io::Error::other(other)),
        }
    }
}
