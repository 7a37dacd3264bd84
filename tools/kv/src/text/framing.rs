// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds where each command ends in the byte stream.
//!
//! A storage command's line announces a data block, which may hold any bytes. If the server took
//! those bytes for commands, whoever chose a value could flush the cache. The end of every command
//! is therefore found before the command is parsed, and the connection is closed whenever that end
//! is in doubt.

use super::command::{MALFORMED, number};

/// The first byte of a request in Memcached's binary protocol.
pub(super) const BINARY_MAGIC: u8 = 0x80;
/// The size in bytes of a request or response header in the binary protocol.
pub(super) const BINARY_HEADER: usize = 24;

/// Memcached's commands that have no data block. Those that this server does not implement get
/// `ERROR` and leave the connection open, because clients use them to probe for features.
const LINE_ONLY: &str = "get gets gat gats delete incr decr touch mg md ma me mn flush_all stats \
    verbosity version quit lru_crawler lru slabs cache_memlimit watch shutdown extstore \
    refresh_certs config";

/// Returns the length of the data block that follows the line `words`, if it has one. An error is
/// the reply to send before closing the connection.
pub(super) fn block_length(words: &[&[u8]]) -> Result<Option<u32>, &'static str> {
    let is_flag = |word: &&[u8]| word.first().is_some_and(u8::is_ascii_alphabetic);
    // An empty key, or one that contains a space, shifts the other words. So the length is trusted
    // only if the line has the right number of words.
    let length = match *words {
        [
            b"set" | b"add" | b"replace" | b"append" | b"prepend",
            ref rest @ ..,
        ] => match *rest {
            [_, _, _, length] | [_, _, _, length, b"noreply"] => length,
            _ => return Err(MALFORMED),
        },
        [b"cas", _, _, _, length, _] | [b"cas", _, _, _, length, _, b"noreply"] => length,
        [b"ms", _, length, ref flags @ ..] if flags.iter().all(is_flag) => length,
        [b"cas" | b"ms", ..] => return Err(MALFORMED),
        [] => return Ok(None),
        [name, ..] if LINE_ONLY.split(' ').any(|known| known.as_bytes() == name) => {
            return Ok(None);
        }
        _ => return Err("ERROR"),
    };
    // In `cas KEY FLAGS TIME LENGTH noreply`, a word is missing although the count looks right.
    if let [b"cas", _, _, _, _, unique, ..] = *words {
        number::<u64>(unique)?;
    }
    number(length).map(Some)
}

/// Returns the response that tells a client of the binary protocol to use the text protocol.
pub(super) fn binary_refusal(request: &[u8; BINARY_HEADER]) -> Vec<u8> {
    const RESPONSE_MAGIC: u8 = 0x81;
    const NOT_SUPPORTED: u16 = 0x83;
    const REASON: &[u8; 64] = b"ferrule-kv has no binary protocol; use the text or meta commands";
    let mut header = [0; BINARY_HEADER];
    // The response echoes the request's opcode and opaque value.
    header[..2].copy_from_slice(&[RESPONSE_MAGIC, request[1]]);
    header[6..8].copy_from_slice(&NOT_SUPPORTED.to_be_bytes());
    header[8..12].copy_from_slice(&64_u32.to_be_bytes());
    header[12..16].copy_from_slice(&request[12..16]);
    [&header[..], REASON].concat()
}
