// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `ferrule-ctl`, most of which `ferrule-lab` has too.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use clap::{Parser, Subcommand};

use crate::action::Action;
use crate::order::{Client, Order, Orders};
use crate::port::PortSpec;
use crate::scenario::Scenario;

/// The time over which `status` measures the rates.
const RATE_INTERVAL: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The number of each port's QPs that `status --watch` shows on a terminal.
const WATCHED_QPS: usize = 4;
/// The virtio-serial port that `ferrule-adapter --qemu-args` gives to a guest with `control=`.
const GUEST_PORT: &str = "/dev/virtio-ports/ferrule.control";

/// A command for a fabric that is running.
#[derive(Subcommand)]
pub enum Command {
    /// Show the ports, the QPs with their peers and states, the rates, and recent errors
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Show the status again every second
        #[arg(long)]
        watch: bool,
    },
    /// Applies an action.
    #[command(flatten)]
    Action(Action),
    /// Check a scenario file, and then play it
    Scenario {
        /// Lines such as "2s link guest2 down"
        file: PathBuf,
    },
    /// Start to write every frame to a pcap file
    StartCapture {
        /// The file to create
        file: PathBuf,
    },
    /// Complete the capture
    StopCapture,
}

impl Command {
    /// Gives the command's orders to `fabric`, and prints what it asks for.
    pub fn run(self, fabric: &mut impl Orders) -> Result<(), String> {
        let order = match self {
            Self::Status { json, watch } => return show_status(fabric, json, watch),
            Self::Scenario { file } => {
                let scenario = Scenario::read(&file)?;
                return scenario.check(fabric).and_then(|()| scenario.play(fabric));
            }
            Self::Action(action) => Order::Apply(action),
            Self::StartCapture { file } => {
                Order::StartCapture(path::absolute(file).map_err(|error| error.to_string())?)
            }
            Self::StopCapture => Order::StopCapture,
        };
        fabric.execute(order).map(drop)
    }
}

fn show_status(fabric: &mut impl Orders, json: bool, watch: bool) -> Result<(), String> {
    let mut earlier = fabric.status()?;
    thread::sleep(RATE_INTERVAL);
    loop {
        let mut status = fabric.status()?;
        status.measure_rates(&earlier);
        let text = match (json, watch) {
            (true, _) => serde_json::to_string(&status).map_err(|error| error.to_string())? + "\n",
            (false, true) if io::stdout().is_terminal() => screen(&status.text(WATCHED_QPS)),
            (false, true) => status.text(usize::MAX) + "\n",
            (false, false) => status.text(usize::MAX),
        };
        match (io::stdout().write_all(text.as_bytes())).and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.to_string()),
            Ok(()) if watch => thread::sleep(WATCH_INTERVAL),
            _ => return Ok(()),
        }
        earlier = status;
    }
}

/// Returns what replaces the contents of the terminal with as many lines of `text` as fit.
fn screen(text: &str) -> String {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
    let size = size.filter(|size| size.ws_row != 0 && size.ws_col != 0);
    let [mut rows, columns] = size.map_or([24, 80], |it| [it.ws_row, it.ws_col].map(usize::from));
    let fits = |line: &&str| {
        rows = rows.saturating_sub(line.len().div_ceil(columns));
        rows > 0
    };
    let lines = text.lines().take_while(fits).flat_map(|line| [line, "\n"]);
    [HOME_AND_CLEAR].into_iter().chain(lines).collect()
}

/// Gives orders to a running ferrule-adapter.
#[derive(Parser)]
#[command(name = "ferrule-ctl", version)]
struct Ctl {
    /// The adapter's --control socket [default: $FERRULE_CONTROL, or the guest's control port]
    #[arg(long, value_name = "SOCKET", global = true)]
    control: Option<PathBuf>,
    #[command(subcommand)]
    command: CtlCommand,
}

#[derive(Subcommand)]
enum CtlCommand {
    #[command(flatten)]
    Common(Command),
    /// Add the ports of new guests, each described as for the adapter's --port
    AddPorts {
        #[arg(required = true, value_name = "mac=MAC,net=SOCKET[,pci=SOCKET]")]
        ports: Vec<PortSpec>,
    },
    /// Remove a guest's ports
    RemovePorts { guest: String },
}

/// Opens a control socket, or the virtio-serial port that leads to one.
fn open(path: &Path) -> io::Result<File> {
    match path.metadata()?.file_type().is_char_device() {
        true => File::options().read(true).write(true).open(path),
        false => Ok(OwnedFd::from(UnixStream::connect(path)?).into()),
    }
}

impl Ctl {
    fn run(self) -> Result<(), String> {
        let path = (self.control)
            .or_else(|| env::var_os("FERRULE_CONTROL").map(PathBuf::from))
            .or_else(|| Some(PathBuf::from(GUEST_PORT)).filter(|port| port.exists()))
            .ok_or("name the adapter's control socket with --control or FERRULE_CONTROL")?;
        let stream = open(&path)
            .map_err(|error| format!("cannot reach an adapter at {}: {error}", path.display()))?;
        let order = match self.command {
            CtlCommand::Common(command) => return command.run(&mut Client::new(stream)),
            CtlCommand::AddPorts { mut ports } => {
                let absolute = ports.iter_mut().try_for_each(PortSpec::make_absolute);
                absolute.map_err(|error| error.to_string())?;
                Order::AddPorts(ports)
            }
            CtlCommand::RemovePorts { guest } => Order::RemovePorts(guest),
        };
        Client::new(stream).execute(order).map(drop)
    }
}

/// The main function of `ferrule-ctl`.
pub fn ctl_main() -> ExitCode {
    match Ctl::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "ferrule-ctl: {error}");
            ExitCode::FAILURE
        }
    }
}
