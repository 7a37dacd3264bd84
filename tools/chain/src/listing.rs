// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The listing of a program, which has one work request on each line.

use std::fmt::{self, Display, Formatter};

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{Side, field};

use crate::WQE_SIZE;
use crate::assemble::Program;
use crate::place::{Area, Place, Segment};
use crate::request::{Header, WorkRequest, Wqe};

fn mnemonic(opcode: Opcode) -> String {
    match opcode {
        Opcode::CompareSwap => "CAS".into(),
        Opcode::FetchAdd => "ADD".into(),
        _ => format!("{opcode:?}").to_uppercase(),
    }
}

/// Formats `value` in signed decimal if its magnitude is small, and otherwise in hexadecimal.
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
        let wqe_size = u64::from(WQE_SIZE);
        match self.area {
            _ if self.base.is_some() => write!(f, "{}+?", name(self.segment())),
            Area::Segment(Segment::Ring) | Area::Wqe(_) => {
                write!(f, "[{}]", self.offset / wqe_size)?;
                match usize::try_from(self.offset % wqe_size) {
                    Ok(field::HEADER) => write!(f, ".header"),
                    Ok(field::OPERAND) => write!(f, ".operand"),
                    _ => write!(f, "+{}", self.offset % wqe_size),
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

fn operands(request: &WorkRequest) -> String {
    match request {
        WorkRequest::Noop => String::new(),
        WorkRequest::Write { from, to } => format!("{} -> {to}", list(from)),
        WorkRequest::Read { from, into } => format!("{from} -> {}", list(into)),
        WorkRequest::CompareSwap {
            header,
            expect,
            new,
        } => format!("{header}: {expect} to {new}"),
        WorkRequest::Update {
            word, value, old, ..
        } => {
            let old = old.map(|old| format!(" -> {old}")).unwrap_or_default();
            format!("{word}, {}{old}", number(*value))
        }
        WorkRequest::Wait(Side::Receive) => "for a request".into(),
        WorkRequest::Wait(Side::Send) => "for the send queue".into(),
        WorkRequest::Enable(Side::Send) => "the reply".into(),
        WorkRequest::Enable(Side::Receive) => "the next request".into(),
        WorkRequest::LoadPage(page) => format!("page {page} -> ring"),
        WorkRequest::Jump(page) => format!("jump to page {page}"),
    }
}

impl Display for Wqe {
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
            for (slot, wqe) in page.iter().enumerate() {
                writeln!(f, "  {slot:2}  {wqe}")?;
            }
        }
        Ok(())
    }
}
