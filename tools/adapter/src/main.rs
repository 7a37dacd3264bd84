// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An emulated RDMA adapter for QEMU guests.
//!
//! This program parses the command line, opens its sockets and files, installs a seccomp filter and
//! starts its threads. Each vfio-user socket and each switch port has its own threads. One more
//! thread runs the engine, which owns every device and does all DMA.

#![deny(unsafe_code)]

mod broker;
mod cli;
mod output;
mod qemu;
mod seccomp;
mod signals;
mod socket;
mod time_slice;
mod trace;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use ferrule_engine::{Config, Engine};
use ferrule_fabric::{Capture, Clock, Faults, Station, Switch, stream, tap};
use ferrule_vfio_user::Server;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, info};

use broker::Broker;
use cli::{Options, Uplink};
use socket::Sockets;
use trace::TraceFile;

fn main() -> ExitCode {
    let options = Options::from_command_line();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        // Reporting that standard error has failed, as when its terminal is gone, would panic.
        .log_internal_errors(false)
        .with_target(false)
        .with_max_level(if options.verbose {
            Level::DEBUG
        } else {
            Level::INFO
        })
        .init();
    let result = match options.qemu_args {
        true => qemu::print_arguments(&options.ports),
        false => run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "ferrule-adapter: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Serves the ports until a signal ends the adapter.
fn run(options: &Options) -> io::Result<()> {
    let mut signals = signals::catch()?;
    raise_file_limit();
    time_slice::shorten();
    // `threads` owns the listeners. It is declared before `sockets`, so that they stay open until
    // their files have been removed.
    let mut threads = Threads::default();
    let mut pci_listeners = Vec::new();
    let mut sockets = Sockets::private();
    let (handle, inbox) = ferrule_engine::channel();
    let waker = handle.clone();
    let mut engine = Engine::new(engine_config(options), move || waker.wake());
    let switch = Arc::clone(engine.switch());

    for (index, port) in options.ports.iter().enumerate() {
        threads.listen(&switch, index, &port.net, &mut sockets)?;
        if let Some(path) = &port.pci {
            pci_listeners.push((index, sockets.listen(path)?));
        }
    }
    let (mut connect_ports, mut connect_paths) = (Vec::new(), Vec::new());
    for (index, uplink) in (options.ports.len()..).zip(&options.uplinks) {
        let (name, switch) = (format!("net{index}"), Arc::clone(&switch));
        match uplink.clone() {
            Uplink::Listen(path) => threads.listen(&switch, index, &path, &mut sockets)?,
            Uplink::Connect(path) => {
                connect_ports.push(index);
                connect_paths.push(path);
            }
            Uplink::Tap(device) => {
                let device = tap::open(&device)?;
                threads.add(name, move || tap::serve(&switch, index, &device));
            }
        }
    }
    let devices = pci_listeners.len();
    let close = || {
        threads.0.clear();
        pci_listeners.clear();
    };
    #[expect(unsafe_code, reason = "the broker is forked")]
    // SAFETY: No thread has been started yet; `threads` only collects their bodies.
    let broker = unsafe { Broker::start(sockets, &connect_paths, devices, close) }
        .map_err(|error| io::Error::other(format!("cannot start ferrule-broker: {error}")))?;
    let listeners = pci_listeners.into_iter().zip(broker.backups());
    for (device, ((port, listener), backup)) in listeners.enumerate() {
        let server = Server {
            engine: handle.clone(),
            device,
            mac: options.ports[port].mac,
            profile: options.profile(),
            outstanding: backup.outstanding.clone(),
        };
        threads.add(format!("pci{port}"), move || {
            server.listen(&listener, |stream| backup.set_connection(stream))
        });
    }
    for (uplink, (port, path)) in connect_ports.into_iter().zip(connect_paths).enumerate() {
        let (switch, connect) = (Arc::clone(&switch), broker.connector(uplink));
        threads.add(format!("net{port}"), move || {
            stream::connect(&switch, port, &path, connect)
        });
    }
    // The trace and the capture truncate their files, so create them only after the sockets are
    // open.
    let trace = options.trace.as_deref().map(TraceFile::create);
    let trace = trace.transpose()?.map(Arc::new);
    if let Some(path) = &options.pcap {
        switch.start_capture(Capture::create(path, output::open_locked)?);
    }
    if let Some(file) = trace.clone() {
        engine.trace_to(move |line| file.write(line));
    }
    threads.add("engine".into(), move || while engine.step(&inbox) {});
    seccomp::confine(broker.descriptor())?;
    threads.start()?;

    writeln!(io::stdout(), "ready")?;
    let exit = signals::wait(&mut signals, || {
        // A failure to print the report must not disturb the guests.
        let _ = writeln!(io::stdout(), "{}", handle.report());
    });
    let traced = trace.map_or(Ok(()), |file| file.finish());
    switch.finish_capture().and(traced).and(exit)
}

/// Raises the limit on open files to its maximum. A dozen guests could exhaust the usual limit.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Returns the engine's configuration. The switch has the guests' ports first, and then the
/// uplinks.
fn engine_config(options: &Options) -> Config {
    let guests = options.ports.iter().map(|port| match port.pci {
        Some(_) => Station::Device(port.mac),
        None => Station::Plain(port.mac),
    });
    let uplinks = options.uplinks.iter().map(|_| Station::Uplink);
    let seed = (options.seed).unwrap_or_else(|| RandomState::new().hash_one(()));
    if options.rates.any() {
        info!("the faults follow --seed {seed}");
    }
    Config {
        stations: guests.chain(uplinks).collect(),
        device: ferrule_device::Config {
            protocol: options.mode.into(),
            profile: options.profile(),
            policy: options.classes,
            variations: options.variations.iter().copied().collect(),
            sabotage: options.sabotage,
        },
        link: options.link(),
        faults: Faults::new(options.rates, seed),
        clock: Clock::monotonic(),
    }
}

/// Threads that have not started yet. They start after the seccomp filter has been installed, so
/// that no input from a guest is read before then.
#[derive(Default)]
struct Threads(Vec<(String, Box<dyn FnOnce() + Send>)>);

impl Threads {
    fn add(&mut self, name: String, body: impl FnOnce() + Send + 'static) {
        self.0.push((name, Box::new(body)));
    }

    /// Listens on `path`, and adds a thread that serves the switch port `port` there.
    fn listen(
        &mut self,
        switch: &Arc<Switch>,
        port: usize,
        path: &Path,
        sockets: &mut Sockets,
    ) -> io::Result<()> {
        let (switch, listener, path) = (Arc::clone(switch), sockets.listen(path)?, path.to_owned());
        self.add(format!("net{port}"), move || {
            stream::listen(&switch, port, &listener, &path)
        });
        Ok(())
    }

    fn start(self) -> io::Result<()> {
        (self.0.into_iter())
            .try_for_each(|(name, body)| thread::Builder::new().name(name).spawn(body).map(drop))
    }
}
