// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a port is described when it is added, and how orders name it afterwards.

use std::fmt::{self, Display, Formatter};
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::serde_as_text;

serde_as_text!(Target, Group);

/// One port of a guest or of an uplink, or all of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The name of the guest, such as `guest2`, or of the uplink, such as `uplink1`.
    pub guest: String,
    /// The number of the port, from 1 across the guest's adapters, or `None` for every port.
    pub port: Option<NonZeroU8>,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_NAME_LENGTH: usize = 32;
        let (guest, port) = match text.split_once(':') {
            Some((guest, port)) => (guest, Some(port.parse())),
            None => (text, None),
        };
        let is_name = (1..=MAX_NAME_LENGTH).contains(&guest.len())
            && guest.starts_with(|first: char| first.is_ascii_alphanumeric())
            && (guest.chars()).all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        match port.transpose() {
            Ok(port) if is_name => Ok(Self {
                guest: guest.into(),
                port,
            }),
            _ => Err("expected a guest such as guest2, or a port of one such as guest2:1".into()),
        }
    }
}

impl Display for Target {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(out, "{}:{port}", self.guest),
            None => out.write_str(&self.guest),
        }
    }
}

/// One side of a partition, which is spelled as a comma-separated list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(pub Vec<Target>);

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let members: Result<_, _> = text.split(',').map(str::parse).collect();
        members.map(Self)
    }
}

impl Display for Group {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(Target::to_string)).join(","))
    }
}

/// The description of a guest's port, as in the adapter's `--port` option.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortSpec {
    /// The name of the guest. A port without one belongs to a guest of its own.
    pub guest: Option<String>,
    /// The MAC address of the guest's Ethernet device.
    pub mac: String,
    /// The socket for Ethernet frames.
    pub net: PathBuf,
    /// The vfio-user socket. The ports of one guest that share it belong to one device.
    pub pci: Option<PathBuf>,
    /// The socket of a QEMU monitor, through which the guest is told about its cables.
    pub monitor: Option<PathBuf>,
    /// A socket on which the guest itself may give orders.
    pub control: Option<PathBuf>,
}

impl PortSpec {
    /// Makes every path absolute.
    pub fn make_absolute(&mut self) -> std::io::Result<()> {
        let optional = [&mut self.pci, &mut self.monitor, &mut self.control];
        for path in optional.into_iter().flatten().chain([&mut self.net]) {
            *path = std::path::absolute(&path)?;
        }
        Ok(())
    }
}

/// Splits a comma-separated list of `NAME=VALUE` fields. `known` lists the valid names.
pub(crate) fn fields<'t>(text: &'t str, known: &[&str]) -> Result<Vec<(&'t str, &'t str)>, String> {
    let field = |field: &'t str| match field.split_once('=').unwrap_or((field, "")) {
        (name, _) if !known.contains(&name) => Err(format!(
            "unknown field '{name}'; the fields are {}",
            known.join(", ")
        )),
        (name, "") => Err(format!("{name}= needs a value")),
        pair => Ok(pair),
    };
    text.split(',').map(field).collect()
}

/// Returns the value of a field that may be given at most once.
pub(crate) fn only<'t>(fields: &[(&str, &'t str)], name: &str) -> Result<Option<&'t str>, String> {
    let mut values = fields.iter().filter(|field| field.0 == name);
    match (values.next(), values.next()) {
        (_, Some(_)) => Err(format!("{name}= is given twice")),
        (first, None) => Ok(first.map(|field| field.1)),
    }
}

impl FromStr for PortSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fields = fields(text, &["mac", "net", "pci", "guest", "monitor", "control"])?;
        let value = |name| only(&fields, name);
        Ok(Self {
            guest: value("guest")?.map(Into::into),
            mac: value("mac")?.ok_or("mac= is missing")?.into(),
            net: value("net")?.ok_or("net= is missing")?.into(),
            pci: value("pci")?.map(Into::into),
            monitor: value("monitor")?.map(Into::into),
            control: value("control")?.map(Into::into),
        })
    }
}
