// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The benchmark's client, which prints a name and a figure on each line.

use std::io::{Read, Result, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use ferrule_chain_host as host;
use ferrule_kv::{Client, Key, item};
use zerocopy::IntoBytes;

use super::*;

const KEYS: usize = 1000;
/// The minimum duration of each measurement.
const MIN_DURATION: Duration = Duration::from_secs(2);
/// The minimum number of gets in each measurement.
const MIN_GETS: usize = 1000;

/// A function that gets a key's value by one of the methods.
type Get<'a> = Box<dyn FnMut(&[u8]) -> Result<Option<Vec<u8>>> + 'a>;

struct Control(TcpStream);

impl Control {
    /// Directs the writers to load `port`, and returns the server's CPU time and the total of both
    /// guests' work requests.
    fn sample(&mut self, port: u16) -> Result<[u64; 2]> {
        let mut server = [0_u64; 2];
        self.0.write_all(port.as_bytes())?;
        self.0.read_exact(server.as_mut_bytes())?;
        Ok([server[0], server[1] + counters()?[1]])
    }
}

fn value(key: &[u8]) -> Vec<u8> {
    key.iter().copied().cycle().take(VALUE_SIZE).collect()
}

fn measure(
    name: &str,
    get: &mut Get<'_>,
    keys: &[String],
    control: &mut Control,
    load: u16,
) -> Result<()> {
    let mut times = Vec::with_capacity(1 << 20);
    let (before, start) = (control.sample(load)?, Instant::now());
    for key in keys.iter().map(String::as_bytes).cycle() {
        let asked = Instant::now();
        let found = get(key)?;
        times.push(asked.elapsed());
        assert_eq!(found, Some(value(key)));
        if times.len() >= MIN_GETS && asked - start >= MIN_DURATION {
            break;
        }
    }
    let after = control.sample(load)?;
    times.sort();
    let condition = if load == 0 { "idle" } else { "loaded" };
    for (figure, percent) in [("median", 50), ("p99", 99)] {
        let time = times[times.len() * percent / 100];
        println!("{name}-{condition}-{figure} {}", time.as_secs_f64() * 1e6);
    }
    if load == 0 {
        let each = |total: u64| total as f64 / times.len() as f64;
        println!("{name}-requests {}", each(after[1] - before[1]));
        println!("{name}-cpu {}", each(after[0] - before[0]) / 1e3);
    }
    Ok(())
}

pub(crate) fn run(host: &str) -> Result<()> {
    let address = (host, 0)
        .to_socket_addrs()?
        .next()
        .ok_or(io::ErrorKind::NotFound)?;
    let at = |port| SocketAddr::new(address.ip(), port);
    let mut control = Control(TcpStream::connect(at(CONTROL_PORT))?);
    let keys = Vec::from_iter((0..KEYS).map(|number| format!("key-{number:012}")));
    for port in [TEXT_PORT, MEMCACHED_PORT] {
        let mut client = text_client::Client::connect(at(port))?;
        (keys.iter()).try_for_each(|key| client.set(key.as_bytes(), &value(key.as_bytes()), 0))?;
    }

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
    let one_sided: Get<'_> =
        Box::new(|key| Ok(reader.get(&Key::new(key)?)?.map(|item| item.value)));
    let memcached: Get<'_> = Box::new(|key| memcached.get(key));
    let mut methods = [
        ("chain", chain, TEXT_PORT),
        ("two-sided", two_sided, TEXT_PORT),
        ("one-sided", one_sided, TEXT_PORT),
        ("memcached", memcached, MEMCACHED_PORT),
    ];
    for loaded in [false, true] {
        for (name, get, port) in &mut methods {
            measure(
                name,
                get,
                &keys,
                &mut control,
                if loaded { *port } else { 0 },
            )?;
        }
    }
    Ok(())
}
