// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A program as text, one request to a line.

use std::fmt::{self, Display, Formatter};

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{Side, field};

use crate::WQE_SIZE;
use crate::assemble::Program;
use crate::place::{Area, Place, Segment};
use crate::request::{Header, Request, Step};

fn mnemonic(opcode: Opcode) -> String {
    match opcode {
        Opcode::CompareSwap => "CAS".into(),
        Opcode::FetchAdd => "ADD".into(),
        _ => format!("{opcode:?}").to_uppercase(),
    }
}

/// A number, in decimal if it is small or its negative is.
fn number(value: u64) -> String {
    match i64::from_le_bytes(value.to_le_bytes()) {
        small @ -0xffff..=0xffff => small.to_string(),
        _ => format!("{value:#x}"),
    }
}

fn name(segment: Segment) -> String {
    format!("{segment:?}").to_lowercase()
}

fn list(places: &[Place]) -> String {
    Vec::from_iter(places.iter().map(Place::to_string)).join(", ")
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let entry = u64::from(WQE_SIZE);
        match self.area {
            _ if self.base.is_some() => write!(f, "{}+?", name(self.segment())),
            Area::Segment(Segment::Ring) | Area::Entry(_) => {
                write!(f, "[{}]", self.offset / entry)?;
                match usize::try_from(self.offset % entry) {
                    Ok(field::HEADER) => write!(f, ".header"),
                    Ok(field::OPERAND) => write!(f, ".operand"),
                    _ => write!(f, "+{}", self.offset % entry),
                }
            }
            Area::Segment(segment) => write!(f, "{}+{}", name(segment), number(self.offset)),
            Area::Constant(value) => write!(f, "={}", number(value)),
            Area::Key(segment) => write!(f, "key({})", name(segment)),
            Area::Complements => write!(f, "not+?"),
            Area::Zeros => write!(f, "=0"),
        }?;
        match self.size {
            8 => Ok(()),
            size => write!(f, ":{size}"),
        }
    }
}

impl Display for Header {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.operand {
            0 => write!(f, "{}", mnemonic(self.opcode)),
            operand => write!(f, "{}|{}", mnemonic(self.opcode), number(operand)),
        }
    }
}

fn operands(request: &Request) -> String {
    match request {
        Request::Noop => String::new(),
        Request::Write { from, to } => format!("{} -> {to}", list(from)),
        Request::Read { from, into } => format!("{from} -> {}", list(into)),
        Request::Swap {
            header,
            expect,
            new,
        } => format!("{header}: {expect} to {new}"),
        Request::Add { word, value, old }
        | Request::Keep {
            word, value, old, ..
        } => {
            let old = old.map(|old| format!(" -> {old}")).unwrap_or_default();
            format!("{word}, {}{old}", number(*value))
        }
        Request::Wait(Side::Receive) => "for a request".into(),
        Request::Wait(Side::Send) => "for the send queue".into(),
        Request::Enable(Side::Send) => "the reply".into(),
        Request::Enable(Side::Receive) => "the next request".into(),
        Request::Load(page) => format!("page {page} -> ring"),
        Request::Jump(page) => format!("jump to page {page}"),
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mnemonic = mnemonic(self.request.opcode());
        let mnemonic = match self.dormant {
            true => format!("({mnemonic})"),
            false => mnemonic,
        };
        let text = format!("{mnemonic:8}{}", operands(&self.request));
        match self.line {
            0 => write!(f, "{}", text.trim_end()),
            line => write!(f, "{text:56} ; line {line}"),
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (number, page) in self.pages.iter().enumerate() {
            writeln!(f, "page {number}")?;
            for (slot, step) in page.iter().enumerate() {
                writeln!(f, "  {slot:2}  {step}")?;
            }
        }
        Ok(())
    }
}
