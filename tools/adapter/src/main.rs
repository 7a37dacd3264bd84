// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An emulated RDMA adapter for QEMU guests.
//!
//! Each port has a thread for its vfio-user socket ([`pci`]), which only decodes and enqueues. One
//! thread runs the [`engine`], which owns every [`function`] and does all DMA. The Ethernet
//! [`switch`] has threads of its own, and queues RoCEv2 frames for the engine's [`link`], or TCP
//! frames for its [`iwarp`] links.

#![deny(unsafe_code)]

mod broker;
mod classes;
mod cli;
mod clock;
mod dma;
mod engine;
mod frame;
mod function;
mod iwarp;
mod link;
mod mac;
mod output;
mod patience;
mod payload;
mod pci;
mod qemu;
mod ram;
mod seccomp;
mod secondary;
mod signals;
mod slice;
mod socket;
mod switch;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, info};

use broker::Broker;
use cli::{Options, Uplink};
use engine::{Engine, Handle, Message, Settings};
use function::TraceFile;
use socket::Sockets;
use switch::{Capture, Faults, Station, Switch, stream, tap};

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

/// Serves the ports until a signal comes.
fn run(options: &Options) -> io::Result<()> {
    let mut signals = signals::catch()?;
    allow_descriptors();
    slice::shorten();
    // The threads hold the listeners, which must stay open until their files have been removed.
    let mut threads = Threads::default();
    let mut pci_listeners = Vec::new();
    let mut sockets = Sockets::private();
    let (calls, inbox) = engine::channel();
    let switch = Arc::new(new_switch(options, calls.clone()));
    let mut functions = Vec::new();
    let announcement = options.profile().announcement();

    for (index, port) in options.ports.iter().enumerate() {
        threads.listen(&switch, index, &port.net, &mut sockets)?;
        if let Some(path) = &port.pci {
            pci_listeners.push((index, sockets.listen(path)?));
            functions.push(port.mac);
        }
    }
    let (mut dialed_ports, mut dialed_paths) = (Vec::new(), Vec::new());
    for (index, uplink) in (options.ports.len()..).zip(&options.uplinks) {
        let (name, switch) = (format!("net{index}"), Arc::clone(&switch));
        match uplink.clone() {
            Uplink::Listen(path) => threads.listen(&switch, index, &path, &mut sockets)?,
            Uplink::Connect(path) => {
                dialed_ports.push(index);
                dialed_paths.push(path);
            }
            Uplink::Tap(device) => {
                let device = tap::open(&device)?;
                threads.add(name, move || tap::serve(&switch, index, &device));
            }
        }
    }
    let close = || {
        threads.0.clear();
        pci_listeners.clear();
    };
    #[expect(unsafe_code, reason = "the broker is forked")]
    // SAFETY: No thread has been started yet; `threads` only collects their bodies.
    let broker = unsafe { Broker::start(sockets, &dialed_paths, functions.len(), close) }
        .map_err(|error| io::Error::other(format!("cannot start ferrule-broker: {error}")))?;
    let listeners = pci_listeners.into_iter().zip(broker.keepers());
    for (function, ((port, listener), keeper)) in listeners.enumerate() {
        let (mac, engine) = (functions[function], Handle::new(function, calls.clone()));
        threads.add(format!("pci{port}"), move || {
            pci::serve(mac, announcement, listener, &engine, &keeper)
        });
    }
    for (uplink, (port, path)) in dialed_ports.into_iter().zip(dialed_paths).enumerate() {
        let (switch, connect) = (Arc::clone(&switch), broker.dialer(uplink));
        threads.add(format!("net{port}"), move || {
            stream::dial(&switch, port, &path, connect)
        });
    }
    let settings = Settings {
        protocol: options.mode.into(),
        announcement,
        link: options.link(),
        policy: options.classes,
    };
    // These empty their files, so they come after everything that can refuse the start.
    let trace = options.trace.as_deref().map(TraceFile::create);
    let trace = trace.transpose()?.map(Arc::new);
    if let Some(path) = &options.pcap {
        switch.start_capture(Capture::create(path)?);
    }
    let (variations, to_trace) = (options.variations.iter().copied().collect(), trace.clone());
    let (for_engine, sabotage) = (Arc::clone(&switch), options.sabotage);
    threads.add("engine".into(), move || {
        let mut engine = Engine::new(&functions, settings, for_engine);
        if sabotage {
            engine.allow_sabotage();
        }
        engine.play(variations);
        to_trace.inspect(|file| engine.trace_to(file));
        engine.run(&inbox)
    });
    seccomp::confine(broker.descriptor())?;
    threads.start()?;

    writeln!(io::stdout(), "ready")?;
    let ending = signals::wait(&mut signals, || {
        // The guests go on even if nobody reads it.
        let _ = writeln!(io::stdout(), "{}", engine::report(&calls));
    });
    let traced = trace.map_or(Ok(()), |file| file.finish());
    switch.finish().and(traced).and(ending)
}

/// Raises the limit on descriptors, because the usual one would let a dozen guests take them all.
fn allow_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Makes a switch with the guests' ports first, and then the uplinks.
fn new_switch(options: &Options, engine: SyncSender<Message>) -> Switch {
    let guests = options.ports.iter().map(|port| match port.pci {
        Some(_) => Station::Function(port.mac),
        None => Station::Plain(port.mac),
    });
    let uplinks = options.uplinks.iter().map(|_| Station::Uplink);
    let stations: Vec<_> = guests.chain(uplinks).collect();
    let seed = (options.seed).unwrap_or_else(|| RandomState::new().hash_one(()));
    if options.rates.any() {
        info!("the faults follow --seed {seed}");
    }
    let faults = Faults::new(options.rates, seed);
    // If its channel is full, the engine is awake.
    let wake = move || drop(engine.try_send(Message::News));
    let protocol = options.mode.into();
    Switch::new(&stations, protocol, faults, wake)
}

/// Threads that have yet to start, so that nothing is read from a guest before seccomp is on.
#[derive(Default)]
struct Threads(Vec<(String, Box<dyn FnOnce() + Send>)>);

impl Threads {
    fn add(&mut self, name: String, body: impl FnOnce() + Send + 'static) {
        self.0.push((name, Box::new(body)));
    }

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
