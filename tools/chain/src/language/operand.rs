// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Operands: the typed values that expressions compile to, and their conversions.

use super::types::Type;
use crate::{Place, Value, Word};

/// Where the value of an operand is stored.
#[derive(Clone, Copy, Debug)]
pub(super) enum Storage {
    Constant(u64),
    /// An lvalue, which may be assigned to.
    Variable(Place),
    /// Bytes that may only be read. For an integer, the place may be narrower than the type.
    View(Place),
    /// An intermediate result, which its one user may overwrite.
    Temporary(Word),
}

/// The result of compiling an expression.
#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub(super) ty: Type,
    pub(super) storage: Storage,
}

impl Operand {
    /// Returns an integer literal. Its type is `i64` if the value fits, and otherwise `u64`.
    pub(super) fn number(value: u64) -> Self {
        Self {
            ty: i64::try_from(value).map_or(Type::U64, |_| Type::I64),
            storage: Storage::Constant(value),
        }
    }

    pub(super) fn value(&self) -> Value {
        match self.storage {
            Storage::Constant(value) => value.into(),
            Storage::Variable(place) | Storage::View(place) => place.into(),
            Storage::Temporary(word) => word.into(),
        }
    }

    /// Returns whether the operand converts to the type `ty` without a cast.
    pub(super) fn converts_to(&self, ty: &Type) -> bool {
        match (&self.ty, ty) {
            (Type::Integer(_), Type::Integer(_)) => true,
            (Type::Integer(_), Type::Pointer(_)) => matches!(self.storage, Storage::Constant(0)),
            _ => self.ty == *ty,
        }
    }

    /// Converts the operand to the type `ty`. A narrower integer keeps the low bytes.
    pub(super) fn cast(self, ty: Type) -> Self {
        let size = match ty {
            Type::Integer(integer) => integer.size(),
            Type::Pointer(_) => 8,
            Type::Array(..) | Type::Struct(_) => return self,
        };
        let storage = match (self.storage, self.value()) {
            (Storage::Temporary(_), _) if size == 8 => self.storage,
            (_, Value::Constant(value)) => Storage::Constant(value & (u64::MAX >> (64 - 8 * size))),
            (_, Value::Place(place)) => Storage::View(place.part(0, place.size().min(size))),
        };
        Self { ty, storage }
    }
}

/// Returns the type in which an operator on `sides` is computed.
pub(super) fn common_type(sides: [&Operand; 2]) -> Type {
    let is_unsigned = |side: &&Operand| matches!(side.ty, Type::U64 | Type::Pointer(_));
    match sides.iter().any(is_unsigned) {
        true => Type::U64,
        false => Type::I64,
    }
}

/// Returns whether two operands must be compared as signed numbers, because their common type is
/// `i64` and one of them may be negative.
pub(super) fn compares_signed(sides: [&Operand; 2]) -> bool {
    let may_be_negative = |side: &&Operand| match side.storage {
        Storage::Constant(value) => i64::try_from(value).is_err(),
        _ => side.ty == Type::I64,
    };
    common_type(sides) == Type::I64 && sides.iter().any(may_be_negative)
}
