// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The code generator's state, and its handling of names, declarations and initialisers.

use std::collections::HashMap;

use super::error::{Error, Position, Result};
use super::operand::{Operand, Storage};
use super::replies::{Replies, Reply};
use super::syntax::{Base, Declaration, Definition, Expression, File, Initialiser, Name, TypeName};
use super::types::{Record, Structs, Type};
use super::{Symbol, Unit};
use crate::{Builder, Loop, Place};

/// The address of the first global variable. Address 0 is left unused, for the null pointer.
const FIRST_ADDRESS: u64 = 8;

/// The offset, the type and the expression of one value in an initialiser.
pub(super) type Part<'a> = (u64, Type, &'a Expression);

pub(super) struct Compiler {
    pub(super) builder: Builder,
    pub(super) structs: Structs,
    /// The names that are in scope, with the outermost scope first.
    pub(super) scopes: Vec<HashMap<String, Operand>>,
    pub(super) loops: Vec<Loop>,
    pub(super) replies: Vec<Reply>,
}

impl Compiler {
    pub(super) fn declare(&mut self, name: &Name, operand: Operand) -> Result {
        let scope = self.scopes.last_mut();
        match scope.and_then(|scope| scope.insert(name.text.clone(), operand)) {
            None => Ok(()),
            Some(_) => name.at.fail(format!("there is already a `{}`", name.text)),
        }
    }

    pub(super) fn look_up(&self, name: &str, at: Position) -> Result<Operand> {
        match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(operand) => Ok(operand.clone()),
            None => at.fail(format!("`{name}` is not declared")),
        }
    }

    /// Returns the variable of type `ty` that is at `offset` in `whole`.
    pub(super) fn variable(
        &self,
        whole: Place,
        offset: u64,
        ty: Type,
        at: Position,
    ) -> Result<Operand> {
        let size = self.structs.layout(&ty, at)?.size;
        let place = whole.part(offset, size.try_into().unwrap_or(u32::MAX));
        Ok(Operand {
            ty,
            storage: Storage::Variable(place),
        })
    }

    fn constant(operand: &Operand, at: Position) -> Result<u64> {
        (operand.value().constant()).map_or_else(|| at.fail("this must be a constant"), Ok)
    }

    /// Converts a type as it is written in the source to a [`Type`].
    pub(super) fn resolve(&mut self, name: &TypeName) -> Result<Type> {
        let mut ty = match &name.base {
            Base::Integer(integer) => Type::Integer(*integer),
            Base::Struct(name) => self.structs.named(name)?,
        };
        for _ in 0..name.pointers {
            ty = Type::Pointer(ty.into());
        }
        for length in name.lengths.iter().rev() {
            ty = match Self::constant(&self.integer(length)?, length.at)? {
                0 => return length.at.fail("an array needs at least one element"),
                count => Type::Array(ty.into(), count),
            };
        }
        Ok(ty)
    }

    /// Appends the values in `initialiser` to `parts`, for an object of type `ty` at `offset`.
    pub(super) fn flatten<'a>(
        &self,
        initialiser: &'a Initialiser,
        (offset, ty): (u64, &Type),
        parts: &mut Vec<Part<'a>>,
    ) -> Result {
        let (at, items) = match initialiser {
            Initialiser::Value(value) => {
                parts.push((offset, ty.clone(), value));
                return Ok(());
            }
            Initialiser::List(at, items) => (*at, items),
        };
        for (index, item) in items.iter().enumerate() {
            let part = match ty {
                Type::Array(element, length) if (index as u64) < *length => {
                    let size = self.structs.layout(element, at)?.size;
                    Some((index as u64 * size, Type::clone(element)))
                }
                Type::Struct(name) => self.structs.record(name, at)?.fields.get(index).cloned(),
                _ => None,
            };
            let Some((start, part)) = part else {
                return at.fail(format!("this list has too many values for `{ty}`"));
            };
            self.flatten(item, (offset + start, &part), parts)?;
        }
        Ok(())
    }

    /// Adds `item` to `record` as its next field, and returns the field's symbol and type.
    fn lay_out(&mut self, item: &Declaration, record: &mut Record) -> Result<(Symbol, Type)> {
        let ty = self.resolve(&item.ty)?;
        let layout = self.structs.layout(&ty, item.ty.at)?;
        let symbol = Symbol {
            name: item.name.text.clone(),
            offset: record.add(&item.name, ty.clone(), layout)?,
            size: layout.size,
        };
        Ok((symbol, ty))
    }

    fn define_struct(&mut self, name: &Name, fields: &[Declaration]) -> Result {
        if fields.is_empty() {
            return name.at.fail("a struct needs at least one field");
        }
        self.structs.begin(name)?;
        let mut record = Record::starting_at(0);
        for field in fields {
            self.lay_out(field, &mut record)?;
        }
        self.structs.complete(name, record);
        Ok(())
    }

    /// Evaluates a global variable's initialiser, and returns each value's address and bytes.
    fn contents(&mut self, value: &Initialiser, of: (u64, &Type)) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut parts = Vec::new();
        self.flatten(value, of, &mut parts)?;
        let bytes = |(address, ty, value): Part<'_>| {
            let number = Self::constant(&self.converted(value, &ty)?, value.at)?;
            let size = self.structs.layout(&ty, value.at)?.size;
            let bytes = number.to_le_bytes().into_iter().zip(0..size);
            Ok((address, bytes.map(|(byte, _)| byte).collect()))
        };
        parts.into_iter().map(bytes).collect()
    }

    /// Starts building the program, declares the parameters of `main`, and returns their symbols.
    fn enter_main(&mut self, parameters: &[Declaration]) -> Result<Vec<Symbol>> {
        let mut record = Record::starting_at(0);
        let laid_out = (parameters.iter()).map(|parameter| self.lay_out(parameter, &mut record));
        let laid_out: Vec<_> = laid_out.collect::<Result<_>>()?;
        self.builder = Builder::new(record.layout().size.try_into().unwrap_or(u32::MAX));
        self.scopes.push(HashMap::new());
        for (Declaration { name, .. }, (symbol, ty)) in parameters.iter().zip(&laid_out) {
            let request = self.builder.request();
            let variable = self.variable(request, symbol.offset, ty.clone(), name.at)?;
            self.declare(name, variable)?;
            self.check_limits(name.at)?;
        }
        Ok(laid_out.into_iter().map(|(symbol, _)| symbol).collect())
    }

    /// Reports an error at `at` if the program built so far exceeds a limit.
    pub(super) fn check_limits(&self, at: Position) -> Result {
        self.builder.check_limits().or_else(|limit| at.fail(limit))
    }
}

