// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An emulated RDMA adapter for QEMU guests.
//!
//! Each port has a thread for its vfio-user socket ([`pci`]), which only decodes and enqueues. One
//! thread runs the [`engine`], which owns every [`function`] and does all DMA. The Ethernet
//! [`switch`] has threads of its own and shares nothing with the rest.

#![forbid(unsafe_code)]

mod cli;
mod dma;
mod engine;
mod frame;
mod function;
mod link;
mod mac;
mod payload;
mod pci;
mod socket;
mod switch;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::Level;

use cli::Options;
use engine::{Engine, Handle};
use socket::Sockets;
use switch::Switch;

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
    let switch = Arc::new(Switch::new(options.ports.iter().map(|port| port.mac)));
    let mut functions = Vec::new();
    let announcement = options.profile.announcement();

    for (index, port) in options.ports.iter().enumerate() {
        let (switch, listener) = (Arc::clone(&switch), sockets.listen(&port.net)?);
        spawn(format!("net{index}"), move || {
            switch.serve(index, &listener)
        })?;
        if let Some(path) = &port.pci {
            let (mac, listener) = (port.mac, sockets.listen(path)?);
            let engine = Handle::new(functions.len(), calls.clone());
            functions.push(mac);
            spawn(format!("pci{index}"), move || {
                pci::serve(mac, announcement, listener, &engine)
            })?;
        }
    }
    spawn("engine".into(), move || {
        Engine::new(&functions, announcement).run(&inbox)
    })?;

    writeln!(io::stdout(), "ready")?;
    signals.forever().next();
    Ok(())
}

fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).spawn(body).map(drop)
}
