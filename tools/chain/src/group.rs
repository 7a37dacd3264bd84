// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Groups: a work request together with the earlier work requests that fill in its fields.

use std::collections::VecDeque;

use ferrule_hw::extended::field;

use crate::place::{Area, Place, Value};
use crate::request::{UpdateOp, WorkRequest, Wqe};

/// Refers to a WQE of a group, by its distance from the group's last WQE.
#[derive(Clone, Copy)]
pub(crate) struct WqeRef(u32);

impl WqeRef {
    /// Returns the place of the `size` bytes at `offset` in the WQE.
    pub(crate) fn bytes(self, offset: usize, size: u32) -> Place {
        Place::new(Area::Wqe(self.0), offset as u64, size)
    }

    /// Returns the place of the 64-bit field at `offset` in the WQE.
    pub(crate) fn word(self, offset: usize) -> Place {
        self.bytes(offset, 8)
    }
}

/// Work requests that must be on the same page, because some of them modify the others.
///
/// A group is built backwards: first a work request, and then those that prepare it.
#[derive(Debug, Default)]
pub(crate) struct Group {
    pub(crate) wqes: VecDeque<Wqe>,
    count: u32,
}

/// Returns the offset in a WQE of the address field of SGE number `index`.
pub(crate) fn sge_offset(index: usize) -> usize {
    field::SGES + index * field::SGE_SIZE
}

impl Group {
    pub(crate) fn prepend(&mut self, request: WorkRequest) -> WqeRef {
        self.wqes.push_front(request.into());
        self.count += 1;
        WqeRef(self.count - 1)
    }

    /// Prepends a work request that is a NOOP until a compare-and-swap sets its opcode.
    pub(crate) fn prepend_dormant(&mut self, request: WorkRequest) -> WqeRef {
        let wqe_ref = self.prepend(request);
        self.wqes[0].dormant = true;
        wqe_ref
    }

    /// If the address of `place` is only known at run time, prepends work requests that store it in
    /// `field`.
    pub(crate) fn patch_address(&mut self, field: Place, place: Place) {
        if let Some(base) = place.base {
            self.add(field, place.offset.into());
            self.gather(vec![base.into()], field);
        }
    }

    /// Prepends an RDMA WRITE that concatenates the places in `from` at the address of `to`.
    pub(crate) fn gather(&mut self, from: Vec<Place>, to: Place) {
        let wqe_ref = self.prepend(WorkRequest::Write {
            from: from.clone(),
            to,
        });
        self.patch_address(wqe_ref.word(field::ADDRESS), to);
        for (index, place) in from.into_iter().enumerate() {
            self.patch_address(wqe_ref.word(sge_offset(index)), place);
        }
    }

    /// Prepends an RDMA READ that scatters `from` over `into`, whose addresses must be constant.
    pub(crate) fn scatter(&mut self, from: Place, into: Vec<Place>) {
        let wqe_ref = self.prepend(WorkRequest::Read { from, into });
        self.patch_address(wqe_ref.word(field::ADDRESS), from);
    }

    /// Prepends a copy of `value` to `to`, truncated or padded with zeros to fit.
    pub(crate) fn copy(&mut self, to: Place, value: Value) {
        self.gather(padded(value, to.size), to);
    }

    /// Prepends a FETCH_ADD, a MAX or a MIN on `word`. If `value` is a variable, an earlier work
    /// request copies it into the operand field.
    pub(crate) fn update(&mut self, op: UpdateOp, word: Place, value: Value, old: Option<Place>) {
        let wqe_ref = self.prepend(WorkRequest::Update {
            op,
            word,
            value: value.constant().unwrap_or(0),
            old,
        });
        self.patch_address(wqe_ref.word(field::ADDRESS), word);
        if let Value::Place(_) = value {
            self.copy(wqe_ref.word(field::VALUE), value);
        }
    }

    pub(crate) fn add(&mut self, word: Place, value: Value) {
        if value != Value::Constant(0) {
            self.update(UpdateOp::Add, word, value, None);
        }
    }

    /// Prepends work requests that set `to` to the bitwise complement of `value`.
    ///
    /// No opcode can invert a bit, so each byte is looked up in a table: the byte is copied into
    /// the low byte of an SGE's address.
    pub(crate) fn complement(&mut self, to: Place, value: Place) {
        let lookup = self.prepend(WorkRequest::Write {
            from: vec![Place::new(Area::Complements, 0, 1); 8],
            to,
        });
        self.patch_address(lookup.word(field::ADDRESS), to);
        let value = value.part(0, value.size.min(8));
        let indices = (0..value.size as usize).map(|index| lookup.bytes(sge_offset(index), 1));
        self.scatter(value, indices.collect());
    }
}

/// Returns a gather list of `size` bytes: `value`, truncated or padded with zeros.
pub(crate) fn padded(value: Value, size: u32) -> Vec<Place> {
    let zeros = |size| Place::new(Area::Zeros, 0, size);
    let place = value.place();
    match size.checked_sub(place.size) {
        _ if value == Value::Constant(0) => vec![zeros(size)],
        None | Some(0) => vec![place.part(0, size)],
        Some(rest) => vec![place, zeros(rest)],
    }
}
