// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gets over RDMA.

use std::io;
use std::net::ToSocketAddrs;

use ferrule_chain::host;

use crate::item::{self, Item, Key, LABEL};
use crate::layout::Index;

/// A connection to a cache's RDMA port. Any Memcached client can make the changes.
pub struct Client {
    connection: host::Client,
    index: Index,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Client {
    /// Connects to the first of the addresses that accepts.
    pub fn connect(address: impl ToSocketAddrs) -> io::Result<Self> {
        const REQUEST: u32 = 8 + 264;
        const REPLY: u32 = 32 + (1 << 20);
        const _: () = assert!(REQUEST as usize == 8 + Key::MAX_STORED && LABEL == 32);
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| host::Client::connect(address, REQUEST, REPLY));
        }
        let connection = outcome?;
        let index = Index::decode(connection.greeting());
        Ok(Self {
            index: index.ok_or_else(|| io::Error::other("the server is not a ferrule-kv"))?,
            connection,
            request: Vec::new(),
            reply: Vec::new(),
        })
    }

    /// How the cache finds keys.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Returns what `key` has, in one round trip.
    ///
    /// If the cache is changed meanwhile, that is a whole item which the key has had, or `None`.
    /// Expiry is by this machine's clock. After an error, other than for a bad key, connect again.
    pub fn get(&mut self, key: &[u8]) -> io::Result<Option<Item>> {
        let key = Key::new(key)?;
        self.request.clear();
        self.request.extend(self.index.bucket(&key).to_le_bytes());
        self.request.extend(key.stored());
        self.connection.call(&self.request, &mut self.reply)?;
        Ok(self.index.check(&key, &self.reply, item::now()))
    }

    /// The bytes that the adapter sent for the last get: none, unless it found the key.
    pub fn last_reply_size(&self) -> usize {
        self.reply.len()
    }
}
