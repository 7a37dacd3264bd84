// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An emulated RDMA adapter for QEMU guests.
//!
//! This program parses the command line, opens its sockets and files, installs a seccomp filter and
//! starts its threads. Each vfio-user socket and each switch port has its own threads. One more
//! thread runs the engine, which owns every device and does all DMA, with the help of others while
//! independent groups of guests keep it busy.

#![deny(unsafe_code)]

mod broker;
mod cli;
mod control;
mod guests;
mod orders;
mod qemu;
mod running;
mod seccomp;
mod signals;
mod trace;

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use ferrule_engine::Engine;
use ferrule_fabric::{OpenUplink, Sockets, output};
use ferrule_subnet::Topology;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, info};

use broker::{Broker, SharedSockets};
use cli::Options;
use control::Control;
use guests::Guest;
use running::{Guests, spawn};
use trace::TraceFile;

/// The number of devices up to which orders may add more.
const MAX_DEVICES: usize = 256;

fn main() -> ExitCode {
    let (options, guests) = Options::from_command_line();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        // Reporting that standard error has failed, as when its terminal is gone, would panic.
        .log_internal_errors(false)
        .with_target(false)
        .with_max_level(options.fabric.log_level(Level::INFO))
        .init();
    let result = match options.qemu_args {
        true => qemu::print_arguments(&guests),
        false => run(&options, &guests),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "ferrule-adapter: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The sockets and devices that are open before the broker starts.
#[derive(Default)]
struct Opened {
    /// The guests' [data sockets](Guest::data_sockets).
    listeners: Vec<UnixListener>,
    uplinks: Vec<OpenUplink>,
    /// The sockets that the broker serves: the host's, and one for each guest.
    control: Option<UnixListener>,
    guest_controls: Vec<Option<UnixListener>>,
}

impl Opened {
    fn open(
        &mut self,
        options: &Options,
        guests: &[Guest],
        sockets: &mut Sockets,
    ) -> io::Result<()> {
        let mut listen = |path: &PathBuf| sockets.listen(path);
        self.control = options.control.as_ref().map(&mut listen).transpose()?;
        for guest in guests {
            for path in guest.data_sockets() {
                self.listeners.push(listen(path)?);
            }
            (self.guest_controls).push(guest.control.as_ref().map(&mut listen).transpose()?);
        }
        for uplink in &options.fabric.uplinks {
            self.uplinks.push(uplink.open(sockets)?);
        }
        Ok(())
    }
}

/// Serves the ports until a signal ends the adapter.
fn run(options: &Options, guests: &[Guest]) -> io::Result<()> {
    let topology = options.topology.as_deref().map(Topology::read);
    let topology = topology.transpose().map_err(io::Error::other)?;
    let mut signals = signals::catch()?;
    raise_file_limit();
    ferrule_engine::shorten_time_slice();
    // `opened` owns the listeners. It is declared before `sockets`, so that they stay open until
    // their files have been removed.
    let mut opened = Opened::default();
    let mut sockets = Sockets::private();
    opened.open(options, guests, &mut sockets)?;
    let (orders, brokers_end) = UnixStream::pair()?;
    let mut orders = Some(orders);
    let devices = guests.iter().flat_map(Guest::pci_sockets).count();
    let devices = devices.max(options.control.as_ref().map_or(0, |_| MAX_DEVICES));
    let connectors = Vec::from_iter(opened.uplinks.iter().filter_map(OpenUplink::connector));
    let prepare = |sockets: &SharedSockets| {
        let Opened {
            control: host,
            guest_controls,
            ..
        } = std::mem::take(&mut opened);
        orders = None;
        let control = Control::new(brokers_end, Arc::clone(sockets));
        let mut guests = guests.iter().zip(guest_controls);
        guests.try_for_each(|(guest, listener)| control.adopt(guest.clone(), listener))?;
        host.map_or(Ok(()), |listener| control.listen(listener))
    };
    #[expect(unsafe_code, reason = "the broker is forked")]
    // SAFETY: No thread has been started yet.
    let broker = unsafe { Broker::start(sockets, &connectors, devices, prepare) }
        .map_err(|error| io::Error::other(format!("cannot start ferrule-broker: {error}")))?;
    // The confined process must not be able to accept a client of a control socket.
    (opened.control, opened.guest_controls) = (None, Vec::new());

    let (handle, inbox) = ferrule_engine::channel();
    let waker = handle.clone();
    let config = options.fabric.config(options.device());
    if !config.faults.is_empty() {
        info!("the faults follow --seed {}", config.seed);
    }
    let mut engine = Engine::new(config, move || waker.wake());
    engine.set_threads(options.threads());
    if let Some(topology) = topology {
        engine.set_topology(topology);
    }
    let switch = Arc::clone(engine.switch());
    // The trace and the capture truncate their files, so create them only after the sockets are
    // open.
    let trace = options.trace.as_deref().map(TraceFile::create);
    let trace = trace.transpose()?.map(Arc::new);
    if let Some(path) = &options.fabric.pcap {
        switch.start_capture(path, output::open_locked(path))?;
    }
    if let Some(file) = trace.clone() {
        engine.trace_to(move |line| file.write(line));
    }

    // No thread starts, and so no input from a guest is read, before the filter is installed.
    seccomp::confine(broker.descriptor())?;
    spawn("engine".into(), move || while engine.step(&inbox) {})?;
    let backups = broker.backups().collect();
    let mut running = Guests::new(
        handle.clone(),
        Arc::clone(&switch),
        options.profile(),
        backups,
    );
    (running.add(guests, std::mem::take(&mut opened.listeners))).map_err(io::Error::other)?;
    start_uplinks(std::mem::take(&mut opened.uplinks), &running, &broker)?;
    spawn("orders".into(), move || {
        // The channel ends if there is no control socket, or if the broker has been killed. The
        // guests are still served.
        let _ = orders.map(|stream| orders::serve(&stream, &mut running));
    })?;

    writeln!(io::stdout(), "ready")?;
    let exit = signals::wait(&mut signals, || {
        let report = handle.with(|engine, _| engine.report());
        // A failure to print the report must not disturb the guests.
        let _ = writeln!(io::stdout(), "{}", report.unwrap_or_default());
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

/// Gives each uplink a switch port, and a thread that serves it.
fn start_uplinks(uplinks: Vec<OpenUplink>, guests: &Guests, broker: &Broker) -> io::Result<()> {
    let mut connectors = 0;
    for uplink in uplinks {
        let port = guests.with_engine(|engine, _| Ok(engine.add_uplink()));
        let (port, switch) = (port.map_err(io::Error::other)?, Arc::clone(&guests.switch));
        let connect = broker.connector(connectors);
        connectors += usize::from(uplink.connector().is_some());
        spawn(format!("net{port}"), move || {
            uplink.serve(&switch, port, connect)
        })?;
    }
    Ok(())
}
