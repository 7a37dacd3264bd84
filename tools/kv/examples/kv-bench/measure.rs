// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The benchmark's client, which prints a name and a figure on each line.

use std::collections::HashMap;
use std::io::{Read, Result, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use ferrule_chain_host as host;
use ferrule_kv::text::Cache;
use ferrule_kv::{Client, Key, Layout, Store, item};
use ferrule_verbs::Memory;
use zerocopy::IntoBytes;

use super::*;

const KEYS: usize = 1000;
/// The minimum duration of each measurement.
const MIN_DURATION: Duration = Duration::from_secs(2);
/// The minimum number of gets in each measurement.
const MIN_GETS: u32 = 1000;
/// The number of slices of each measurement. The methods take turns, so that a change in the host's
/// speed leaves their ratios as they are.
const SLICES: u32 = 10;

/// A function that gets a key's value by one of the methods.
type Get<'a> = Box<dyn FnMut(&[u8]) -> Result<Option<Vec<u8>>> + 'a>;

struct Control(TcpStream);

impl Control {
    /// Directs the writers to load `port`, and returns the server's CPU time, and the work
    /// requests of the server and of the client.
    fn sample(&mut self, port: u16) -> Result<[u64; 3]> {
        let mut server = [0_u64; 2];
        self.0.write_all(port.as_bytes())?;
        self.0.read_exact(server.as_mut_bytes())?;
        Ok([server[0], server[1], counters()?[1]])
    }
}

fn value(key: &[u8]) -> Vec<u8> {
    key.iter().copied().cycle().take(VALUE_SIZE).collect()
}

/// What the slices of one measurement have found.
#[derive(Default)]
struct Samples {
    times: Vec<Duration>,
    /// The growth of each figure of [`Control::sample`].
    totals: [u64; 3],
}

impl Samples {
    /// Measures one slice, while the writers load the port `load`.
    fn extend(
        &mut self,
        get: &mut Get<'_>,
        keys: &[String],
        control: &mut Control,
        load: u16,
    ) -> Result<()> {
        self.times.reserve(1 << 17);
        let (before, start) = (control.sample(load)?, Instant::now());
        for (count, key) in (1..).zip(keys.iter().map(String::as_bytes).cycle()) {
            let asked = Instant::now();
            let found = get(key)?;
            self.times.push(asked.elapsed());
            assert_eq!(found, Some(value(key)));
            if count >= MIN_GETS / SLICES && asked - start >= MIN_DURATION / SLICES {
                break;
            }
        }
        let after = control.sample(load)?;
        self.totals =
            std::array::from_fn(|index| self.totals[index] + after[index] - before[index]);
        Ok(())
    }

    /// Prints the figures, and returns the median.
    fn report(mut self, name: &str, loaded: bool) -> Duration {
        self.times.sort();
        let percentile = |percent| self.times[self.times.len() * percent / 100];
        let condition = if loaded { "loaded" } else { "idle" };
        for (figure, percent) in [("median", 50), ("p99", 99)] {
            let time: Duration = percentile(percent);
            println!("{name}-{condition}-{figure} {}", time.as_secs_f64() * 1e6);
        }
        if !loaded {
            let [cpu, served, sent] = self
                .totals
                .map(|total| total as f64 / self.times.len() as f64);
            println!("{name}-requests {}", served + sent);
            // The client waits for the answer to each of its work requests before it posts the next.
            println!("{name}-round-trips {sent}");
            println!("{name}-cpu {}", cpu / 1e3);
        }
        percentile(50)
    }
}

/// Returns whether `FIGURES` is unset, or names a figure of this method under this load.
fn is_wanted(name: &str, loaded: bool) -> bool {
    let is_own = |figure: &str| figure.starts_with(name) && figure.contains("loaded") == loaded;
    env::var("FIGURES").map_or(true, |figures| figures.split(' ').any(is_own))
}

/// Returns the memory and the layout of a cache in this process that has every key.
fn local_cache(keys: &[String]) -> Result<(Memory, Layout)> {
    let layout = Layout::new(64, 1)?;
    let memory = Memory::new(layout.size.try_into().map_err(io::Error::other)?)?;
    let cache = Cache::new(Store::open(memory.clone(), layout.clone()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || cache.serve(&listener, 1));
    fill(address, keys).map(|()| (memory, layout))
}

fn fill(address: SocketAddr, keys: &[String]) -> Result<()> {
    let mut client = text_client::Client::connect(address)?;
    (keys.iter()).try_for_each(|key| client.set(key.as_bytes(), &value(key.as_bytes()), 0))
}

pub(crate) fn run(host: &str) -> Result<()> {
    let address = (host, 0)
        .to_socket_addrs()?
        .next()
        .ok_or(io::ErrorKind::NotFound)?;
    let at = |port| SocketAddr::new(address.ip(), port);
    let mut control = Control(TcpStream::connect(at(CONTROL_PORT))?);
    let keys = Vec::from_iter((0..KEYS).map(|number| format!("key-{number:012}")));
    fill(at(TEXT_PORT), &keys)?;
    fill(at(MEMCACHED_PORT), &keys)?;
    let (memory, layout) = local_cache(&keys)?;
    let mut inline = baselines::InlineServer::connect((control.0.local_addr()?.ip(), 0).into())?;
    let mut chain = Client::connect(at(CHAIN_PORT))?;
    let (mut messages, mut reply) = (host::Client::connect(at(TWO_SIDED_PORT), 256, 256)?, vec![]);
    let reader = baselines::Reader::connect(at(ONE_SIDED_PORT))?;
    let mut memcached = text_client::Client::connect(at(MEMCACHED_PORT))?;
    let info = *chain.info();
    let chain: Get<'_> = Box::new(|key| Ok(chain.get(key)?.map(|item| item.value)));
    let two_sided: Get<'_> = Box::new(|key| {
        messages.call(key, &mut reply)?;
        Ok(info
            .decode_item(&Key::new(key)?, &reply, item::unix_millis())
            .map(|item| item.value))
    });
    let inline: Get<'_> = Box::new(|key| {
        let body = inline.get(key, &memory, &layout)?;
        Ok((layout
            .info
            .decode_item(&Key::new(key)?, &body, item::unix_millis()))
        .map(|item| item.value))
    });
    let one_sided: Get<'_> =
        Box::new(|key| Ok(reader.get(&Key::new(key)?)?.map(|item| item.value)));
    let memcached: Get<'_> = Box::new(|key| memcached.get(key));
    // The value is made up, so that the same loop can time the round trip.
    let read: Get<'_> = Box::new(|key| reader.round_trip().map(|()| Some(value(key))));
    let mut methods = [
        ("read", read, 0),
        ("chain", chain, TEXT_PORT),
        ("two-sided", two_sided, TEXT_PORT),
        ("inline", inline, 0),
        ("one-sided", one_sided, TEXT_PORT),
        ("memcached", memcached, MEMCACHED_PORT),
    ];
    let mut medians = HashMap::new();
    for loaded in [false, true] {
        let mut wanted = Vec::from_iter(
            (methods.iter_mut())
                .filter(|(name, _, port)| (!loaded || *port != 0) && is_wanted(name, loaded))
                .map(|method| (method, Samples::default())),
        );
        for _ in 0..SLICES {
            for ((_, get, port), samples) in &mut wanted {
                samples.extend(get, &keys, &mut control, if loaded { *port } else { 0 })?;
            }
        }
        for ((name, ..), samples) in wanted {
            let median = samples.report(name, loaded);
            medians.entry(*name).or_insert(median.as_secs_f64());
        }
    }
    if let (Some(read), Some(chain)) = (medians.get("read"), medians.get("chain")) {
        // The server's adapter runs 8 work requests up to and including its reply.
        println!("read-in-requests {}", read / ((chain - read) / 8.0));
    }
    Ok(())
}