pub(super) fn compile(file: &File, constants: &[(&str, u64)]) -> Result<Unit> {
    let mut compiler = Compiler {
        builder: Builder::new(0),
        structs: Structs::default(),
        scopes: vec![[("NULL".into(), Operand::number(0))].into()],
        loops: Vec::new(),
        replies: Vec::new(),
    };
    let mut given: HashMap<_, _> = constants.iter().copied().collect();
    let mut memory = Record::starting_at(FIRST_ADDRESS);
    let (mut globals, mut initial_data) = (Vec::new(), Vec::new());
    for definition in &file.definitions {
        match definition {
            Definition::Constant(name, value) => {
                let own = compiler.expression(value)?;
                Compiler::constant(&own, value.at)?;
                let value = given.remove(&*name.text).map_or(own, Operand::number);
                compiler.declare(name, value)?;
            }
            Definition::Struct(name, fields) => compiler.define_struct(name, fields)?,
            Definition::Global(item, value) => {
                let (symbol, ty) = compiler.lay_out(item, &mut memory)?;
                let (start, at) = (Place::memory(0, 0), item.name.at);
                let variable = compiler.variable(start, symbol.offset, ty.clone(), at)?;
                compiler.declare(&item.name, variable)?;
                if let Some(value) = value {
                    initial_data.extend(compiler.contents(value, (symbol.offset, &ty))?);
                }
                globals.push(symbol);
            }
        }
    }
    if let Some(name) = given.keys().min() {
        let message = format!("there is no `const {name}` to give a value to");
        return Err(Error::new(None, message));
    }
    let arguments = compiler.enter_main(&file.parameters)?;
    compiler.statement(&file.body)?;
    compiler.builder.set_line(0);
    let program = compiler.builder.finish();
    Ok(Unit {
        program: program.or_else(|limit| file.body.at.fail(limit))?,
        arguments,
        globals,
        memory_size: memory.layout().size,
        initial_data,
        replies: Replies {
            structs: compiler.structs,
            statements: compiler.replies,
            memory_size: memory.layout().size,
        },
    })
}
