// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Comparisons, and the branches that they decide.

use std::ops::Not;

use ferrule_hw::cqe::Opcode;
use ferrule_hw::extended::{Extreme, field};

use super::{Builder, Label};
use crate::group::Group;
use crate::place::{Place, Value};
use crate::request::{Header, Request};

/// The bytes that one compare-and-swap compares: those of a header's operand.
const PIECE: u32 = 6;
const _: () = assert!(PIECE as usize == field::OPERAND_SIZE);
/// The bytes whose comparison fits a page, with the branch and with both sides' addresses.
const CHUNK: u32 = 8 * PIECE;

#[derive(Clone, Copy, Debug)]
enum Relation {
    Equal,
    Less,
    SignedLess,
}

/// A comparison of two values. `!` gives its opposite.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    relation: Relation,
    sides: [Value; 2],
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

    /// Whether two values have the same bytes. They may be of any size; the shorter is padded with
    /// zeros.
    pub fn equal(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self::new(Relation::Equal, left, right)
    }

    /// The opposite.
    pub fn not_equal(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        !Self::equal(left, right)
    }

    /// Whether `left` is below `right`, as unsigned numbers.
    pub fn less(left: impl Into<Value>, right: impl Into<Value>) -> Self {
        Self::new(Relation::Less, left, right)
    }

    /// The same, as signed numbers of 64 bits.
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

/// The bytes that `value` needs.
fn width(value: u64) -> u32 {
    value.checked_ilog2().unwrap_or(0) / 8 + 1
}

/// Prepends the branch that is taken if `left` and `right` are `equal`, or else if they are not.
///
/// Each piece of `left` goes into the operand of a request, and the same piece of `right` into the
/// compare-and-swap before it. A match wakes the next compare-and-swap, and the last one turns the
/// jump on or off.
fn compare(group: &mut Group, left: Place, right: Value, equal: bool, target: Label) {
    let (jump, noop) = (Request::Jump(target.0), Opcode::Noop);
    let (mut next, mut from, mut to) = match equal {
        true => (group.prepend_dormant(jump), noop, Opcode::Write),
        false => (group.prepend(jump), Opcode::Write, noop),
    };
    let (mut lefts, mut rights) = (Vec::new(), Vec::new());
    for start in (0..left.size).step_by(PIECE as usize).rev() {
        let operand = match right {
            Value::Constant(value) => (value >> (8 * start)) & !(u64::MAX << (8 * PIECE)),
            Value::Place(_) => 0,
        };
        let swap = Request::Swap {
            header: next.word(field::HEADER),
            expect: Header {
                opcode: from,
                operand,
            },
            new: Header::of(to),
        };
        let size = PIECE.min(left.size - start);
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
    /// Goes on at `target` if `condition` holds.
    pub fn branch(&mut self, condition: Condition, target: Label) {
        let ([left, right], holds) = (condition.sides, condition.holds);
        self.scope(|builder| match condition.relation {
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
                    let chunk = CHUNK.min(size - start);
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
                let (greater, original) = (self.word(), self.word());
                self.copy(greater, left);
                self.keep(Extreme::Max, greater, right, Some(original));
                self.branch_on_equal(greater.into(), original.into(), !less, target);
            }
        }
    }

    fn branch_on_at_least(&mut self, value: Value, bound: u64, holds: bool, target: Label) {
        let lesser = self.word();
        self.copy(lesser, value);
        self.min(lesser, bound);
        let lesser = Place::from(lesser).part(0, width(bound));
        self.branch_on_equal(lesser.into(), bound.into(), holds, target);
    }
}
