// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The protocol of the control socket: one line of JSON for each order, and one for its reply.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::port::PortSpec;
use crate::status::Status;

/// The length of the longest order, in bytes.
const MAX_ORDER: usize = 64 << 10;

/// A request to the adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Order {
    /// Asks for the [`Status`].
    Status,
    /// Carries out an action.
    Apply(Action),
    /// Asks whether an action is valid, except that its QP or CQ need not exist yet.
    Check(Action),
    /// Starts to capture every frame in this file.
    StartCapture(PathBuf),
    /// Completes the capture.
    StopCapture,
    /// Adds the ports of new guests: all of them, or none.
    AddPorts(Vec<PortSpec>),
    /// Removes the ports of the guest with this name.
    RemovePorts(String),
}

impl Order {
    /// Returns the order if a guest may give it. A guest may not create or remove the host's files.
    pub fn of_guest(self) -> Result<Self, String> {
        match self {
            Self::Status | Self::Apply(_) | Self::Check(_) => Ok(self),
            _ => Err("only the host may start or stop a capture, or add or remove ports".into()),
        }
    }
}

/// The adapter's answer to an [`Order`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    /// The order has taken effect.
    Done,
    /// The answer to [`Order::Status`].
    Status(Status),
    /// The order has failed, for this reason.
    Error(String),
}

/// Something that executes orders.
pub trait Orders {
    /// Executes an order. The result is `Some` for [`Order::Status`], and an error is a sentence.
    fn execute(&mut self, order: Order) -> Result<Option<Status>, String>;

    /// Executes [`Order::Status`].
    fn status(&mut self) -> Result<Status, String> {
        (self.execute(Order::Status)?).ok_or_else(|| "the adapter has sent no status".into())
    }
}

impl<F: FnMut(Order) -> Result<Option<Status>, String>> Orders for F {
    fn execute(&mut self, order: Order) -> Result<Option<Status>, String> {
        self(order)
    }
}

fn write_line(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)
}

/// Executes the orders that arrive on `stream`, until it ends.
pub fn serve(stream: impl Read + Write, mut orders: impl Orders) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        let limit = MAX_ORDER as u64 + 1;
        let result = match stream.by_ref().take(limit).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            length if length > MAX_ORDER => {
                if !line.ends_with(b"\n") {
                    stream.skip_until(b'\n')?;
                }
                Err(format!("an order may have at most {MAX_ORDER} bytes"))
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => serde_json::from_str(&encoding_rs::UTF_8.decode(&line).0)
                .map_err(|error| format!("invalid order: {error}"))
                .and_then(|order| orders.execute(order)),
        };
        let reply = result.map(|status| status.map_or(Reply::Done, Reply::Status));
        write_line(stream.get_mut(), &reply.unwrap_or_else(Reply::Error))?;
    }
}

/// A connection to a control socket.
pub struct Client<S>(BufReader<S>);

impl<S: Read + Write> Client<S> {
    /// Wraps a connected stream.
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    fn call(&mut self, order: &Order) -> io::Result<Reply> {
        write_line(self.0.get_mut(), order)?;
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(io::Error::other("it has closed the connection")),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }
}

impl<S: Read + Write> Orders for Client<S> {
    fn execute(&mut self, order: Order) -> Result<Option<Status>, String> {
        match self.call(&order) {
            Ok(Reply::Done) => Ok(None),
            Ok(Reply::Status(status)) => Ok(Some(status)),
            Ok(Reply::Error(reason)) => Err(reason),
            Err(error) => Err(format!("cannot give the order to the adapter: {error}")),
        }
    }
}
