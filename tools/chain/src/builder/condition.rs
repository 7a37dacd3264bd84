// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Comparisons and conditional branches.

use std::ops::Not;

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{MinMax, field};

use super::{Builder, Label};
use crate::group::Group;
use crate::place::{Place, Value};
use crate::request::{Header, WorkRequest};

/// The number of bytes that one compare-and-swap compares: the operand field of a WQE header.
const CAS_BYTES: u32 = 6;
const _: () = assert!(CAS_BYTES as usize == field::OPERAND_SIZE);
/// The number of bytes that one group compares. The group must fit in a page, together with its
/// branch and the work requests that compute the addresses of both sides.
const GROUP_BYTES: u32 = 8 * CAS_BYTES;

#[derive(Clone, Copy, Debug)]
enum Relation {
    Equal,
    Less,
    SignedLess,
}

/// A comparison of two values. The operator `!` negates it.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    relation: Relation,
    sides: [Value; 2],
    /// False if the relation has been negated.
    holds: bool,
}

impl Condition {
    fn new(relation: Relation, left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self {
            relation,
            sides: [left.into(), right.into()],
            holds: true,
        }
    }

    /// Tests whether two values have the same bytes. They may have any size, and the shorter is
    /// padded with zeros.
    pub fn equal(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self::new(Relation::Equal, left, right)
    }

    /// Tests whether two values differ in any byte. The shorter is padded with zeros.
    pub fn not_equal(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        !Self::equal(left, right)
    }

    /// Tests whether `left` is less than `right`, as unsigned numbers.
    pub fn less(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self::new(Relation::Less, left, right)
    }

    /// Tests whether `left` is less than `right`, as signed 64-bit numbers.
    pub fn signed_less(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self::new(Relation::SignedLess, left, right)
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self {
            holds: !self.holds,
            ..self
        }
    }
}

/// Returns the number of significant bytes in `value`, which is at least 1.
fn width(value: u64) -> u32 {
    value.checked_ilog2().unwrap_or(0) / 8 + 1
}

/// Prepends a branch to `target`, which is taken if `(left == right) == equal`.
///
/// The sides are compared six bytes at a time. The bytes of `left` are copied into the operand
/// field of a WQE's header, and those of `right` into the compare value of the compare-and-swap
/// before it. On a match, the swap changes that WQE's opcode: it activates the next
/// compare-and-swap or, at the end, turns the jump on or off.
fn compare(group: &mut Group, left: Place, right: Value, equal: bool, target: Label) {
    let (jump, noop) = (WorkRequest::Jump(target.0), Opcode::Noop);
    let (mut next, mut from, mut to) = match equal {
        true => (group.prepend_dormant(jump), noop, Opcode::Write),
        false => (group.prepend(jump), Opcode::Write, noop),
    };
    let (mut lefts, mut rights) = (Vec::new(), Vec::new());
    for start in (0..left.size).step_by(CAS_BYTES as usize).rev() {
        let shifted = right.constant().map_or(0, |value| value >> (8 * start));
        let operand = shifted & !(u64::MAX << (8 * CAS_BYTES));
        let swap = WorkRequest::CompareSwap {
            header: next.word(field::HEADER),
            expect: Header {
                opcode: from,
                operand,
            },
            new: Header::of(to),
        };
        let size = CAS_BYTES.min(left.size - start);
        lefts.insert(0, next.bytes(field::OPERAND, size));
        next = match start {
            0 => group.prepend(swap),
            _ => group.prepend_dormant(swap),
        };
        rights.insert(0, next.bytes(field::COMPARE + field::OPERAND, size));
        (from, to) = (noop, Opcode::CompareSwap);
    }
    if let Value::Place(right) = right {
        group.scatter(right, rights);
    }
    group.scatter(left, lefts);
}

impl Builder {
    /// Branches to `target` if `condition` holds.
    pub fn branch(&mut self, condition: Condition, target: Label) {
        let ([left, right], holds) = (condition.sides, condition.holds);
        self.with_locals(|builder| match condition.relation {
            Relation::Equal => builder.branch_on_equal(left, right, holds, target),
            Relation::Less => builder.branch_on_less(left, right, holds, target),
            Relation::SignedLess => {
                let (left, right) = (builder.flip_sign_bit(left), builder.flip_sign_bit(right));
                builder.branch_on_less(left, right, holds, target);
            }
        });
    }

    fn jump_if(&mut self, taken: bool, target: Label) {
        if taken {
            self.jump(target);
        }
    }

    /// Returns a place of exactly `size` bytes that holds `value`, copying it if necessary.
    fn widened(&mut self, value: Value, size: u32) -> Place {
        match value {
            Value::Place(place) if place.size == size => place,
            _ => {
                let wide = self.variable(size);
                self.copy(wide, value);
                wide
            }
        }
    }

    fn branch_on_equal(&mut self, left: Value, right: Value, equal: bool, target: Label) {
        use Value::{Constant, Place};
        match (left, right) {
            (Constant(left), Constant(right)) => self.jump_if((left == right) == equal, target),
            (Place(place), Constant(value)) | (Constant(value), Place(place))
                if (1..=8).contains(&place.size) =>
            {
                match width(value) <= place.size {
                    true => self.emit(|group| compare(group, place, value.into(), equal, target)),
                    false => self.jump_if(!equal, target),
                }
            }
            _ => {
                let size = left.place().size.max(right.place().size).max(1);
                let (left, right) = (self.widened(left, size), self.widened(right, size));
                let differ = if equal { self.label() } else { target };
                let mut start = 0;
                while start < size && self.check_limits().is_ok() {
                    let chunk = GROUP_BYTES.min(size - start);
                    let [left, right] = [left, right].map(|side| side.part(start.into(), chunk));
                    start += chunk;
                    let decides = equal && start == size;
                    let target = if decides { target } else { differ };
                    self.emit(|group| compare(group, left, right.into(), decides, target));
                }
                if equal {
                    self.bind(differ);
                }
            }
        }
    }

    fn branch_on_less(&mut self, left: Value, right: Value, less: bool, target: Label) {
        use Value::Constant;
        match (left, right) {
            (Constant(left), Constant(right)) => self.jump_if((left < right) == less, target),
            (_, Constant(bound)) => self.branch_on_at_least(left, bound, !less, target),
            (Constant(u64::MAX), _) => self.jump_if(!less, target),
            (Constant(bound), _) => self.branch_on_at_least(right, bound + 1, less, target),
            _ => {
                // `left` is less than `right` exactly if a MAX with `right` changes it.
                let (greater, original) = (self.word(), self.word());
                self.copy(greater, left);
                self.min_max(MinMax::Max, greater, right, Some(original));
                self.branch_on_equal(greater.into(), original.into(), !less, target);
            }
        }
    }

    /// Branches to `target` if `(value >= bound) == holds`, by comparing `min(value, bound)` with
    /// `bound`.
    fn branch_on_at_least(&mut self, value: Value, bound: u64, holds: bool, target: Label) {
        let lesser = self.word();
        self.copy(lesser, value);
        self.min(lesser, bound);
        let lesser = Place::from(lesser).part(0, width(bound));
        self.branch_on_equal(lesser.into(), bound.into(), holds, target);
    }
}
