// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The meta commands: `mg`, `ms`, `md`, `ma`, `me` and `mn`.

mod request;

use super::command::{CommandTime, MALFORMED, Parsed};
use super::operations::{DataBlock, Delta, Mode, Refusal};
use super::{Cache, dump};
use crate::Item;
use request::Request;

/// The bytes of a response, or an error line without its line end.
type Response = Parsed<Vec<u8>>;

/// Returns the token that a response gives for a flag, if it gives one.
type TokenOf<'a> = &'a dyn Fn(u8) -> Option<String>;

/// Formats the seconds that are left until `expiry`, or -1 for an item that never expires.
fn time_to_live(expiry: u64, now: u64) -> String {
    match expiry {
        Item::NEVER_EXPIRES => "-1".into(),
        _ => expiry.saturating_sub(now).div_ceil(1000).to_string(),
    }
}

impl Request<'_> {
    /// Formats a response with the return code `code`, or `VA` if there is a `value`.
    ///
    /// The line echoes the request's flags in their order, with the tokens that `token_of`
    /// supplies, and ends with the flags in `states`.
    fn respond(
        &self,
        code: &str,
        token_of: TokenOf<'_>,
        states: &str,
        value: Option<&[u8]>,
    ) -> Vec<u8> {
        let mut response = match value {
            Some(value) => format!("VA {}", value.len()).into_bytes(),
            None => code.into(),
        };
        for &(flag, given) in &self.flags {
            let token = match flag {
                b'O' => Some(given.to_vec()),
                b'k' if self.has(b'b') => Some([self.name, b" b"].concat()),
                b'k' => Some(self.name.to_vec()),
                _ => token_of(flag).map(String::into_bytes),
            };
            if let Some(token) = token {
                response.extend([b' ', flag].into_iter().chain(token));
            }
        }
        response.extend(states.bytes().chain(*b"\r\n"));
        if let Some(value) = value {
            response.extend_from_slice(value);
            response.extend(b"\r\n");
        }
        response
    }

    /// Builds a response without state flags. It is empty if the request has the quiet flag `q`.
    fn unless_quiet(&self, code: &str, token_of: TokenOf<'_>, value: Option<&[u8]>) -> Response {
        let response = (!self.has(b'q')).then(|| self.respond(code, token_of, "", value));
        Ok(response.unwrap_or_default())
    }

    fn refuse(&self, refusal: Refusal, token_of: TokenOf<'_>) -> Response {
        let code = match refusal {
            Refusal::NotStored => "NS",
            Refusal::Exists => "EX",
            Refusal::NotFound => "NF",
            Refusal::TooLarge | Refusal::NotNumeric => return Err(refusal.reply()),
        };
        Ok(self.respond(code, token_of, "", None))
    }
}

fn get(cache: &Cache, request: &Request<'_>) -> Response {
    let (mut options, now) = (request.options_in_order()?, request.when.now);
    options.no_bump = request.has(b'u');
    let before = request
        .expiry(b'R')?
        .filter(|time| *time != Item::NEVER_EXPIRES);
    options.recache_before = Some(before.unwrap_or(0));
    let Some(found) = cache.read(&request.key, options, now) else {
        return request.unless_quiet("EN", &|_| None, None);
    };
    let (item, metadata) = (&found.item, found.metadata);
    let token_of = |flag| {
        Some(match flag {
            b'c' => item.unique.to_string(),
            b'f' => item.flags.to_string(),
            b's' => item.value.len().to_string(),
            b'h' => u8::from(metadata.fetched).to_string(),
            b'l' => (now.saturating_sub(metadata.accessed) / 1000).to_string(),
            b't' if request.has_in_order(b't', b'T') => time_to_live(found.old_expiry, now),
            b't' => time_to_live(item.expiry, now),
            _ => return None,
        })
    };
    let states = [
        (metadata.recaching, " Z"),
        (metadata.stale, " X"),
        (found.won, " W"),
    ];
    let states = String::from_iter(states.iter().filter_map(|(set, flag)| set.then_some(*flag)));
    let send_value = request.has(b'v') && options.compare != Some(item.unique);
    Ok(request.respond("HD", &token_of, &states, send_value.then_some(&item.value)))
}

