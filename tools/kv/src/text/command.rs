// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A command's line, parsed.

use std::str::FromStr;

use crate::item::{Item, Key};

const UNKNOWN: &str = "ERROR";
const MALFORMED: &str = "CLIENT_ERROR bad command line format";
/// A longer time is not a span, but seconds since 1970.
const LONGEST_SPAN: u64 = 30 * 24 * 60 * 60;

/// When a value is stored, and what becomes of the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    /// If the item still has this unique number.
    Swap(u64),
}

#[derive(Debug)]
pub(super) enum Command<'a> {
    Get {
        keys: Vec<(&'a [u8], Key)>,
        with_unique: bool,
        new_expiry: Option<u64>,
    },
    /// Its data follows.
    Store {
        mode: Mode,
        /// `None` if it is not valid. The data must still be skipped.
        key: Option<Key>,
        flags: u32,
        expiry: u64,
        length: u32,
    },
    Delete(Key),
    Increment(Key, u64),
    Decrement(Key, u64),
    Touch(Key, u64),
    /// At this time.
    Flush(u64),
    Stats,
    Verbosity,
    Version,
    Quit,
}

type Parsed<T> = Result<T, &'static str>;

fn number<T: FromStr>(word: &[u8]) -> Parsed<T> {
    let text = std::str::from_utf8(word).map_err(|_| MALFORMED)?;
    text.parse().map_err(|_| MALFORMED)
}

fn key(word: &[u8]) -> Parsed<Key> {
    Key::new(word).map_err(|_| MALFORMED)
}

/// Returns the time that `word` stands for. Zero stands for `zero`.
fn time(word: &[u8], zero: u64, now: u64) -> Parsed<u64> {
    Ok(match u64::try_from(number::<i64>(word)?) {
        Err(_) => 0,
        Ok(0) => zero,
        Ok(span @ ..=LONGEST_SPAN) => now + 1000 * span,
        Ok(seconds) => seconds.saturating_mul(1000),
    })
}

fn get<'a>(name: &[u8], words: &[&'a [u8]], new_expiry: Option<u64>) -> Parsed<Command<'a>> {
    let keys = words.iter().map(|word| Ok((*word, key(word)?)));
    Ok(Command::Get {
        keys: keys.collect::<Parsed<_>>()?,
        with_unique: name.ends_with(b"s"),
        new_expiry,
    })
}

fn change(name: &[u8], words: &[&[u8]], now: u64) -> Parsed<Command<'static>> {
    let expiry = |word| time(word, Item::FOR_EVER, now);
    let delta = |word| number(word).map_err(|_| "CLIENT_ERROR invalid numeric delta argument");
    let mode = match (name, words) {
        (b"set", [_, _, _, _]) => Mode::Set,
        (b"add", [_, _, _, _]) => Mode::Add,
        (b"replace", [_, _, _, _]) => Mode::Replace,
        (b"append", [_, _, _, _]) => Mode::Append,
        (b"prepend", [_, _, _, _]) => Mode::Prepend,
        (b"cas", [_, _, _, _, unique]) => Mode::Swap(number(unique)?),
        (b"delete", [name] | [name, b"0"]) => return key(name).map(Command::Delete),
        (b"incr", [name, by]) => return Ok(Command::Increment(key(name)?, delta(by)?)),
        (b"decr", [name, by]) => return Ok(Command::Decrement(key(name)?, delta(by)?)),
        (b"touch", [name, span]) => return Ok(Command::Touch(key(name)?, expiry(span)?)),
        (b"flush_all", []) => return Ok(Command::Flush(now)),
        (b"flush_all", [delay]) => return time(delay, now, now).map(Command::Flush),
        (b"verbosity", [level]) => return number::<u32>(level).map(|_| Command::Verbosity),
        _ => return Err(UNKNOWN),
    };
    Ok(Command::Store {
        mode,
        key: key(words[0]).ok(),
        flags: number(words[1])?,
        expiry: expiry(words[2])?,
        length: number(words[3])?,
    })
}

/// Returns the command in `line`, or else the reply to it; and whether the client wants no reply.
pub(super) fn parse(line: &[u8], now: u64) -> (Parsed<Command<'_>>, bool) {
    let words = Vec::from_iter(
        line.split(|byte| *byte == b' ')
            .filter(|word| !word.is_empty()),
    );
    let command = match words[..] {
        [name @ (b"get" | b"gets"), _, ..] => get(name, &words[1..], None),
        [name @ (b"gat" | b"gats"), span, _, ..] => {
            time(span, Item::FOR_EVER, now).and_then(|expiry| get(name, &words[2..], Some(expiry)))
        }
        [b"stats"] => Ok(Command::Stats),
        [b"version"] => Ok(Command::Version),
        [b"quit"] => Ok(Command::Quit),
        [b"verbosity", b"noreply"] => return (Ok(Command::Verbosity), true),
        [b"delete", name] => key(name).map(Command::Delete),
        [name, ref rest @ .., b"noreply"] => match change(name, rest, now) {
            Err(UNKNOWN) => Err(UNKNOWN),
            command => return (command, true),
        },
        [name, ref rest @ ..] => change(name, rest, now),
        [] => Err(UNKNOWN),
    };
    (command, false)
}

/// The reply to a store whose key is not valid.
pub(super) const BAD_KEY: &str = MALFORMED;
