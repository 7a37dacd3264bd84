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

/// Returns whether the QEMU on the PATH, if that is no script, lacks vfio-user.
///
/// It reads the file, because starting a process would tie the adapter to the newest C library.
fn lacks_vfio_user() -> bool {
    const DEVICE: &[u8] = b"vfio-user-pci";
    let folders = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&folders).find_map(|folder| fs::read(folder.join(QEMU)).ok());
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
