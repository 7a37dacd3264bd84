// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The work requests of a program, before the linker gives them addresses and keys.

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{MinMax, Side};

use crate::place::Place;

/// The first word of a WQE, which a compare-and-swap tests and replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) opcode: Opcode,
    pub(crate) operand: u64,
}

impl Header {
    pub(crate) const fn of(opcode: Opcode) -> Self {
        Self { opcode, operand: 0 }
    }

    pub(crate) const fn word(self) -> u64 {
        self.opcode as u64 | (self.operand << 16)
    }
}

/// The operation with which a [`WorkRequest::Update`] combines a word and a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpdateOp {
    Add,
    MinMax(MinMax),
}

/// A work request. The address of a place that has a base is filled in by earlier work requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WorkRequest {
    Noop,
    Write {
        from: Vec<Place>,
        to: Place,
    },
    Read {
        from: Place,
        into: Vec<Place>,
    },
    CompareSwap {
        header: Place,
        expect: Header,
        new: Header,
    },
    /// A FETCH_ADD, a MAX or a MIN, which stores the word's previous value in `old`.
    Update {
        op: UpdateOp,
        word: Place,
        value: u64,
        old: Option<Place>,
    },
    /// A WAIT on the CQ of one of the client QP's queues.
    Wait(Side),
    /// An ENABLE of one of the client QP's queues.
    Enable(Side),
    /// The RDMA WRITE that ends a page. It copies the page with this number over the ring.
    LoadPage(usize),
    /// The RDMA WRITE that takes a branch. It replaces the rest of its page by NOOPs and a
    /// `LoadPage`. The number is a label's before assembly, and a page's afterwards.
    Jump(usize),
}

impl WorkRequest {
    pub(crate) fn opcode(&self) -> Opcode {
        match self {
            Self::Noop => Opcode::Noop,
            Self::Write { .. } | Self::LoadPage(_) | Self::Jump(_) => Opcode::Write,
            Self::Read { .. } => Opcode::Read,
            Self::CompareSwap { .. } => Opcode::CompareSwap,
            Self::Update { op, .. } => match op {
                UpdateOp::Add => Opcode::FetchAdd,
                UpdateOp::MinMax(MinMax::Max) => Opcode::Max,
                UpdateOp::MinMax(MinMax::Min) => Opcode::Min,
            },
            Self::Wait(_) => Opcode::Wait,
            Self::Enable(_) => Opcode::Enable,
        }
    }

    /// Returns every place that the work request reads or writes.
    pub(crate) fn places(&mut self) -> Vec<&mut Place> {
        match self {
            Self::Write {
                from: many,
                to: one,
            }
            | Self::Read {
                from: one,
                into: many,
            } => many.iter_mut().chain([one]).collect(),
            Self::CompareSwap { header, .. } => vec![header],
            Self::Update { word, old, .. } => old.iter_mut().chain([word]).collect(),
            Self::Noop | Self::Wait(_) | Self::Enable(_) | Self::LoadPage(_) | Self::Jump(_) => {
                Vec::new()
            }
        }
    }
}

/// One WQE of a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wqe {
    pub(crate) request: WorkRequest,
    /// True if the WQE is a NOOP until a compare-and-swap sets its opcode.
    pub(crate) dormant: bool,
    /// The source line that the WQE was compiled from, or 0 if there is none.
    pub(crate) line: u32,
}

impl From<WorkRequest> for Wqe {
    fn from(request: WorkRequest) -> Self {
        Self {
            request,
            dormant: false,
            line: 0,
        }
    }
}
