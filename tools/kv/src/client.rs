// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The client for gets over RDMA.

use std::io;
use std::net::ToSocketAddrs;

use ferrule_chain_host as host;

use crate::clock::{self, ServerTimeEstimate};
use crate::item::{BODY_HEADER_SIZE, HEAD_SIZE, Item, Key};
use crate::layout::CacheInfo;

/// The size of the server's timestamp, with which each reply starts.
const TIME_SIZE: usize = size_of::<u64>();
/// The number of times that a request is sent while the timestamp in its reply is torn.
const MAX_ATTEMPTS: usize = 4;

/// A connection to a cache's RDMA port. It can only get items; any Memcached client can store them.
pub struct Client {
    connection: host::Client,
    info: CacheInfo,
    server_time: ServerTimeEstimate,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Client {
    /// Connects to the first of the addresses that accepts.
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        let size = |bytes: usize| u32::try_from(bytes).map_err(io::Error::other);
        // The longest request is a bucket number, an empty head and a key. A reply is the time and an
        // item's body.
        let request_size = size(size_of::<u64>() + HEAD_SIZE + Key::MAX_STORED)?;
        let reply_size = size(TIME_SIZE + BODY_HEADER_SIZE + (1 << 20))?;
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| host::Client::connect(address, request_size, reply_size));
        }
        let connection = outcome?;
        let info = CacheInfo::decode(connection.private_data());
        let why = "the server is not a ferrule-kv of this version";
        let mut client = Self {
            info: info.ok_or_else(|| io::Error::other(why))?,
            server_time: ServerTimeEstimate::default(),
            connection,
            request: Vec::new(),
            reply: Vec::new(),
        };
        // Read the server's time now. The owner process has just accepted the connection, so its
        // timestamp is current, but that process may be stopped before the first get. An empty
        // request is padded with zeros, which match no key.
        client.call()?;
        Ok(client)
    }

    /// Sends `self.request`, and returns the estimate of the server's current time.
    fn call(&mut self) -> io::Result<u64> {
        for _ in 0..MAX_ATTEMPTS {
            let sent = clock::uptime();
            self.connection.call(&self.request, &mut self.reply)?;
            let word = self.reply.first_chunk().copied().map(u64::from_le_bytes);
            if let Some(time) = word.and_then(clock::decode) {
                return Ok(self.server_time.update(time, sent, clock::uptime()));
            }
        }
        Err(io::Error::other("the server's replies have no valid time"))
    }

    /// Returns the parameters of the cache, which the server sent when it accepted the connection.
    pub fn info(&self) -> &CacheInfo {
        &self.info
    }

    /// Returns the item for `key`, in one round trip.
    ///
    /// If the cache changes during the get, the result is either a complete item that the key has
    /// had, or `None`. The server's clock decides expiry. Every error makes the connection
    /// unusable, except the error for an invalid key.
    pub fn get(&mut self, key: &[u8]) -> io::Result<Option<Item>> {
        let key = Key::binary(key)?;
        self.request.clear();
        self.request.extend(self.info.bucket(&key).to_le_bytes());
        if !key.rest().is_empty() {
            // The chain has separate arguments for a key that is longer than its head.
            self.request.extend([0; HEAD_SIZE]);
        }
        self.request.extend(key.stored());
        let now = self.call()?;
        Ok(self.info.decode_item(&key, &self.reply[TIME_SIZE..], now))
    }
}
