// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gets over RDMA.

use std::io;
use std::net::ToSocketAddrs;

use ferrule_chain_host as host;

use crate::clock::{self, Estimate};
use crate::item::{Item, Key, LABEL};
use crate::layout::Index;

/// The bytes of the server's time, with which each reply starts.
const TIME: usize = size_of::<u64>();
/// How often a request is sent while the time in its reply is torn.
const ATTEMPTS: usize = 4;

/// A connection to a cache's RDMA port. Any Memcached client can make the changes.
pub struct Client {
    connection: host::Client,
    index: Index,
    server_time: Estimate,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Client {
    /// Connects to the first of the addresses that accepts.
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        const REQUEST: u32 = 8 + 264;
        const REPLY: u32 = 8 + 40 + (1 << 20);
        const _: () = assert!(REQUEST as usize == 8 + Key::MAX_STORED && LABEL == 40);
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| host::Client::connect(address, REQUEST, REPLY));
        }
        let connection = outcome?;
        let index = Index::decode(connection.greeting());
        let why = "the server is not a ferrule-kv of this version";
        let mut client = Self {
            index: index.ok_or_else(|| io::Error::other(why))?,
            server_time: Estimate::default(),
            connection,
            request: Vec::new(),
            reply: Vec::new(),
        };
        // The owner has just accepted, so its time is current. It may be stopped by the first get.
        // An empty request is taken as zeros, which are no key.
        client.call()?;
        Ok(client)
    }

    /// Sends the request, and returns the server's time.
    fn call(&mut self) -> io::Result<u64> {
        for _ in 0..ATTEMPTS {
            let sent = clock::uptime();
            self.connection.call(&self.request, &mut self.reply)?;
            let word = self
                .reply
                .first_chunk()
                .map(|word| u64::from_le_bytes(*word));
            if let Some(time) = word.and_then(clock::decode) {
                return Ok(self.server_time.update(time, sent, clock::uptime()));
            }
        }
        Err(io::Error::other("the server's replies have no valid time"))
    }

    /// How the cache finds keys.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Returns what `key` has, in one round trip.
    ///
    /// If the cache is changed meanwhile, that is a whole item which the key has had, or `None`.
    /// Expiry is by the server's clock. After an error, other than for a bad key, connect again.
    pub fn get(&mut self, key: &[u8]) -> io::Result<Option<Item>> {
        let key = Key::binary(key)?;
        self.request.clear();
        self.request.extend(self.index.bucket(&key).to_le_bytes());
        self.request.extend(key.stored());
        let now = self.call()?;
        Ok(self.index.check(&key, &self.reply[TIME..], now))
    }

    /// The bytes of item that the adapter sent for the last get: none, unless it found the key.
    pub fn last_reply_size(&self) -> usize {
        self.reply.len().saturating_sub(TIME)
    }
}
