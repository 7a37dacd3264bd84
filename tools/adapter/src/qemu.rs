// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--qemu-args`: prints the arguments that attach a QEMU guest to each port.

use std::io::{self, Write};
use std::path::{self, Path};
use std::{env, fs};

use ferrule_qemu::Machine;

use crate::cli::Port;

const QEMU: &str = Machine::NATIVE.program();
/// The size of the guest's RAM, which users edit in the printed line.
const MEMORY_SIZE: &str = "1G";

fn absolute(socket: &Path) -> io::Result<String> {
    Ok(path::absolute(socket)?.display().to_string())
}

fn arguments(port: &Port) -> io::Result<Vec<ferrule_qemu::Argument>> {
    let port = ferrule_qemu::Port {
        mac: port.mac.to_string(),
        net_socket: absolute(&port.net)?,
        pci_socket: port.pci.as_deref().map(absolute).transpose()?,
    };
    Ok(port.arguments(Machine::NATIVE, MEMORY_SIZE))
}

/// Returns whether the QEMU on the `PATH` is an ELF program without the vfio-user device.
///
/// This searches the file instead of running it, because spawning a process would make the adapter
/// require the newest C library.
fn lacks_vfio_user() -> bool {
    const DEVICE: &[u8] = b"vfio-user-pci";
    let dirs = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&dirs).find_map(|dir| fs::read(dir.join(QEMU)).ok());
    program.is_some_and(|bytes| {
        bytes.starts_with(b"\x7fELF") && !bytes.windows(DEVICE.len()).any(|name| name == DEVICE)
    })
}

/// Prints a line for each port, quoted for a shell.
pub(crate) fn print_arguments(ports: &[Port]) -> io::Result<()> {
    if ports.iter().any(|port| port.pci.is_some()) && lacks_vfio_user() {
        eprintln!("ferrule-adapter: this {QEMU} has no vfio-user-pci device; install QEMU 11.1");
    }
    for port in ports {
        let pairs = arguments(port)?;
        let line = shlex::try_join(pairs.iter().flat_map(|(option, value)| [*option, value]));
        writeln!(io::stdout(), "{}", line.map_err(io::Error::other)?)?;
    }
    Ok(())
}
