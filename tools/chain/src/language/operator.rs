// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Code generation for arithmetic and comparisons, which have 64 bits.
//!
//! As in C, the result is unsigned if either side is a `u64`, and a narrower integer is promoted to
//! `i64`. Overflow wraps.

use super::compiler::Compiler;
use super::error::{Position, Result};
use super::operand::{Operand, Storage, common_type, compares_signed};
use super::syntax::{Expression, ExpressionKind};
use super::types::Type;
use crate::{Condition, Label};

fn signed(value: u64) -> i64 {
    i64::from_le_bytes(value.to_le_bytes())
}

fn unsigned(value: i64) -> u64 {
    u64::from_le_bytes(value.to_le_bytes())
}

/// Applies `operator` to two constants. Returns `None` if a division or a shift has no result.
fn fold(operator: &str, left: u64, right: u64, ty: &Type) -> Option<u64> {
    let (sign, shift) = (*ty == Type::I64, u32::try_from(right).ok());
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

/// Returns the error message for an operator that the adapter cannot apply to variables.
fn unsupported_message(operator: &str) -> &'static str {
    match operator {
        "*" => "the adapter cannot multiply two variables; one side must be a constant",
        "/" | "%" => "the adapter cannot divide; both sides must be constants",
        "<<" => "the adapter cannot shift by a variable",
        ">>" => "the adapter cannot shift right; both sides must be constants",
        _ => "the adapter has no bitwise AND, OR or XOR; both sides must be constants",
    }
}

impl Compiler {
    /// Multiplies `operand` by the constant `factor`.
    pub(super) fn scaled(&mut self, operand: Operand, factor: u64) -> Operand {
        let storage = match operand.storage {
            Storage::Constant(value) => Storage::Constant(value.wrapping_mul(factor)),
            Storage::Variable(place) if factor == 1 => Storage::View(place),
            _ => {
                let word = self.temporary(&operand);
                self.builder.multiply(word, factor);
                Storage::Temporary(word)
            }
        };
        Operand { storage, ..operand }
    }

    pub(super) fn unary(&mut self, operator: &str, inner: &Expression) -> Result<Operand> {
        let operand = self.integer(inner)?;
        let negate = u64::from(operator == "-");
        let storage = match operand.storage {
            Storage::Constant(value) => Storage::Constant((!value).wrapping_add(negate)),
            _ => {
                let word = self.builder.word();
                self.builder.complement(word, operand.value());
                self.builder.add(word, negate);
                Storage::Temporary(word)
            }
        };
        let ty = common_type([&operand; 2]);
        Ok(Operand { ty, storage })
    }

