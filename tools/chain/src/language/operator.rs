// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arithmetic and comparisons, in 64 bits.
//!
//! As in C, the result is unsigned if either side is a `u64`, and a narrower integer counts as an
//! `i64`. Everything wraps.

use super::compiler::Compiler;
use super::error::{Position, Result};
use super::expression::{Held, Operand};
use super::syntax::{Expression, Form};
use super::types::Type;
use crate::{Condition, Label};

fn signed(value: u64) -> i64 {
    i64::from_le_bytes(value.to_le_bytes())
}

fn unsigned(value: i64) -> u64 {
    u64::from_le_bytes(value.to_le_bytes())
}

fn common_type(sides: [&Operand; 2]) -> Type {
    let is_unsigned = |side: &&Operand| matches!(side.kind, Type::U64 | Type::Pointer(_));
    match sides.iter().any(is_unsigned) {
        true => Type::U64,
        false => Type::I64,
    }
}

/// Whether two integers' order may differ from that of their bits.
pub(super) fn needs_sign(sides: [&Operand; 2]) -> bool {
    let may_be_negative = |side: &&Operand| match side.held {
        Held::Constant(value) => signed(value) < 0,
        _ => side.kind == Type::I64,
    };
    common_type(sides) == Type::I64 && sides.iter().any(may_be_negative)
}

fn fold(operator: &str, left: u64, right: u64, kind: &Type) -> Option<u64> {
    let (sign, shift) = (*kind == Type::I64, u32::try_from(right).ok());
    Some(match operator {
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "<<" => left.checked_shl(shift?)?,
        ">>" if sign => unsigned(signed(left).checked_shr(shift?)?),
        ">>" => left.checked_shr(shift?)?,
        "/" if sign => unsigned(signed(left).checked_div(signed(right))?),
        "/" => left.checked_div(right)?,
        "%" if sign => unsigned(signed(left).checked_rem(signed(right))?),
        "%" => left.checked_rem(right)?,
        "min" if sign => unsigned(signed(left).min(signed(right))),
        "min" => left.min(right),
        "max" if sign => unsigned(signed(left).max(signed(right))),
        _ => left.max(right),
    })
}

fn impossible(operator: &str) -> &'static str {
    match operator {
        "*" => "the adapter cannot multiply two variables; one side must be a constant",
        "/" | "%" => "the adapter cannot divide; both sides must be constants",
        "<<" => "the adapter cannot shift by a variable",
        ">>" => "the adapter cannot shift right; both sides must be constants",
        _ => "the adapter has no bitwise AND, OR or XOR; both sides must be constants",
    }
}

impl Compiler {
    pub(super) fn scaled(&mut self, operand: Operand, factor: u64) -> Operand {
        let held = match operand.held {
            Held::Constant(value) => Held::Constant(value.wrapping_mul(factor)),
            Held::Variable(place) if factor == 1 => Held::View(place),
            _ => {
                let word = self.temporary(&operand);
                self.builder.multiply(word, factor);
                Held::Temporary(word)
            }
        };
        Operand { held, ..operand }
    }

    pub(super) fn unary(&mut self, operator: &str, inner: &Expression) -> Result<Operand> {
        let operand = self.integer(inner)?;
        let negate = u64::from(operator == "-");
        let held = match operand.held {
            Held::Constant(value) => Held::Constant((!value).wrapping_add(negate)),
            _ => {
                let word = self.builder.word();
                self.builder.complement(word, operand.value());
                self.builder.add(word, negate);
                Held::Temporary(word)
            }
        };
        let kind = common_type([&operand; 2]);
        Ok(Operand { kind, held })
    }

    /// Returns the type of `left + right` or `left - right`, and `right` in bytes if `left` is a
    /// pointer.
    pub(super) fn addend(
        &mut self,
        left: &Operand,
        right: Operand,
        at: Position,
    ) -> Result<(Type, Operand)> {
        match (&left.kind, &right.kind) {
            (Type::Integer(_), Type::Integer(_)) => Ok((common_type([left, &right]), right)),
            (Type::Pointer(target), Type::Integer(_)) => {
                let size = self.structs.layout(target, at)?.size;
                Ok((left.kind.clone(), self.scaled(right, size)))
            }
            (Type::Pointer(_), Type::Pointer(_)) => at.fail(
                "the adapter cannot divide, so pointers have no difference; cast them to u64",
            ),
            (left, right) => at.fail(format!("cannot add or subtract `{left}` and `{right}`")),
        }
    }

