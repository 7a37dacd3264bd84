// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One connection's commands, and their replies.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::Cache;
use super::command::{self, BAD_KEY, Command, Mode};
use crate::item::{self, Item, Key};

/// Clients choose their commands by it, so it is that of the Memcached whose commands these are.
const VERSION: &str = "1.5.3-ferrule-kv";
const MAX_LINE: u64 = 1 << 20;
const TOO_LARGE: &str = "SERVER_ERROR object too large for cache";

/// A stream that sends what has been written before it waits for more.
struct Duplex<S: Write>(BufWriter<S>);

impl<S: Read + Write> Read for Duplex<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.flush()?;
        self.0.get_mut().read(buffer)
    }
}

impl Cache {
    fn put(&self, mode: Mode, key: &Key, mut item: Item, now: u64) -> &'static str {
        self.sets.fetch_add(1, Relaxed);
        let mut store = self.store();
        let old = (mode != Mode::Set).then(|| store.get(key, now)).flatten();
        match (mode, old) {
            (Mode::Add, Some(_)) | (Mode::Replace | Mode::Append | Mode::Prepend, None) => {
                return "NOT_STORED";
            }
            (Mode::Swap(_), None) => return "NOT_FOUND",
            (Mode::Swap(unique), Some(old)) if unique != old.unique => return "EXISTS",
            (Mode::Append | Mode::Prepend, Some(old)) => {
                let mut parts = [&old.value[..], &item.value];
                parts.rotate_left((mode == Mode::Prepend).into());
                let value = parts.concat();
                item = Item { value, ..old };
            }
            _ => {}
        }
        item.unique = store.unique();
        store.put(key, item, now).map_or(TOO_LARGE, |()| "STORED")
    }

    fn count(&self, key: &Key, change: impl Fn(u64) -> u64, now: u64) -> Cow<'static, str> {
        let mut store = self.store();
        let Some(old) = store.get(key, now) else {
            return "NOT_FOUND".into();
        };
        let text = String::from_utf8_lossy(&old.value);
        let Ok(number) = text.trim_end().parse() else {
            return "CLIENT_ERROR cannot increment or decrement non-numeric value".into();
        };
        let text = change(number).to_string();
        let (value, unique) = (text.clone().into_bytes(), store.unique());
        let item = Item {
            value,
            unique,
            ..old
        };
        (store.put(key, item, now)).map_or(TOO_LARGE.into(), |()| text.into())
    }

    /// Returns an item, and replaces it by one with a `new_expiry` if there is that.
    fn fetch(&self, key: &Key, new_expiry: Option<u64>, now: u64) -> Option<Item> {
        let mut store = self.store();
        let item = store.get(key, now)?;
        if let Some(expiry) = new_expiry {
            store
                .put(
                    key,
                    Item {
                        expiry,
                        ..item.clone()
                    },
                    now,
                )
                .ok()?;
        }
        Some(item)
    }

    fn delete(&self, key: &Key, now: u64) -> &'static str {
        let mut store = self.store();
        let found = store.get(key, now);
        store.remove(key);
        found.map_or("NOT_FOUND", |_| "DELETED")
    }

    fn write_stats(&self, out: &mut impl Write, now: u64) -> io::Result<()> {
        let (usage, size) = {
            let store = self.store();
            (store.usage(), store.layout().size)
        };
        let (hits, misses) = (self.hits.load(Relaxed), self.misses.load(Relaxed));
        for (name, value) in [
            ("pid", std::process::id().into()),
            ("uptime", self.started.elapsed().as_secs()),
            ("time", now / 1000),
            ("curr_connections", self.connections.load(Relaxed)),
            ("cmd_get", hits + misses),
            ("cmd_set", self.sets.load(Relaxed)),
            ("get_hits", hits),
            ("get_misses", misses),
            ("limit_maxbytes", size),
            ("bytes", usage.bytes),
            ("curr_items", usage.items),
            ("evictions", usage.evictions),
        ] {
            write!(out, "STAT {name} {value}\r\n")?;
        }
        write!(out, "STAT version {VERSION}\r\n")
    }
}

struct Session<'a, S: Write> {
    cache: &'a Cache,
    stream: BufReader<Duplex<S>>,
    max_value: usize,
}

