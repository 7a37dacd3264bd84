// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arguments that attach a QEMU guest to a port.

use std::io::{self, Write};
use std::path::{self, Path};
use std::{env, fs};

use crate::cli::Port;

const QEMU: &str = "qemu-system-x86_64";

fn absolute(socket: &Path) -> io::Result<String> {
    Ok(path::absolute(socket)?.display().to_string())
}

/// Returns a port's arguments, in pairs.
fn arguments(port: &Port) -> io::Result<Vec<[String; 2]>> {
    let mut pairs = Vec::new();
    let mut add = |option: &str, value: &str| pairs.push([option.into(), value.into()]);
    // QEMU reads two commas as one that is part of a value.
    let net = absolute(&port.net)?.replace(',', ",,");
    let stream = format!("stream,id=rdma,server=off,addr.type=unix,addr.path={net}");
    add("-netdev", &stream);
    add(
        "-device",
        &format!("virtio-net-pci,netdev=rdma,mac={}", port.mac),
    );
    if let Some(pci) = &port.pci {
        let socket = format!(r#"{{"type":"unix","path":{:?}}}"#, absolute(pci)?);
        // On a busy host a reply may outlast QEMU's 5 seconds, which ends the connection for good.
        add(
            "-device",
            &format!(r#"{{"driver":"vfio-user-pci","x-msg-timeout":60000,"socket":{socket}}}"#),
        );
        add("-machine", "q35,memory-backend=mem");
        add("-object", "memory-backend-memfd,id=mem,size=1G,share=on");
    }
    Ok(pairs)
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
        let line = shlex::try_join(pairs.as_flattened().iter().map(String::as_str));
        writeln!(io::stdout(), "{}", line.map_err(io::Error::other)?)?;
    }
    Ok(())
}
