// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks that `workloads/kv` makes of a cache of 4 MiB: `kv-check HOST WHAT [ARGUMENT]`.

#[path = "../tests/support/text_client.rs"]
mod text_client;

use std::collections::HashMap;
use std::io::Result;
use std::net::ToSocketAddrs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ferrule_kv::{Client, Key, Layout};

/// The number of items that the check `fill` stores.
const N_ITEMS: u64 = 300;

/// Returns a value of `length` bytes that is specific to `key` and starts with `version`.
fn value(key: &[u8], version: u64, length: usize) -> Vec<u8> {
    let unit = [&version.to_le_bytes(), key].concat();
    let mut value = unit.repeat(length / unit.len() + 1);
    value.truncate(length);
    value
}

/// Returns the key and the value of item `number` of the check `fill`.
fn filled(number: u64) -> (Vec<u8>, Vec<u8>) {
    let key = format!(
        "filled-{number:0width$}",
        width = usize::from(number.to_le_bytes()[0] % 8 * 8)
    );
    let value = value(key.as_bytes(), number, 64);
    (key.into(), value)
}

/// Calls the cache's chain directly. Unlike [`Client`], which validates each reply and drops an
/// expired item, this shows exactly what the adapter has sent.
struct ChainClient(ferrule_chain_host::Client);

impl ChainClient {
    fn connect(host: &str) -> Result<Self> {
        let address = (host, 11212).to_socket_addrs()?.next().unwrap();
        ferrule_chain_host::Client::connect(address, 512, 4096).map(Self)
    }

    /// Returns whether the adapter's reply has an item after the 8 bytes of the server's time.
    fn finds(&mut self, bucket: u64, key: &[u8]) -> Result<bool> {
        let (length, mut reply) = ([key.len().try_into().unwrap()], Vec::new());
        // A key that is longer than a head follows an empty one.
        let skipped = vec![0; if key.len() < 24 { 0 } else { 24 }];
        let request = [&bucket.to_le_bytes()[..], &skipped, &length, key].concat();
        self.0.call(&request, &mut reply)?;
        Ok(reply.len() > 8)
    }
}

struct Check {
    host: String,
    rdma: Client,
}