    /// Returns the type of `left + right` or `left - right`, together with `right`. If `left` is a
    /// pointer, `right` is scaled to bytes.
    pub(super) fn addend(
        &mut self,
        left: &Operand,
        right: Operand,
        at: Position,
    ) -> Result<(Type, Operand)> {
        match (&left.ty, &right.ty) {
            (Type::Integer(_), Type::Integer(_)) => Ok((common_type([left, &right]), right)),
            (Type::Pointer(target), Type::Integer(_)) => {
                let size = self.structs.layout(target, at)?.size;
                Ok((left.ty.clone(), self.scaled(right, size)))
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
        if operator == "+" && matches!(right.ty, Type::Pointer(_)) {
            (left, right) = (right, left);
        }
        let ty;
        (ty, right) = match (operator, &left.ty, &right.ty) {
            ("+" | "-", ..) => self.addend(&left, right, at)?,
            ("<<" | ">>", Type::Integer(_), Type::Integer(_)) => (common_type([&left; 2]), right),
            (_, Type::Integer(_), Type::Integer(_)) => (common_type([&left, &right]), right),
            ("min" | "max", Type::Pointer(_), _) if left.ty == right.ty => (left.ty.clone(), right),
            (_, left, right) => {
                return at.fail(format!("`{operator}` does not take `{left}` and `{right}`"));
            }
        };
        let out_of_range = || at.fail(format!("`{operator}` has no result for these numbers"));
        let storage = match (operator, left.storage, right.storage) {
            (_, Storage::Constant(left), Storage::Constant(right)) => {
                let result = fold(operator, left, right, &ty);
                Storage::Constant(result.map_or_else(out_of_range, Ok)?)
            }
            ("*", _, Storage::Constant(factor)) => self.scaled(left, factor).storage,
            ("*", Storage::Constant(factor), _) => self.scaled(right, factor).storage,
            ("<<", _, Storage::Constant(shift)) => {
                let factor = fold(operator, 1, shift, &ty).map_or_else(out_of_range, Ok)?;
                self.scaled(left, factor).storage
            }
            ("+" | "min" | "max", Storage::Constant(_), _) => self.combine(operator, right, left),
            ("+" | "-" | "min" | "max", ..) => self.combine(operator, left, right),
            _ => return at.fail(unsupported_message(operator)),
        };
        Ok(Operand { ty, storage })
    }

    /// Compiles `+`, `-`, `min` or `max` where at least one side is a variable.
    fn combine(&mut self, operator: &str, left: Operand, right: Operand) -> Storage {
        // MAX and MIN are unsigned. Flipping the sign bit before and after makes them signed.
        let bias = match operator {
            "min" | "max" if compares_signed([&left, &right]) => 1 << 63,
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
        Storage::Temporary(word)
    }

    fn comparison(
        &mut self,
        operator: &str,
        sides: &[Expression; 2],
        at: Position,
    ) -> Result<Condition> {
        let (left, right) = (self.expression(&sides[0])?, self.expression(&sides[1])?);
        let is_equality = matches!(operator, "==" | "!=");
        if !(left.converts_to(&right.ty) || right.converts_to(&left.ty))
            || !(is_equality || left.ty.is_scalar())
        {
            let (left, right) = (left.ty, right.ty);
            return at.fail(format!("`{operator}` does not take `{left}` and `{right}`"));
        }
        let less = match compares_signed([&left, &right]) {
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

    /// Branches to `target` if the truth of `test` equals `wanted`. `&&` and `||` short-circuit.
    pub(super) fn branch(&mut self, test: &Expression, wanted: bool, target: Label) -> Result {
        let mark = self.builder.mark();
        let condition = match &test.kind {
            ExpressionKind::Unary("!", inner) => return self.branch(inner, !wanted, target),
            ExpressionKind::Binary(operator @ ("&&" | "||"), sides) => {
                let (decisive, end) = (*operator == "||", self.builder.label());
                let decided = if decisive == wanted { target } else { end };
                self.branch(&sides[0], decisive, decided)?;
                self.branch(&sides[1], wanted, target)?;
                self.builder.bind(end);
                return Ok(());
            }
            ExpressionKind::Binary(operator @ ("==" | "!=" | "<" | "<=" | ">" | ">="), sides) => {
                self.comparison(operator, sides, test.at)?
            }
            _ => match self.expression(test)? {
                operand if operand.ty.is_scalar() => Condition::not_equal(operand.value(), 0),
                Operand { ty, .. } => {
                    return test.at.fail(format!("`{ty}` is neither true nor false"));
                }
            },
        };
        (self.builder).branch(if wanted { condition } else { !condition }, target);
        self.builder.release(mark);
        Ok(())
    }

    /// Compiles `test` to a value that is 1 if it holds, and 0 if not.
    pub(super) fn boolean(&mut self, test: &Expression) -> Result<Operand> {
        let (word, end) = (self.builder.word(), self.builder.label());
        self.builder.copy(word, 0);
        self.branch(test, false, end)?;
        self.builder.copy(word, 1);
        self.builder.bind(end);
        Ok(Operand {
            ty: Type::I64,
            storage: Storage::Temporary(word),
        })
    }
}
