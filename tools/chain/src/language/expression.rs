// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Expressions: what they name, and how their values convert.
//!
//! None has a side effect, so a variable need not be read until its value is used.

use super::compiler::Compiler;
use super::error::{Position, Result};
use super::operator::needs_sign;
use super::syntax::{Expression, Form, Name};
use super::types::Type;
use crate::{Condition, Place, Segment, Value, Word};

#[derive(Clone, Copy, Debug)]
pub(super) enum Held {
    Constant(u64),
    /// Something that may be assigned to.
    Variable(Place),
    /// Bytes that may only be read. An integer may have fewer than its type.
    View(Place),
    /// A result that nothing else uses.
    Temporary(Word),
}

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub(super) kind: Type,
    pub(super) held: Held,
}

impl Operand {
    /// A literal, which is signed if it can be.
    pub(super) fn number(value: u64) -> Self {
        Self {
            kind: i64::try_from(value).map_or(Type::U64, |_| Type::I64),
            held: Held::Constant(value),
        }
    }

    pub(super) fn value(&self) -> Value {
        match self.held {
            Held::Constant(value) => value.into(),
            Held::Variable(place) | Held::View(place) => place.into(),
            Held::Temporary(word) => word.into(),
        }
    }

    /// Whether it may stand for a value of type `kind` with no cast.
    pub(super) fn suits(&self, kind: &Type) -> bool {
        match (&self.kind, kind) {
            (Type::Integer(_), Type::Integer(_)) => true,
            (Type::Integer(_), Type::Pointer(_)) => matches!(self.held, Held::Constant(0)),
            _ => self.kind == *kind,
        }
    }

    /// The same value as a `kind`, of which a narrower integer keeps the low bytes.
    fn cast(self, kind: Type) -> Self {
        let size = match kind {
            Type::Integer(integer) => integer.size(),
            Type::Pointer(_) => 8,
            Type::Array(..) | Type::Struct(_) => return self,
        };
        let held = match (self.held, self.value()) {
            (Held::Temporary(_), _) if size == 8 => self.held,
            (_, Value::Constant(value)) => Held::Constant(value & (u64::MAX >> (64 - 8 * size))),
            (_, Value::Place(place)) => Held::View(place.part(0, place.size().min(size))),
        };
        Self { kind, held }
    }
}

impl Compiler {
    /// Returns a word that holds `operand`, and may be changed.
    pub(super) fn temporary(&mut self, operand: &Operand) -> Word {
        if let Held::Temporary(word) = operand.held {
            return word;
        }
        let word = self.builder.word();
        self.builder.copy(word, operand.value());
        word
    }

    /// Returns the place that is `bytes` after `start`.
    pub(super) fn displaced(&mut self, start: Place, bytes: &Operand) -> Place {
        let word = match bytes.value() {
            Value::Constant(offset) => return start.part(offset, start.size()),
            Value::Place(place) => place.as_word().unwrap_or_else(|| self.temporary(bytes)),
        };
        self.builder.offset_by(start, word)
    }

    pub(super) fn integer(&mut self, expression: &Expression) -> Result<Operand> {
        let operand = self.expression(expression)?;
        match operand.kind {
            Type::Integer(_) => Ok(operand),
            kind => (expression.at).fail(format!("expected an integer, found `{kind}`")),
        }
    }

    /// Evaluates something that is to be stored in a `kind`.
    pub(super) fn converted(&mut self, expression: &Expression, kind: &Type) -> Result<Operand> {
        let operand = self.expression(expression)?;
        match operand.suits(kind) {
            true => Ok(operand.cast(kind.clone())),
            false => (expression.at).fail(format!("expected `{kind}`, found `{}`", operand.kind)),
        }
    }

    /// Returns where `pointer` points, and to what.
    pub(super) fn target(&mut self, pointer: &Operand, at: Position) -> Result<(Place, Type)> {
        let Type::Pointer(target) = &pointer.kind else {
            return at.fail(format!("expected a pointer, found `{}`", pointer.kind));
        };
        let place = self.displaced(Place::memory(0, 0), pointer);
        Ok((place, Type::clone(target)))
    }

    /// Evaluates an index, and returns it with a number that it cannot exceed.
    fn subscript(&mut self, index: &Expression) -> Result<(Operand, u64)> {
        let ceiling = |operand: &Operand| match operand.value() {
            Value::Constant(value) => value,
            Value::Place(place) => u64::MAX >> (64 - 8 * place.size().clamp(1, 8)),
        };
        if let Form::Binary("min", sides) = &index.form {
            let (left, right) = (self.integer(&sides[0])?, self.integer(&sides[1])?);
            let most = match needs_sign([&left, &right]) {
                true => u64::MAX,
                false => ceiling(&left).min(ceiling(&right)),
            };
            return Ok((self.arithmetic("min", left, right, index.at)?, most));
        }
        let number = self.integer(index)?;
        let most = ceiling(&number);
        Ok((number, most))
    }

