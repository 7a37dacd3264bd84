// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Code generation for names, pointers, indexing, fields and casts.
//!
//! Expressions have no side effects, so a variable need not be read until its value is used.

use super::compiler::Compiler;
use super::error::{Position, Result};
use super::operand::{Operand, Storage, compares_signed};
use super::syntax::{Expression, ExpressionKind, Name};
use super::types::Type;
use crate::{Condition, Place, Segment, Value, Word};

impl Compiler {
    /// Returns a word that holds the value of `operand` and may be overwritten.
    pub(super) fn temporary(&mut self, operand: &Operand) -> Word {
        if let Storage::Temporary(word) = operand.storage {
            return word;
        }
        let word = self.builder.word();
        self.builder.copy(word, operand.value());
        word
    }

    /// Returns `start` moved forward by `bytes` bytes.
    pub(super) fn offset_place(&mut self, start: Place, bytes: &Operand) -> Place {
        let word = match bytes.value() {
            Value::Constant(offset) => return start.part(offset, start.size()),
            Value::Place(place) => place.as_word().unwrap_or_else(|| self.temporary(bytes)),
        };
        self.builder.offset_by(start, word)
    }

    /// Compiles an expression that must have an integer type.
    pub(super) fn integer(&mut self, expression: &Expression) -> Result<Operand> {
        let operand = self.expression(expression)?;
        match operand.ty {
            Type::Integer(_) => Ok(operand),
            ty => (expression.at).fail(format!("expected an integer, found `{ty}`")),
        }
    }

    /// Compiles `expression`, and converts it implicitly to the type `ty`.
    pub(super) fn converted(&mut self, expression: &Expression, ty: &Type) -> Result<Operand> {
        let operand = self.expression(expression)?;
        match operand.converts_to(ty) {
            true => Ok(operand.cast(ty.clone())),
            false => (expression.at).fail(format!("expected `{ty}`, found `{}`", operand.ty)),
        }
    }

    /// Returns the place and the type that `pointer` points to.
    pub(super) fn dereference(&mut self, pointer: &Operand, at: Position) -> Result<(Place, Type)> {
        let Type::Pointer(target) = &pointer.ty else {
            return at.fail(format!("expected a pointer, found `{}`", pointer.ty));
        };
        let place = self.offset_place(Place::memory(0, 0), pointer);
        Ok((place, Type::clone(target)))
    }

    /// Compiles an array index, and returns it with an upper bound on its value.
    fn subscript(&mut self, index: &Expression) -> Result<(Operand, u64)> {
        let upper_bound = |operand: &Operand| match operand.value() {
            Value::Constant(value) => value,
            Value::Place(place) => u64::MAX >> (64 - 8 * place.size().clamp(1, 8)),
        };
        if let ExpressionKind::Binary("min", sides) = &index.kind {
            let (left, right) = (self.integer(&sides[0])?, self.integer(&sides[1])?);
            let bound = match compares_signed([&left, &right]) {
                true => u64::MAX,
                false => upper_bound(&left).min(upper_bound(&right)),
            };
            return Ok((self.arithmetic("min", left, right, index.at)?, bound));
        }
        let number = self.integer(index)?;
        let bound = upper_bound(&number);
        Ok((number, bound))
    }

    fn index(&mut self, [array, index]: &[Expression; 2], at: Position) -> Result<Operand> {
        let (array, (mut number, bound)) = (self.expression(array)?, self.subscript(index)?);
        if let (&Type::Array(_, length), Value::Place(_)) = (&array.ty, number.value()) {
            if bound >= length {
                // The bounds check and the access use the same private copy, which no other client
                // can change in between. A negative index fails the check, because the comparison
                // is unsigned.
                let word = self.temporary(&number);
                self.builder.require(Condition::less(word, length));
                number.storage = Storage::Temporary(word);
            }
        }
        let (start, element) = match (&array.ty, array.value(), number.storage) {
            (Type::Array(_, length), _, Storage::Constant(value)) if value >= *length => {
                return index
                    .at
                    .fail(format!("the array has only {length} elements"));
            }
            (Type::Array(element, _), Value::Place(place), _) => (place, Type::clone(element)),
            (Type::Pointer(_), ..) => self.dereference(&array, at)?,
            (ty, ..) => {
                return at.fail(format!("expected an array or a pointer, found `{ty}`"));
            }
        };
        let bytes = self.scaled(number, self.structs.layout(&element, at)?.size);
        let start = self.offset_place(start, &bytes);
        self.variable(start, 0, element, at)
    }