    pub(super) fn arithmetic(
        &mut self,
        operator: &str,
        mut left: Operand,
        mut right: Operand,
        at: Position,
    ) -> Result<Operand> {
        if operator == "+" && matches!(right.kind, Type::Pointer(_)) {
            (left, right) = (right, left);
        }
        let kind;
        (kind, right) = match (operator, &left.kind, &right.kind) {
            ("+" | "-", ..) => self.addend(&left, right, at)?,
            ("<<" | ">>", Type::Integer(_), Type::Integer(_)) => (common_type([&left; 2]), right),
            (_, Type::Integer(_), Type::Integer(_)) => (common_type([&left, &right]), right),
            ("min" | "max", Type::Pointer(_), _) if left.kind == right.kind => {
                (left.kind.clone(), right)
            }
            (_, left, right) => {
                return at.fail(format!("`{operator}` does not take `{left}` and `{right}`"));
            }
        };
        let out_of_range = || at.fail(format!("`{operator}` has no result for these numbers"));
        let held = match (operator, left.held, right.held) {
            (_, Held::Constant(left), Held::Constant(right)) => {
                let result = fold(operator, left, right, &kind);
                Held::Constant(result.map_or_else(out_of_range, Ok)?)
            }
            ("*", _, Held::Constant(factor)) => self.scaled(left, factor).held,
            ("*", Held::Constant(factor), _) => self.scaled(right, factor).held,
            ("<<", _, Held::Constant(shift)) => {
                let factor = fold(operator, 1, shift, &kind).map_or_else(out_of_range, Ok)?;
                self.scaled(left, factor).held
            }
            ("+" | "min" | "max", Held::Constant(_), _) => self.combine(operator, right, left),
            ("+" | "-" | "min" | "max", ..) => self.combine(operator, left, right),
            _ => return at.fail(impossible(operator)),
        };
        Ok(Operand { kind, held })
    }

    fn combine(&mut self, operator: &str, left: Operand, right: Operand) -> Held {
        let bias = match operator {
            "min" | "max" if needs_sign([&left, &right]) => 1 << 63,
            _ => 0,
        };
        let word = self.temporary(&left);
        let value = match bias {
            0 => right.value(),
            _ => self.builder.flip_sign_bit(right.value()),
        };
        self.builder.add(word, bias);
        match operator {
            "+" => self.builder.add(word, value),
            "-" => self.builder.subtract(word, value),
            "min" => self.builder.min(word, value),
            _ => self.builder.max(word, value),
        }
        self.builder.add(word, bias);
        Held::Temporary(word)
    }

    fn comparison(
        &mut self,
        operator: &str,
        sides: &[Expression; 2],
        at: Position,
    ) -> Result<Condition> {
        let (left, right) = (self.expression(&sides[0])?, self.expression(&sides[1])?);
        let is_equality = matches!(operator, "==" | "!=");
        if !(left.suits(&right.kind) || right.suits(&left.kind))
            || !(is_equality || left.kind.is_scalar())
        {
            let (left, right) = (left.kind, right.kind);
            return at.fail(format!("`{operator}` does not take `{left}` and `{right}`"));
        }
        let less = match needs_sign([&left, &right]) {
            true => Condition::signed_less,
            false => Condition::less,
        };
        let (left, right) = (left.value(), right.value());
        Ok(match operator {
            "==" => Condition::equal(left, right),
            "!=" => Condition::not_equal(left, right),
            "<" => less(left, right),
            ">" => less(right, left),
            ">=" => !less(left, right),
            _ => !less(right, left),
        })
    }

    /// Goes on at `target` if `test` is `wanted`. It stops as soon as the answer is known.
    pub(super) fn branch(&mut self, test: &Expression, wanted: bool, target: Label) -> Result {
        let mark = self.builder.mark();
        let condition = match &test.form {
            Form::Unary("!", inner) => return self.branch(inner, !wanted, target),
            Form::Binary(operator @ ("&&" | "||"), sides) => {
                let (decisive, end) = (*operator == "||", self.builder.label());
                let decided = if decisive == wanted { target } else { end };
                self.branch(&sides[0], decisive, decided)?;
                self.branch(&sides[1], wanted, target)?;
                self.builder.bind(end);
                return Ok(());
            }
            Form::Binary(operator @ ("==" | "!=" | "<" | "<=" | ">" | ">="), sides) => {
                self.comparison(operator, sides, test.at)?
            }
            _ => match self.expression(test)? {
                operand if operand.kind.is_scalar() => Condition::not_equal(operand.value(), 0),
                Operand { kind, .. } => {
                    return test.at.fail(format!("`{kind}` is neither true nor false"));
                }
            },
        };
        (self.builder).branch(if wanted { condition } else { !condition }, target);
        self.builder.release(mark);
        Ok(())
    }

    /// Returns 1 if `test` holds, and 0 if not.
    pub(super) fn truth(&mut self, test: &Expression) -> Result<Operand> {
        let (word, end) = (self.builder.word(), self.builder.label());
        self.builder.copy(word, 0);
        self.branch(test, false, end)?;
        self.builder.copy(word, 1);
        self.builder.bind(end);
        Ok(Operand {
            kind: Type::I64,
            held: Held::Temporary(word),
        })
    }
}
