// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A cache that speaks Memcached's text protocol, and whose gets over RDMA need no CPU.
//!
//! A program that only reads the cache needs [`Client`]:
//!
//! ```no_run
//! let mut cache = ferrule_kv::Client::connect("192.0.2.1:11212")?;
//! if let Some(item) = cache.get(b"greeting")? {
//!     println!("{}", String::from_utf8_lossy(&item.value));
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The rest of the crate is the server. A [`Store`] keeps the items in shared memory, whose parts a
//! [`Layout`] describes. The commands in [`text`] change the store, and the chain in `get.fc` reads
//! it.

#![forbid(unsafe_code)]

mod client;
mod clock;
pub mod item;
mod layout;
mod store;
pub mod text;

pub use client::Client;
pub use clock::Clock;
pub use item::{Item, Key, Metadata};
pub use layout::{CacheInfo, Layout};
pub use store::{ItemSummary, Store, TooLarge, Usage};