fn set(cache: &Cache, request: &Request<'_>, block: DataBlock) -> Response {
    let mode = match request.token(b'M') {
        None | Some(b"S") => Mode::Set,
        Some(b"E") => Mode::Add,
        Some(b"R") => Mode::Replace,
        Some(b"A") => Mode::Append,
        Some(b"P") => Mode::Prepend,
        Some(_) => return Err("CLIENT_ERROR invalid mode for ms M token"),
    };
    let tokens = |unique: u64, length: usize| {
        move |flag| match flag {
            b'c' => Some(unique.to_string()),
            b's' => Some(length.to_string()),
            _ => None,
        }
    };
    let (options, sent) = (request.options()?, block.as_ref().map_or(0, Vec::len));
    match cache.write(&request.key, block, mode, options, request.when.now) {
        Ok(item) => request.unless_quiet("HD", &tokens(item.unique, item.value.len()), None),
        Err(refusal) => request.refuse(refusal, &tokens(0, sent)),
    }
}

fn delete(cache: &Cache, request: &Request<'_>) -> Response {
    let (options, emptied) = (request.options()?, request.has(b'x'));
    match cache.delete(&request.key, options, emptied, request.when.now) {
        Ok(()) => request.unless_quiet("HD", &|_| None, None),
        Err(refusal) => request.refuse(refusal, &|_| None),
    }
}

fn arithmetic(cache: &Cache, request: &Request<'_>) -> Response {
    let (delta, now) = (request.number(b'D')?.unwrap_or(1), request.when.now);
    let change = match request.token(b'M') {
        None | Some(b"I" | b"+") => Delta::Increment(delta),
        Some(b"D" | b"-") => Delta::Decrement(delta),
        Some(_) => return Err("CLIENT_ERROR invalid mode for ma M token"),
    };
    let initial = request.number(b'J')?.unwrap_or(0);
    let options = request.options_in_order()?;
    let item = match cache.apply_delta(&request.key, change, initial, options, now) {
        Ok(item) => item,
        Err(refusal) => return request.refuse(refusal, &|_| None),
    };
    let token_of = |flag| match flag {
        b'c' => Some(item.unique.to_string()),
        b't' => Some(time_to_live(item.expiry, now)),
        _ => None,
    };
    let value = request.has(b'v').then_some(&item.value[..]);
    request.unless_quiet("HD", &token_of, value)
}

fn debug(cache: &Cache, request: &Request<'_>) -> Response {
    let (store, now) = (cache.store(), request.when.now);
    let mut bucket = store.list(store.layout().info.bucket(&request.key), now);
    let Some(item) = bucket.find(|item| item.key == request.key) else {
        return Ok(b"EN\r\n".into());
    };
    let idle = now.saturating_sub(item.metadata.accessed) / 1000;
    let fields = dump::fields(&item, &time_to_live(item.expiry, now), idle);
    Ok([b"ME ", request.name, b" ", fields.as_bytes(), b"\r\n"].concat())
}

/// Parses and executes the meta command in `words`, and returns its response.
pub(super) fn answer(
    cache: &Cache,
    words: &[&[u8]],
    block: DataBlock,
    when: CommandTime,
) -> Vec<u8> {
    let parse = |key, flags| Request::parse(key, flags, when);
    let execute = || match *words {
        [b"mn", ..] => Ok(b"MN\r\n".into()),
        [b"mg", key, ref flags @ ..] => get(cache, &parse(key, flags)?),
        [b"ms", key, _, ref flags @ ..] => set(cache, &parse(key, flags)?, block),
        [b"md", key, ref flags @ ..] => delete(cache, &parse(key, flags)?),
        [b"ma", key, ref flags @ ..] => arithmetic(cache, &parse(key, flags)?),
        [b"me", key, ref flags @ ..] => debug(cache, &parse(key, flags)?),
        _ => Err(MALFORMED),
    };
    execute().unwrap_or_else(|line| format!("{line}\r\n").into())
}
