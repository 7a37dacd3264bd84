// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A command that gets one key over RDMA.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clap::Parser;
use ferrule_kv::Client;

/// Gets a key from ferrule-kv over RDMA, and writes its value to standard output.
///
/// The exit status is 0 for a hit, 1 for a miss, and 2 for an error.
#[derive(Parser)]
#[command(name = "ferrule-kv-get", version)]
struct Options {
    /// The server
    host: String,
    /// The key
    key: OsString,
    /// The server's RDMA port
    #[arg(short, long, value_name = "PORT", default_value_t = 11212)]
    rdma_port: u16,
}

fn get(options: &Options) -> io::Result<ExitCode> {
    let mut client = Client::connect((&*options.host, options.rdma_port))?;
    let Some(item) = client.get(options.key.as_bytes())? else {
        return Ok(ExitCode::FAILURE);
    };
    let mut out = io::stdout();
    out.write_all(&item.value)?;
    out.flush().map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let options = Options::parse();
    get(&options).unwrap_or_else(|error| {
        eprintln!(
            "ferrule-kv-get: {}, port {}: {error}",
            options.host, options.rdma_port
        );
        ExitCode::from(2)
    })
}
