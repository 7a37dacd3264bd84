// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arguments that attach a QEMU guest to a port.

use std::io::{self, Write};
use std::path::{self, Path};

use crate::cli::Port;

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
        add(
            "-device",
            &format!(r#"{{"driver":"vfio-user-pci","socket":{socket}}}"#),
        );
        add("-machine", "q35,memory-backend=mem");
        add("-object", "memory-backend-memfd,id=mem,size=1G,share=on");
    }
    Ok(pairs)
}

/// Prints a line for each port, quoted for a shell.
pub(crate) fn print_arguments(ports: &[Port]) -> io::Result<()> {
    for port in ports {
        let pairs = arguments(port)?;
        let line = shlex::try_join(pairs.as_flattened().iter().map(String::as_str));
        writeln!(io::stdout(), "{}", line.map_err(io::Error::other)?)?;
    }
    Ok(())
}
