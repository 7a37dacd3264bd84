// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--qemu-args`: prints the arguments that attach each QEMU guest to its ports.

use std::io::{self, Write};
use std::path::{self, Path};
use std::{env, fs};

use ferrule_qemu::Machine;
use ferrule_transport::Mac;

use crate::guests::Guest;

const QEMU: &str = Machine::NATIVE.program();
/// The size of the guest's RAM, which users edit in the printed line.
const MEMORY_SIZE: &str = "1G";

fn absolute(socket: &Path) -> io::Result<String> {
    Ok(path::absolute(socket)?.display().to_string())
}

fn arguments(guest: &Guest) -> io::Result<Vec<ferrule_qemu::Argument>> {
    let mut qemu = ferrule_qemu::Guest {
        monitor_socket: guest.monitor.as_deref().map(absolute).transpose()?,
        control_socket: guest.control.as_deref().map(absolute).transpose()?,
        ..Default::default()
    };
    for (mac, net) in guest.ports() {
        let (mac, net_socket) = (Mac(*mac).to_string(), absolute(net)?);
        qemu.ports.push(ferrule_qemu::Port { mac, net_socket });
    }
    for socket in guest.pci_sockets() {
        qemu.pci_sockets.push(absolute(socket)?);
    }
    Ok(qemu.arguments(Machine::NATIVE, MEMORY_SIZE))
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

/// Prints a line for each guest, quoted for a shell.
pub(crate) fn print_arguments(guests: &[Guest]) -> io::Result<()> {
    if guests.iter().any(|it| it.pci_sockets().next().is_some()) && lacks_vfio_user() {
        eprintln!("ferrule-adapter: this {QEMU} has no vfio-user-pci device; install QEMU 11.1");
    }
    for guest in guests {
        let pairs = arguments(guest)?;
        let line = shlex::try_join(pairs.iter().flat_map(|(option, value)| [*option, value]));
        writeln!(io::stdout(), "{}", line.map_err(io::Error::other)?)?;
    }
    Ok(())
}
