// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Executes the classic commands: `get`, `set` and the others that are not meta commands.

use std::borrow::Cow;
use std::io::{self, Write};

use super::command::{self, Command, CommandTime};
use super::counters::Counter;
use super::operations::{DataBlock, Options, Refusal};
use super::{Cache, VERSION};
use crate::Item;

fn send_item(out: &mut impl Write, name: &[u8], item: &Item, with_unique: bool) -> io::Result<()> {
    out.write_all(&[b"VALUE ", name].concat())?;
    write!(out, " {} {}", item.flags, item.value.len())?;
    if with_unique {
        write!(out, " {}", item.unique)?;
    }
    ([b"\r\n", &item.value[..], b"\r\n"].iter()).try_for_each(|part| out.write_all(part))
}

/// Executes `command`, writes any values to `out`, and returns the last line of the reply.
fn execute(
    cache: &Cache,
    command: Command<'_>,
    block: DataBlock,
    now: u64,
    out: &mut impl Write,
) -> io::Result<Cow<'static, str>> {
    let plain = Options::default();
    let expiring = |expiry| Options { expiry, ..plain };
    let outcome = match command {
        Command::Get {
            keys,
            with_unique,
            new_expiry,
        } => {
            for (name, key) in keys {
                // The clock is read for each key, since sending the earlier values may have taken
                // long.
                if let Some(found) = cache.read(&key, expiring(new_expiry), cache.clock.now()) {
                    send_item(out, name, &found.item, with_unique)?;
                }
            }
            Ok("END".into())
        }
        Command::Store {
            mode,
            key,
            flags,
            expiry,
            compare,
        } => {
            let options = Options {
                flags,
                expiry: Some(expiry),
                compare,
                ..plain
            };
            (cache.write(&key, block, mode, options, now)).map(|_| "STORED".into())
        }
        Command::Delete(key) => (cache.delete(&key, plain, false, now)).map(|()| "DELETED".into()),
        Command::Arithmetic(key, change) => (cache.apply_delta(&key, change, 0, plain, now))
            .map(|item| String::from_utf8_lossy(&item.value).into_owned().into()),
        Command::Touch(key, expiry) => (cache.read(&key, expiring(Some(expiry)), now))
            .map(|_| "TOUCHED".into())
            .ok_or(Refusal::NotFound),
        Command::Flush(at) => {
            cache.statistics.count(Counter::CmdFlush);
            cache.store().flush(at, now);
            Ok("OK".into())
        }
        Command::Version => Ok(format!("VERSION {VERSION}").into()),
        Command::Verbosity => Ok("OK".into()),
    };
    Ok(outcome.unwrap_or_else(|refusal| refusal.reply().into()))
}

/// Parses and executes the classic command in `words`, and writes its reply unless it has
/// `noreply`.
pub(super) fn answer(
    cache: &Cache,
    words: &[&[u8]],
    block: DataBlock,
    when: CommandTime,
    out: &mut impl Write,
) -> io::Result<()> {
    let (command, silent) = command::parse(words, when);
    let reply = match command {
        Ok(command) => execute(cache, command, block, when.now, out)?,
        Err(reply) => reply.into(),
    };
    match silent {
        true => Ok(()),
        false => write!(out, "{reply}\r\n"),
    }
}
