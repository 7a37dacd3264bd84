// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parses the command line of a classic command.

use std::str::FromStr;

use super::operations::{Delta, Mode};
use crate::Clock;
use crate::item::{self, Item, Key};

const UNKNOWN: &str = "ERROR";
pub(super) const MALFORMED: &str = "CLIENT_ERROR bad command line format";
/// The longest relative expiry, in seconds. Memcached takes a larger number as a Unix time.
const MAX_RELATIVE_EXPIRY: u64 = 30 * 24 * 60 * 60;

/// The time at which a command arrived, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct CommandTime {
    /// The time by the cache's [`Clock`].
    pub(super) now: u64,
    /// The Unix time by the machine's date.
    pub(super) date: u64,
}

impl CommandTime {
    pub(super) fn of(clock: &Clock) -> Self {
        Self {
            now: clock.now(),
            date: item::unix_millis(),
        }
    }

    /// Parses a relative or absolute time, and converts it to the cache's clock. A negative number
    /// is in the past, and 0 gives `zero`.
    fn time(self, word: &[u8], zero: u64) -> Parsed<u64> {
        let span = match u64::try_from(number::<i64>(word)?) {
            Err(_) => return Ok(0),
            Ok(0) => return Ok(zero),
            Ok(seconds @ ..=MAX_RELATIVE_EXPIRY) => 1000 * seconds,
            Ok(seconds) => seconds.saturating_mul(1000).saturating_sub(self.date),
        };
        Ok(self.now.saturating_add(span))
    }

    /// Parses an expiry, in which 0 means never.
    pub(super) fn expiry(self, word: &[u8]) -> Parsed<u64> {
        self.time(word, Item::NEVER_EXPIRES)
    }

    /// Converts a `time` of the cache's clock to a Unix time in seconds.
    pub(super) fn date_at(self, time: u64) -> u64 {
        time.saturating_add(self.date).saturating_sub(self.now) / 1000
    }
}

#[derive(Debug)]
pub(super) enum Command<'a> {
    Get {
        keys: Vec<(&'a [u8], Key)>,
        with_unique: bool,
        new_expiry: Option<u64>,
    },
    Store {
        mode: Mode,
        key: Key,
        flags: u32,
        expiry: u64,
        /// The CAS unique that a `cas` command expects.
        compare: Option<u64>,
    },
    Delete(Key),
    Arithmetic(Key, Delta),
    Touch(Key, u64),
    /// A `flush_all`, with the time at which it takes effect.
    Flush(u64),
    Verbosity,
    Version,
}

/// The result of parsing. An error is the line to reply with.
pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) fn number<T: FromStr>(word: &[u8]) -> Parsed<T> {
    let text = std::str::from_utf8(word).map_err(|_| MALFORMED)?;
    text.parse().map_err(|_| MALFORMED)
}

pub(super) fn key(word: &[u8]) -> Parsed<Key> {
    Key::new(word).map_err(|_| MALFORMED)
}

fn get<'a>(name: &[u8], words: &[&'a [u8]], new_expiry: Option<u64>) -> Parsed<Command<'a>> {
    let keys = words.iter().map(|word| Ok((*word, key(word)?)));
    Ok(Command::Get {
        keys: keys.collect::<Parsed<_>>()?,
        with_unique: name.ends_with(b"s"),
        new_expiry,
    })
}

/// Parses the commands that accept `noreply`, given the words between the name and any `noreply`.
fn parse_update(name: &[u8], words: &[&[u8]], when: CommandTime) -> Parsed<Command<'static>> {
    let expiry = |word| when.expiry(word);
    let delta = |word| number(word).map_err(|_| "CLIENT_ERROR invalid numeric delta argument");
    let arithmetic = |name, by, change: fn(u64) -> Delta| {
        Ok(Command::Arithmetic(key(name)?, change(delta(by)?)))
    };
    let mode = match (name, words) {
        (b"set", [_, _, _, _]) => Mode::Set,
        (b"add", [_, _, _, _]) => Mode::Add,
        (b"replace", [_, _, _, _]) => Mode::Replace,
        (b"append", [_, _, _, _]) => Mode::Append,
        (b"prepend", [_, _, _, _]) => Mode::Prepend,
        (b"cas", [_, _, _, _, _]) => Mode::Set,
        (b"delete", [name] | [name, b"0"]) => return key(name).map(Command::Delete),
        (b"incr", [name, by]) => return arithmetic(name, by, Delta::Increment),
        (b"decr", [name, by]) => return arithmetic(name, by, Delta::Decrement),
        (b"touch", [name, span]) => return Ok(Command::Touch(key(name)?, expiry(span)?)),
        (b"flush_all", []) => return Ok(Command::Flush(when.now)),
        (b"flush_all", [delay]) => return when.time(delay, when.now).map(Command::Flush),
        (b"verbosity", [level]) => return number::<u32>(level).map(|_| Command::Verbosity),
        _ => return Err(UNKNOWN),
    };
    Ok(Command::Store {
        mode,
        key: key(words[0])?,
        flags: number(words[1])?,
        expiry: expiry(words[2])?,
        compare: words.get(4).map(|unique| number(unique)).transpose()?,
    })
}

/// Parses `words` into a command or an error reply, and returns whether the client sent `noreply`.
pub(super) fn parse<'a>(words: &[&'a [u8]], when: CommandTime) -> (Parsed<Command<'a>>, bool) {
    let command = match words[..] {
        [name @ (b"get" | b"gets"), _, ..] => get(name, &words[1..], None),
        [name @ (b"gat" | b"gats"), span, _, ..] => when
            .expiry(span)
            .and_then(|expiry| get(name, &words[2..], Some(expiry))),
        [b"version", ..] => Ok(Command::Version),
        [b"verbosity", b"noreply"] => return (Ok(Command::Verbosity), true),
        [b"delete", name] => key(name).map(Command::Delete),
        [name, ref rest @ .., b"noreply"] => match parse_update(name, rest, when) {
            Err(UNKNOWN) => Err(UNKNOWN),
            command => return (command, true),
        },
        [name, ref rest @ ..] => parse_update(name, rest, when),
        [] => Err(UNKNOWN),
    };
    (command, false)
}