impl<S: Read + Write> Session<'_, S> {
    fn out(&mut self) -> &mut BufWriter<S> {
        &mut self.stream.get_mut().0
    }

    /// Reads a value of `length` bytes, or else skips it and says what is wrong.
    fn value(&mut self, length: u32) -> io::Result<Result<Vec<u8>, &'static str>> {
        let mut data = (&mut self.stream).take(u64::from(length) + 2);
        if length as usize > self.max_value {
            return io::copy(&mut data, &mut io::sink()).map(|_| Err(TOO_LARGE));
        }
        let mut value = vec![0; length as usize + 2];
        data.read_exact(&mut value)?;
        Ok(match value.split_off(length as usize) == b"\r\n" {
            true => Ok(value),
            false => Err("CLIENT_ERROR bad data chunk"),
        })
    }

    fn send_item(&mut self, name: &[u8], item: &Item, with_unique: bool) -> io::Result<()> {
        let out = self.out();
        out.write_all(&[b"VALUE ", name].concat())?;
        write!(out, " {} {}", item.flags, item.value.len())?;
        if with_unique {
            write!(out, " {}", item.unique)?;
        }
        ([b"\r\n", &item.value[..], b"\r\n"].iter()).try_for_each(|part| out.write_all(part))
    }

    /// Carries a command out, and returns the last line of its reply.
    fn execute(&mut self, command: Command<'_>, now: u64) -> io::Result<Cow<'static, str>> {
        let cache = self.cache;
        Ok(match command {
            Command::Get {
                keys,
                with_unique,
                new_expiry,
            } => {
                for (name, key) in keys {
                    let item = cache.fetch(&key, new_expiry, now);
                    [&cache.misses, &cache.hits][usize::from(item.is_some())].fetch_add(1, Relaxed);
                    item.map_or(Ok(()), |item| self.send_item(name, &item, with_unique))?;
                }
                "END"
            }
            Command::Store {
                mode,
                key,
                flags,
                expiry,
                length,
            } => match (key, self.value(length)?) {
                (None, _) => BAD_KEY,
                (Some(key), Ok(value)) => {
                    let item = Item {
                        value,
                        flags,
                        expiry,
                        unique: 0,
                    };
                    // The value may have taken a while to come.
                    cache.put(mode, &key, item, item::now())
                }
                (Some(key), Err(error)) => {
                    if (mode, error) == (Mode::Set, TOO_LARGE) {
                        // The client knows that the old value is stale.
                        cache.store().remove(&key);
                    }
                    error
                }
            },
            Command::Delete(key) => cache.delete(&key, now),
            Command::Increment(key, by) => {
                return Ok(cache.count(&key, |number| number.wrapping_add(by), now));
            }
            Command::Decrement(key, by) => {
                return Ok(cache.count(&key, |number| number.saturating_sub(by), now));
            }
            Command::Touch(key, expiry) => {
                (cache.fetch(&key, Some(expiry), now)).map_or("NOT_FOUND", |_| "TOUCHED")
            }
            Command::Flush(at) => {
                cache.store().flush(at, now);
                "OK"
            }
            Command::Stats => cache.write_stats(self.out(), now).map(|()| "END")?,
            Command::Version => return Ok(format!("VERSION {VERSION}").into()),
            Command::Verbosity | Command::Quit => "OK",
        }
        .into())
    }
}

pub(super) fn run(cache: &Cache, stream: impl Read + Write) -> io::Result<()> {
    let max_value = cache.store().layout().index.max_value();
    let mut session = Session {
        cache,
        stream: BufReader::new(Duplex(BufWriter::new(stream))),
        max_value,
    };
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        let length = ((&mut session.stream).take(MAX_LINE)).read_until(b'\n', &mut buffer)?;
        let Some(line) = buffer.strip_suffix(b"\n") else {
            if length as u64 == MAX_LINE {
                session.out().write_all(b"CLIENT_ERROR line too long\r\n")?;
            }
            break;
        };
        let now = item::now();
        let (command, silent) = command::parse(line.strip_suffix(b"\r").unwrap_or(line), now);
        let reply = match command {
            Ok(Command::Quit) => break,
            Ok(command) => session.execute(command, now)?,
            Err(reply) => reply.into(),
        };
        if !silent {
            write!(session.out(), "{reply}\r\n")?;
        }
    }
    session.out().flush()
}