impl Check {
    fn tcp(&self) -> Result<text_client::Client> {
        text_client::Client::connect((&*self.host, 11211))
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.rdma.get(key)?.map(|item| item.value))
    }

    fn bucket(&self, key: &[u8]) -> u64 {
        self.rdma.info().bucket(&Key::new(key).unwrap())
    }

    /// Returns two keys of one bucket, which differ only in the two bytes before `end`.
    fn colliding_keys(&self, length: usize, end: usize) -> [Vec<u8>; 2] {
        let mut seen = HashMap::new();
        for bytes in (33..=255).flat_map(|high| (33..=255).map(move |low| [high, low])) {
            let mut key = vec![b'k'; length];
            key[end - 2..end].copy_from_slice(&bytes);
            if let Some(earlier) = seen.insert(self.bucket(&key), key.clone()) {
                return [earlier, key];
            }
        }
        panic!("there are more buckets than keys");
    }

    fn keys(&mut self) -> Result<()> {
        let (mut tcp, mut raw) = (self.tcp()?, ChainClient::connect(&self.host)?);
        for length in 1..=Key::MAX {
            let key = vec![b'l'; length];
            tcp.set(&key, &value(&key, 0, length - 1), 0)?;
            assert_eq!(self.get(&key)?, Some(value(&key, 0, length - 1)));
        }
        let whole_key = (2..=Key::MAX).step_by(2).map(|end| (Key::MAX, end));
        for (length, end) in whole_key.chain([(2, 2), (23, 23), (24, 24), (71, 71), (72, 72)]) {
            let [first, second] = self.colliding_keys(length, end);
            tcp.set(&first, b"first", 0)?;
            // The adapter's comparison must tell the keys apart, not only the client's checksum.
            let bucket = self.bucket(&first);
            assert!(raw.finds(bucket, &first)? && !raw.finds(bucket, &second)?);
            assert_eq!(self.get(&second)?, None);
            tcp.set(&second, b"second", 0)?;
            assert_eq!(self.get(&first)?.as_deref(), Some(&b"first"[..]));
            assert_eq!(self.get(&second)?.as_deref(), Some(&b"second"[..]));
            assert!(tcp.delete(&first)? && tcp.delete(&second)?);
        }

        let (bucket, keys) = (
            self.bucket(b"0"),
            (0..).map(|number: u32| number.to_string()),
        );
        let colliding = keys.filter(|key| self.bucket(key.as_bytes()) == bucket);
        let colliding = Vec::from_iter(colliding.take(Layout::MAX_BUCKET_ITEMS + 1));
        (colliding.iter()).try_for_each(|key| tcp.set(key.as_bytes(), key.as_bytes(), 0))?;
        for (age, key) in colliding.iter().enumerate() {
            assert_eq!(
                self.get(key.as_bytes())?,
                (age > 0).then(|| key.clone().into())
            );
        }
        let largest = value(b"largest", 0, self.rdma.info().max_value());
        tcp.set(b"largest", &largest, 0)?;
        assert!(self.get(b"largest")? == Some(largest));
        assert!(self.get(&[b'k'; Key::MAX + 1]).is_err() && self.get(b"l").is_ok());
        Ok(())
    }

    fn expiry(&mut self, mut raw: ChainClient) -> Result<()> {
        let mut tcp = self.tcp()?;
        tcp.set(b"long", b"lived", 1800)?;
        tcp.set(b"short", b"lived", 1)?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.get(b"short")?.is_some() {
            assert!(Instant::now() < deadline);
            thread::sleep(Duration::from_millis(50));
        }
        // The adapter still sends the item, so it is the client that has found it expired.
        assert!(raw.finds(self.bucket(b"short"), b"short")?);
        assert!(self.get(b"long")?.is_some());
        Ok(())
    }

    fn eviction(&mut self) -> Result<()> {
        let (mut tcp, keys) = (
            self.tcp()?,
            Vec::from_iter((0..=99).map(|n| [b'e', 33 + n])),
        );
        (keys.iter()).try_for_each(|key| tcp.set(key, &value(key, 0, 50_000), 0))?;
        let mut kept = Vec::new();
        for key in &keys {
            let found = self.get(key)?;
            assert!(found == tcp.get(key)?);
            kept.push(
                found
                    .inspect(|found| assert!(*found == value(key, 0, 50_000)))
                    .is_some(),
            );
        }
        assert!(kept.is_sorted() && !kept[0] && kept[50], "{kept:?}");
        Ok(())
    }

    /// Gets keys while they are set, deleted, and evicted by a log that wraps around twice.
    fn race(&mut self) -> Result<()> {
        let length = |version: u64| 8 + (version * 7919 % 40_000) as usize;
        let keys = [self.colliding_keys(10, 10), self.colliding_keys(100, 100)].concat();
        let (mut tcp, done) = (self.tcp()?, AtomicBool::new(false));
        let mut write = |version: u64| {
            let key = &keys[usize::try_from(version).unwrap() % keys.len()];
            tcp.set(format!("ballast-{version}").as_bytes(), &[0xff; 9000], 0)?;
            match version % 7 {
                0 => tcp.delete(key).map(drop),
                _ => tcp.set(key, &value(key, version, length(version)), 0),
            }
        };
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let outcome = (0..300).try_for_each(&mut write);
                done.store(true, Relaxed);
                outcome
            });
            let (mut hits, mut misses) = (0, 0);
            for key in keys.iter().cycle().take_while(|_| !done.load(Relaxed)) {
                let Some(found) = self.get(key)? else {
                    misses += 1;
                    continue;
                };
                let version = u64::from_le_bytes(found[..8].try_into().unwrap());
                assert!(found == value(key, version, length(version)));
                hits += 1;
                thread::yield_now();
            }
            println!("Beside the writer: {hits} hits and {misses} misses.");
            assert!(hits > 0);
            writer.join().unwrap()
        })
    }

    fn clients(&mut self, limit: usize) -> Result<()> {
        let connect = || Client::connect((&*self.host, 11212));
        let mut others = (1..limit).map(|_| connect()).collect::<Result<Vec<_>>>()?;
        // Each attempt makes the full server send keepalives, which race with the replies.
        self.tcp()?.set(b"busy", b"value", 0)?;
        thread::scope(|scope| -> Result<()> {
            let connecting = scope.spawn(|| {
                for _ in 0..12 {
                    let message = connect().err().unwrap().to_string();
                    assert!(
                        message.contains(&format!("limit of {limit} clients")),
                        "{message}"
                    );
                }
            });
            while !connecting.is_finished() {
                assert_eq!(self.rdma.get(b"busy")?.unwrap().value, b"value");
            }
            Ok(())
        })?;
        others.pop();
        others.push(connect()?);
        self.tcp()?.set(b"shared", b"value", 0)?;
        others
            .iter_mut()
            .for_each(|other| assert!(other.get(b"shared").unwrap().is_some()));
        Ok(())
    }

    /// Connects repeatedly with an empty neighbour table, so that ARP replies race with rdma_cm.
    fn neighbours(&self) -> Result<()> {
        for _ in 0..20 {
            let flush = Command::new("ip")
                .args(["neigh", "flush", "all"])
                .status()?;
            assert!(flush.success());
            assert_eq!(Client::connect((&*self.host, 11212))?.get(b"absent")?, None);
        }
        Ok(())
    }

    /// Takes every connection of this cache and one of another, and then reboots without
    /// disconnecting.
    fn crash(&mut self, limit: usize) -> Result<()> {
        let ports = (1..limit).map(|_| 11212).chain([11312]);
        let clients = ports.map(|port| Client::connect((&*self.host, port)));
        let _clients = clients.collect::<Result<Vec<_>>>()?;
        fs::write("/proc/sysrq-trigger", "b")?;
        panic!("the guest is still running");
    }

    /// Gets the keys of the check `fill`, and some absent ones, while `more` returns true.
    fn gets(&mut self, mut more: impl FnMut(u64) -> bool) -> Result<()> {
        let items = Vec::from_iter((0..N_ITEMS + 30).map(filled));
        let mut count = 0;
        while more(count) {
            let number = count % items.len() as u64;
            let (key, value) = &items[usize::try_from(number).unwrap()];
            assert_eq!(self.get(key)?.as_ref(), (number < N_ITEMS).then_some(value));
            count += 1;
        }
        println!("{count} gets were right.");
        Ok(())
    }

    /// Checks that a restarted server has the old items, and that gets over RDMA see what the new
    /// server stores.
    fn survivors(&mut self) -> Result<()> {
        let mut tcp = self.tcp()?;
        for (key, value) in (0..N_ITEMS).step_by(10).map(filled) {
            assert_eq!(tcp.get(&key)?, Some(value));
            tcp.set(&key, b"new", 0)?;
            assert_eq!(self.get(&key)?.as_deref(), Some(&b"new"[..]));
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (host, argument) = (arguments[0].clone(), || &arguments[2]);
    let rdma = Client::connect((&*host, 11212))?;
    let mut check = Check { host, rdma };
    match &*arguments[1] {
        "keys" => check.keys(),
        "expiry" => check.expiry(ChainClient::connect(&check.host)?),
        // Connects, creates the file that the argument names, and checks expiry once that file has
        // been removed.
        "expiry-after-wait" => {
            let raw = ChainClient::connect(&check.host)?;
            fs::write(argument(), "")?;
            while fs::exists(argument())? {
                thread::sleep(Duration::from_millis(100));
            }
            check.expiry(raw)
        }
        "crash" => check.crash(argument().parse().unwrap()),
        "eviction" => check.eviction(),
        "neighbours" => check.neighbours(),
        "race" => check.race(),
        "clients" => check.clients(argument().parse().unwrap()),
        "fill" => {
            let mut tcp = check.tcp()?;
            (0..N_ITEMS)
                .map(filled)
                .try_for_each(|(key, value)| tcp.set(&key, &value, 0))
        }
        "gets" => {
            let total: u64 = argument().parse().unwrap();
            check.gets(|count| count < total)
        }
        // Creates the file after 1,000 gets, and stops when the file has been removed.
        "gets-while" => check.gets(|count| match count {
            1000 => fs::write(argument(), "").is_ok(),
            _ => count == 0 || count % 1000 != 0 || fs::exists(argument()).unwrap(),
        }),
        "survivors" => check.survivors(),
        other => panic!("there is no check `{other}`"),
    }
}
