// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The cache's two processes: the owner and the server.
//!
//! The owner holds the memory, the TCP port and the RDMA objects, and parses nothing that a client
//! sends. It starts the server, and restarts it whenever it dies. The server gets the memory as its
//! standard input, and the listening socket as its standard output.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use clap::{Parser, value_parser};
use ferrule_chain_host::Server;
use ferrule_kv::text::Cache;
use ferrule_kv::{Clock, Layout, Store};
use ferrule_verbs::{Memory, require_memory};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::process::{Resource, Signal, getrlimit, set_parent_process_death_signal, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The minimum time between two starts of the server.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum number of TCP connections, unless `-c` or the limit on open files changes it.
const DEFAULT_CONNECTIONS: u64 = 1024;
/// The number of file descriptors that the server needs besides those of its connections.
const SERVER_DESCRIPTORS: u64 = 8;

/// A cache that speaks Memcached's text protocol over TCP. The RDMA adapter answers gets by itself.
#[derive(Parser)]
#[command(name = "ferrule-kv", version)]
struct Options {
    /// The TCP port
    #[arg(short, long, default_value_t = 11211)]
    port: u16,
    /// The one address or host name to listen at. There is no authentication, and RDMA needs the
    /// address of an RDMA device
    #[arg(short, long, value_name = "HOST", default_value = "127.0.0.1")]
    listen: String,
    /// The memory for the table and the items, in MiB
    #[arg(short, long, value_name = "MIB", default_value_t = 64)]
    memory_limit: u32,
    /// The most TCP connections at once [default: 1024, or as many as `ulimit -Hn` allows]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    conn_limit: Option<u64>,
    /// The port for gets over RDMA, or 0 for none [default: the TCP port plus 1, if there is a
    /// device]
    #[arg(short, long, value_name = "PORT")]
    rdma_port: Option<u16>,
    /// The most RDMA clients at once
    #[arg(long, value_name = "COUNT", default_value_t = 256, value_parser = value_parser!(u16).range(1..=4096))]
    rdma_clients: u16,
    /// Run as the server process, given the owner's PID, the hash seed and the limit on connections
    #[arg(long, hide = true, num_args = 3)]
    owner: Option<Vec<u64>>,
}

fn run_server(options: &Options, owner: u64, seed: u64, connections: u64) -> Result<Infallible> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if u64::from(parent_id()) != owner {
        return Err("the owner has gone".into());
    }
    let memory = Memory::from_file(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let listener = TcpListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    let store = Store::open(memory, Layout::new(options.memory_limit, seed)?);
    Cache::new(store).serve(&listener, connections)
}

fn bind(options: &Options) -> io::Result<TcpListener> {
    let host = options.listen.trim_matches(['[', ']']);
    let mut addresses = Vec::from_iter((host, options.port).to_socket_addrs()?);
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let listener = TcpListener::bind(&*addresses)?;
    // The standard library's backlog of 128 would drop a burst of connections. Linux caps the
    // backlog at `somaxconn`.
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

/// Raises the limit on open files, which the server inherits, and returns the maximum number of TCP
/// connections.
fn connection_limit(asked: Option<u64>) -> Result<u64> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let files = limit.maximum.unwrap_or(u64::MAX);
    let inherited = fs::read_dir("/proc/self/fd")?.count() as u64;
    let room = files.saturating_sub(inherited + SERVER_DESCRIPTORS);
    let wanted = asked.unwrap_or(DEFAULT_CONNECTIONS);
    let shortage = format!("`ulimit -Hn` is {files}, which leaves room for {room} TCP connections");
    if wanted > room && (asked.is_some() || room == 0) {
        return Err(format!("{shortage}, not {wanted}").into());
    } else if wanted > room {
        eprintln!("ferrule-kv: {shortage}");
    }
    Ok(wanted.min(room))
}

/// Allocates all of the cache's memory now, so that a shortage is an error and not a later OOM kill.
fn allocate(layout: &Layout) -> io::Result<File> {
    require_memory(layout.size)?;
    let file = File::from(memfd_create("ferrule-kv", MemfdFlags::CLOEXEC)?);
    rustix::io::retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), 0, layout.size))?;
    Ok(file)
}

/// Offers gets over RDMA at `address`, and starts a thread that accepts their clients.
fn start_rdma(options: &Options, layout: &Layout, file: &File, address: SocketAddr) -> Result<()> {
    let memory = Memory::from_file(file.try_clone()?)?;
    let service = layout.service(memory.clone(), options.rdma_clients.into());
    let mut server =
        Server::bind(address, service).map_err(|error| match address.ip().is_loopback() {
            true => format!("{error}; give -l the address of an RDMA device"),
            false => error.to_string(),
        })?;
    Clock::open(memory, layout).start_publishing()?;
    eprintln!("ferrule-kv: RDMA at {}", server.local_address()?);
    thread::spawn(move || {
        let error = server.run(|why| eprintln!("ferrule-kv: refused an RDMA client: {why}"));
        eprintln!("ferrule-kv: no more gets over RDMA: {error}");
    });
    Ok(())
}

fn run_owner(options: &Options) -> Result<Infallible> {
    let seed = RandomState::new().hash_one(());
    let layout = Layout::new(options.memory_limit, seed)?;
    let connections = connection_limit(options.conn_limit)?;
    let (limit, listen, port) = (options.memory_limit, &options.listen, options.port);
    let file =
        allocate(&layout).map_err(|error| format!("-m {limit} does not fit in memory: {error}"))?;
    let listener = bind(options)
        .map_err(|error| format!("cannot listen at {listen}, port {port}: {error}"))?;
    let tcp = listener.local_addr()?;
    let rdma = |port| start_rdma(options, &layout, &file, (tcp.ip(), port).into());
    match options.rdma_port {
        Some(0) => {}
        Some(port) => rdma(port).map_err(|error| format!("cannot serve RDMA: {error}"))?,
        None => (tcp.port().checked_add(1))
            .map_or_else(
                || Err("no port follows TCP's; give --rdma-port".into()),
                rdma,
            )
            .unwrap_or_else(|error| eprintln!("ferrule-kv: no gets over RDMA: {error}")),
    }
    eprintln!("ferrule-kv: TCP at {tcp}");

    loop {
        let started = Instant::now();
        // /proc/self/exe is this very program even if its file has been replaced, so the server
        // computes the same layout.
        let status = Command::new("/proc/self/exe")
            .arg0("ferrule-kv-server")
            .args(env::args_os().skip(1))
            .arg("--owner")
            .args([process::id().into(), seed, connections].map(|number| number.to_string()))
            .stdin(file.try_clone()?)
            .stdout(OwnedFd::from(listener.try_clone()?))
            .status();
        let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        eprintln!("ferrule-kv: the server has ended ({how}); starting another");
        thread::sleep(RESTART_INTERVAL.saturating_sub(started.elapsed()));
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let Err(error) = match options.owner.as_deref() {
        Some(&[owner, seed, connections]) => run_server(&options, owner, seed, connections),
        _ => run_owner(&options),
    };
    eprintln!("ferrule-kv: {error}");
    ExitCode::FAILURE
}