    fn index(&mut self, [array, index]: &[Expression; 2], at: Position) -> Result<Operand> {
        let (array, (mut number, most)) = (self.expression(array)?, self.subscript(index)?);
        if let (&Type::Array(_, length), Value::Place(_)) = (&array.kind, number.value()) {
            if most >= length {
                // The check and the access use one copy, which no other client can change. As an
                // unsigned number, a negative index is too large.
                let word = self.temporary(&number);
                self.builder.require(Condition::less(word, length));
                number.held = Held::Temporary(word);
            }
        }
        let (start, element) = match (&array.kind, array.value(), number.held) {
            (Type::Array(_, length), _, Held::Constant(value)) if value >= *length => {
                return index
                    .at
                    .fail(format!("the array has only {length} elements"));
            }
            (Type::Array(element, _), Value::Place(place), _) => (place, Type::clone(element)),
            (Type::Pointer(_), ..) => self.target(&array, at)?,
            (kind, ..) => {
                return at.fail(format!("expected an array or a pointer, found `{kind}`"));
            }
        };
        let bytes = self.scaled(number, self.structs.layout(&element, at)?.size);
        let start = self.displaced(start, &bytes);
        self.variable(start, 0, element, at)
    }

    fn field(&mut self, whole: &Expression, name: &Name) -> Result<Operand> {
        let (whole, at) = (self.expression(whole)?, name.at);
        let (Type::Struct(kind), Value::Place(place)) = (&whole.kind, whole.value()) else {
            return at.fail(format!("`{}` has no fields", whole.kind));
        };
        match self.structs.record(kind, at)?.field(&name.text) {
            Some((offset, kind)) => self.variable(place, *offset, kind.clone(), at),
            None => at.fail(format!("`{}` has no field `{}`", whole.kind, name.text)),
        }
    }

    fn address(&mut self, of: &Expression, at: Position) -> Result<Operand> {
        let Operand { kind, held } = self.expression(of)?;
        let place = match held {
            Held::Variable(place) if place.segment() == Segment::Memory => place,
            Held::Variable(_) => {
                return at.fail(
                    "the adapter follows pointers only into registered memory, \
                     which holds the global variables",
                );
            }
            _ => return at.fail("only a variable has an address"),
        };
        let held = place.base.map_or(Held::Constant(place.offset), |base| {
            let word = self.builder.word();
            self.builder.copy(word, base);
            self.builder.add(word, place.offset);
            Held::Temporary(word)
        });
        let kind = Type::Pointer(kind.into());
        Ok(Operand { kind, held })
    }

    fn size_of(&mut self, kind: &Type, at: Position) -> Result<Operand> {
        Ok(Operand::number(self.structs.layout(kind, at)?.size).cast(Type::U64))
    }

    pub(super) fn expression(&mut self, expression: &Expression) -> Result<Operand> {
        let at = expression.at;
        self.check(at)?;
        match &expression.form {
            Form::Number(value) => Ok(Operand::number(*value)),
            Form::Name(name) => self.look_up(name, at),
            Form::Field(whole, name) => self.field(whole, name),
            Form::Binary("[", sides) => self.index(sides, at),
            Form::Unary("&", inner) => self.address(inner, at),
            Form::Unary("*", inner) => {
                let pointer = self.expression(inner)?;
                let (place, kind) = self.target(&pointer, at)?;
                self.variable(place, 0, kind, at)
            }
            Form::Unary("sizeof", inner) => {
                let end = self.builder.label();
                self.builder.jump(end);
                let kind = self.expression(inner)?.kind;
                self.builder.bind(end);
                self.size_of(&kind, at)
            }
            Form::SizeOfType(name) => {
                let kind = self.resolve(name)?;
                self.size_of(&kind, at)
            }
            Form::Cast(name, inner) => {
                let (kind, operand) = (self.resolve(name)?, self.expression(inner)?);
                match kind.is_scalar() && operand.kind.is_scalar() {
                    true => Ok(operand.cast(kind)),
                    false => at.fail(format!("cannot cast `{}` to `{kind}`", operand.kind)),
                }
            }
            Form::Unary("!", _)
            | Form::Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "&&" | "||", _) => {
                self.truth(expression)
            }
            Form::Unary(operator, inner) => self.unary(operator, inner),
            Form::Binary(operator, sides) => {
                let (left, right) = (self.expression(&sides[0])?, self.expression(&sides[1])?);
                self.arithmetic(operator, left, right, at)
            }
        }
    }
}
