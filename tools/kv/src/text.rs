// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memcached's text protocol, over TCP.

mod client;
mod command;
mod session;

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::Store;

pub use client::Client;

/// A cache, and what its connections share.
pub struct Cache {
    store: Mutex<Store>,
    started: Instant,
    connections: AtomicU64,
    hits: AtomicU64,
    misses: AtomicU64,
    sets: AtomicU64,
}

impl Cache {
    /// Starts to count.
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self {
            store: store.into(),
            started: Instant::now(),
            connections: AtomicU64::default(),
            hits: AtomicU64::default(),
            misses: AtomicU64::default(),
            sets: AtomicU64::default(),
        })
    }

    /// Waits for the store.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        // A store is valid wherever its writer stops.
        self.store.lock().unwrap_or_else(|error| error.into_inner())
    }

    /// Serves one connection until it ends.
    pub fn converse(&self, stream: impl io::Read + Write) -> io::Result<()> {
        session::run(self, stream)
    }

    /// Serves up to `most` connections at once, each in a thread.
    pub fn serve(self: &Arc<Self>, listener: &TcpListener, most: u64) -> ! {
        loop {
            let Ok((mut stream, _)) = listener.accept() else {
                // It may be out of descriptors.
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            if self.connections.load(Relaxed) >= most {
                let _ = stream.write_all(b"ERROR Too many open connections\r\n");
                continue;
            }
            self.connections.fetch_add(1, Relaxed);
            let cache = Arc::clone(self);
            let started = thread::Builder::new().spawn(move || {
                let _ = (stream.set_nodelay(true)).and_then(|()| cache.converse(&stream));
                cache.connections.fetch_sub(1, Relaxed);
            });
            if started.is_err() {
                self.connections.fetch_sub(1, Relaxed);
            }
        }
    }
}
