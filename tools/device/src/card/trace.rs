// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A trace of what a driver does to a card, normalised so that two runs can be compared.
//!
//! A line has the port's MAC address, the kind of access, and fields of the form `name=value`. It
//! has no memory address, sequence number or message length. Objects are numbered in the order of
//! their first appearance, as in `qp=#1`. Registers and commands have the names that the kernel's
//! erdma driver uses.

mod commands;
mod queues;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use ferrule_hw::cmd::CommandError;
use ferrule_hw::regs;
use ferrule_transport::Mac;

use super::history::History;

/// The offset and the name of each register, and whether it holds an address, which takes two
/// writes.
const REGISTERS: &[(usize, &str, bool)] = &[
    (regs::VERSION, "VERSION", false),
    (regs::PROTOCOL, "DEV_PROTO", false),
    (regs::CONTROL, "DEV_CTRL", false),
    (regs::STATUS, "DEV_ST", false),
    (regs::MAC_LOW, "NETDEV_MAC_L", false),
    (regs::MAC_HIGH, "NETDEV_MAC_H", false),
    (regs::COMMAND_RING, "CMDQ_SQ_ADDR", true),
    (regs::REPLY_RING, "CMDQ_CQ_ADDR", true),
    (regs::COMMAND_DEPTH, "CMDQ_DEPTH", false),
    (regs::REPLY_EQ_DEPTH, "CMDQ_EQ_DEPTH", false),
    (regs::REPLY_EQ_RING, "CMDQ_EQ_ADDR", true),
    (regs::AEQ_RING, "AEQ_ADDR", true),
    (regs::AEQ_DEPTH, "AEQ_DEPTH", false),
    (regs::COMMAND_RECORD, "CMDQ_SQ_DB_HOST_ADDR", true),
    (regs::REPLY_RECORD, "CMDQ_CQ_DB_HOST_ADDR", true),
    (regs::REPLY_EQ_RECORD, "CMDQ_EQ_DB_HOST_ADDR", true),
    (regs::AEQ_RECORD, "AEQ_DB_HOST_ADDR", true),
];

/// The most objects of one kind that get a number. A guest can name far more than a card has.
const MAX_OBJECTS: usize = 1 << 18;

/// A line of the trace that is being built.
pub(crate) struct Line(String);

impl Line {
    fn new(kind: impl Display) -> Self {
        Self(kind.to_string())
    }

    fn with(mut self, name: impl Display, value: impl Display) -> Self {
        // Writing to a `String` cannot fail.
        let _ = write!(self.0, " {name}={value}");
        self
    }
}

pub(crate) struct Trace {
    /// Receives each line, with its newline.
    sink: Box<dyn Fn(&str) + Send>,
    mac: Mac,
    /// For each kind of object, the map from the driver's numbers to the trace's.
    objects: BTreeMap<&'static str, BTreeMap<u32, usize>>,
}

impl Trace {
    pub(crate) fn new(sink: Box<dyn Fn(&str) + Send>, mac: Mac) -> Self {
        let objects = BTreeMap::new();
        Self { sink, mac, objects }
    }

    fn write(&self, line: Line) {
        (self.sink)(&format!("{} {}\n", self.mac, line.0));
    }

    /// Starts a line about the object that has the given `number` among the `objects` of one kind,
    /// such as "qp".
    fn about(&mut self, kind: impl Display, objects: &'static str, number: u32) -> Line {
        let seen = self.objects.entry(objects).or_default();
        let next = seen.len() + 1;
        let place = match next <= MAX_OBJECTS {
            true => *seen.entry(number).or_insert(next),
            false => seen.get(&number).copied().unwrap_or(0),
        };
        Line::new(kind).with(objects, format_args!("#{place}"))
    }

    /// Traces the write of a `value` to a register, or a read if there is no value.
    pub(crate) fn register(&self, offset: usize, value: Option<u32>, history: &History) {
        let named = REGISTERS.iter().find_map(|&(start, name, is_address)| {
            match (offset.checked_sub(start)?, is_address) {
                (0, false) => Some((name.into(), false)),
                (0, true) => Some((format!("{name}_L"), true)),
                (4, true) => Some((format!("{name}_H"), true)),
                _ => None,
            }
        });
        let (name, is_address) = named.unwrap_or_else(|| (format!("{offset:#x}"), false));
        self.write(match value {
            None => Line::new(format_args!("read/{name}")),
            Some(regs::RESET) if offset == regs::CONTROL => Line::new("write/DEV_CTRL")
                .with("value", "RESET")
                .with("ceqs", history.eqs.len()),
            Some(regs::INIT) if offset == regs::CONTROL => {
                Line::new("write/DEV_CTRL").with("value", "INIT")
            }
            Some(_) if is_address => Line::new(format_args!("write/{name}")),
            Some(value) => Line::new(format_args!("write/{name}")).with("value", value),
        });
    }

    /// Traces a command that has run. Its `line` comes from [`Self::describe`].
    pub(crate) fn command(&self, line: Line, refusal: Option<CommandError>) {
        self.write(match refusal {
            Some(refusal) => line.with("refused", format_args!("{refusal:?}")),
            None => line,
        });
    }
}
