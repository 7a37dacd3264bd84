// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parses the key and the flags of a meta command.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::Key;
use crate::text::command::{self, CommandTime, MALFORMED, Parsed};
use crate::text::operations::Options;

/// The flags of all meta commands. As in Memcached, a command ignores the flags that only other
/// commands use.
const FLAGS: &[u8] = b"bcfhklqstuvxCDEFIJLMNOPRT";
/// The maximum length of the opaque token of the flag `O`.
const MAX_OPAQUE: usize = 32;
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";

pub(super) struct Request<'a> {
    pub(super) key: Key,
    /// The key as it was sent, which is in base64 with the flag `b`.
    pub(super) name: &'a [u8],
    /// Each flag and its token, in the order of the line.
    pub(super) flags: Vec<(u8, &'a [u8])>,
    pub(super) when: CommandTime,
}

impl<'a> Request<'a> {
    pub(super) fn parse(name: &'a [u8], words: &[&'a [u8]], when: CommandTime) -> Parsed<Self> {
        let mut flags: Vec<(u8, &[u8])> = Vec::new();
        for (&flag, token) in words.iter().filter_map(|word| word.split_first()) {
            if !FLAGS.contains(&flag) {
                return Err("CLIENT_ERROR invalid flag");
            } else if flags.iter().any(|(earlier, _)| *earlier == flag) {
                return Err("CLIENT_ERROR duplicate flag");
            } else if flag == b'O' && token.len() > MAX_OPAQUE {
                return Err("CLIENT_ERROR opaque token too long");
            }
            flags.push((flag, token));
        }
        let key = match flags.iter().any(|(flag, _)| *flag == b'b') {
            true => {
                let bytes = (BASE64.decode(name)).map_err(|_| "CLIENT_ERROR error decoding key")?;
                Key::binary(&bytes).map_err(|_| MALFORMED)?
            }
            false => command::key(name)?,
        };
        Ok(Self {
            key,
            name,
            flags,
            when,
        })
    }

    fn position(&self, flag: u8) -> Option<usize> {
        self.flags.iter().position(|(given, _)| *given == flag)
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.position(flag).is_some()
    }

    /// Returns whether the line has both flags, with `first` before `second`.
    pub(super) fn has_in_order(&self, first: u8, second: u8) -> bool {
        self.has(first) && self.position(first) < self.position(second)
    }

    pub(super) fn token(&self, flag: u8) -> Option<&'a [u8]> {
        self.position(flag).map(|index| self.flags[index].1)
    }

    pub(super) fn number<T: FromStr>(&self, flag: u8) -> Parsed<Option<T>> {
        let number = self.token(flag).map(command::number);
        number.transpose().map_err(|_| BAD_TOKEN)
    }

    pub(super) fn expiry(&self, flag: u8) -> Parsed<Option<u64>> {
        let expiry = self.token(flag).map(|token| self.when.expiry(token));
        expiry.transpose().map_err(|_| BAD_TOKEN)
    }

    pub(super) fn options(&self) -> Parsed<Options> {
        Ok(Options {
            flags: self.number(b'F')?.unwrap_or(0),
            expiry: self.expiry(b'T')?,
            compare: self.number(b'C')?,
            unique: self.number(b'E')?,
            create: self.expiry(b'N')?,
            invalidate: self.has(b'I'),
            ..Options::default()
        })
    }

    /// Returns the options for `mg` and `ma`, where the later of `N` and `T` sets a new item's
    /// expiry.
    pub(super) fn options_in_order(&self) -> Parsed<Options> {
        let mut options = self.options()?;
        if self.has_in_order(b'N', b'T') {
            options.create = options.expiry;
        }
        Ok(options)
    }
}
