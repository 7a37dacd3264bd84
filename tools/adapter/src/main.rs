// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An emulated RDMA adapter for QEMU guests.
//!
//! Each port has a thread for its vfio-user socket ([`pci`]), which only decodes and enqueues. One
//! thread runs the [`engine`], which owns every [`function`] and does all DMA. The Ethernet
//! [`switch`] has threads of its own, and queues RoCEv2 frames for the engine's [`link`], or TCP
//! frames for its [`iwarp`] links.

#![forbid(unsafe_code)]

mod classes;
mod cli;
mod dma;
mod engine;
mod frame;
mod function;
mod iwarp;
mod link;
mod mac;
mod payload;
mod pci;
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

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{Level, info};

use cli::{Options, Uplink};
use engine::{Engine, Handle, Message, Settings};
use socket::Sockets;
use switch::{Capture, Faults, Station, Switch, stream, tap};

fn main() -> ExitCode {
    let options = Options::from_command_line();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(if options.verbose {
            Level::DEBUG
        } else {
            Level::INFO
        })
        .init();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ferrule-adapter: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Serves the ports until a signal comes.
fn run(options: &Options) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut sockets = Sockets::default();
    let (calls, inbox) = engine::channel();
    let switch = Arc::new(new_switch(options, calls.clone())?);
    let mut functions = Vec::new();
    let announcement = options.profile.announcement();

    for (index, port) in options.ports.iter().enumerate() {
        listen(&switch, index, &port.net, &mut sockets)?;
        if let Some(path) = &port.pci {
            let (mac, listener) = (port.mac, sockets.listen(path)?);
            let engine = Handle::new(functions.len(), calls.clone());
            functions.push(mac);
            spawn(format!("pci{index}"), move || {
                pci::serve(mac, announcement, listener, &engine)
            })?;
        }
    }
    for (index, uplink) in (options.ports.len()..).zip(&options.uplinks) {
        let (name, switch) = (format!("net{index}"), Arc::clone(&switch));
        match uplink.clone() {
            Uplink::Listen(path) => listen(&switch, index, &path, &mut sockets)?,
            Uplink::Connect(path) => spawn(name, move || stream::dial(&switch, index, &path))?,
            Uplink::Tap(device) => {
                let device = tap::open(&device)?;
                spawn(name, move || tap::serve(&switch, index, &device))?;
            }
        }
    }
    let settings = Settings {
        protocol: options.mode.into(),
        announcement,
        link: options.link(),
        policy: options.classes,
    };
    let (for_engine, sabotage) = (Arc::clone(&switch), options.sabotage);
    spawn("engine".into(), move || {
        let mut engine = Engine::new(&functions, settings, for_engine);
        if sabotage {
            engine.allow_sabotage();
        }
        engine.run(&inbox)
    })?;

    writeln!(io::stdout(), "ready")?;
    signals.forever().next();
    switch.finish()
}

/// Makes a switch with the guests' ports first, and then the uplinks.
fn new_switch(options: &Options, engine: SyncSender<Message>) -> io::Result<Switch> {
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
    let capture = options.pcap.as_deref().map(Capture::create).transpose()?;
    // If its channel is full, the engine is awake.
    let wake = move || drop(engine.try_send(Message::News));
    let protocol = options.mode.into();
    Ok(Switch::new(&stations, protocol, faults, capture, wake))
}

fn listen(switch: &Arc<Switch>, port: usize, path: &Path, sockets: &mut Sockets) -> io::Result<()> {
    let (switch, listener, path) = (Arc::clone(switch), sockets.listen(path)?, path.to_owned());
    spawn(format!("net{port}"), move || {
        stream::listen(&switch, port, &listener, &path)
    })
}

fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).spawn(body).map(drop)
}