    fn field(&mut self, whole: &Expression, name: &Name) -> Result<Operand> {
        let (whole, at) = (self.expression(whole)?, name.at);
        let (Type::Struct(ty), Value::Place(place)) = (&whole.ty, whole.value()) else {
            return at.fail(format!("`{}` has no fields", whole.ty));
        };
        match self.structs.record(ty, at)?.field(&name.text) {
            Some((offset, ty)) => self.variable(place, *offset, ty.clone(), at),
            None => at.fail(format!("`{}` has no field `{}`", whole.ty, name.text)),
        }
    }

    fn address(&mut self, of: &Expression, at: Position) -> Result<Operand> {
        let Operand { ty, storage } = self.expression(of)?;
        let place = match storage {
            Storage::Variable(place) if place.segment() == Segment::Memory => place,
            Storage::Variable(_) => {
                return at.fail(
                    "the adapter follows pointers only into registered memory, \
                     which holds the global variables",
                );
            }
            _ => return at.fail("only a variable has an address"),
        };
        let storage = place.base.map_or(Storage::Constant(place.offset), |base| {
            let word = self.builder.word();
            self.builder.copy(word, base);
            self.builder.add(word, place.offset);
            Storage::Temporary(word)
        });
        let ty = Type::Pointer(ty.into());
        Ok(Operand { ty, storage })
    }

    fn size_of(&mut self, ty: &Type, at: Position) -> Result<Operand> {
        Ok(Operand::number(self.structs.layout(ty, at)?.size).cast(Type::U64))
    }

    pub(super) fn expression(&mut self, expression: &Expression) -> Result<Operand> {
        let at = expression.at;
        self.check_limits(at)?;
        match &expression.kind {
            ExpressionKind::Number(value) => Ok(Operand::number(*value)),
            ExpressionKind::Name(name) => self.look_up(name, at),
            ExpressionKind::Field(whole, name) => self.field(whole, name),
            ExpressionKind::Binary("[", sides) => self.index(sides, at),
            ExpressionKind::Unary("&", inner) => self.address(inner, at),
            ExpressionKind::Unary("*", inner) => {
                let pointer = self.expression(inner)?;
                let (place, ty) = self.dereference(&pointer, at)?;
                self.variable(place, 0, ty, at)
            }
            ExpressionKind::Unary("sizeof", inner) => {
                // The operand is compiled only to find its type, so its code is jumped over.
                let end = self.builder.label();
                self.builder.jump(end);
                let ty = self.expression(inner)?.ty;
                self.builder.bind(end);
                self.size_of(&ty, at)
            }
            ExpressionKind::SizeOfType(name) => {
                let ty = self.resolve(name)?;
                self.size_of(&ty, at)
            }
            ExpressionKind::Cast(name, inner) => {
                let (ty, operand) = (self.resolve(name)?, self.expression(inner)?);
                match ty.is_scalar() && operand.ty.is_scalar() {
                    true => Ok(operand.cast(ty)),
                    false => at.fail(format!("cannot cast `{}` to `{ty}`", operand.ty)),
                }
            }
            ExpressionKind::Unary("!", _)
            | ExpressionKind::Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "&&" | "||", _) => {
                self.boolean(expression)
            }
            ExpressionKind::Unary(operator, inner) => self.unary(operator, inner),
            ExpressionKind::Binary(operator, sides) => {
                let (left, right) = (self.expression(&sides[0])?, self.expression(&sides[1])?);
                self.arithmetic(operator, left, right, at)
            }
        }
    }
}
