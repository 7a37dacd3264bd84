// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Names, declarations and initialisers.

use std::collections::HashMap;

use super::error::{Error, Position, Result};
use super::expression::{Held, Operand};
use super::replies::{Replies, Reply};
use super::syntax::{Base, Declaration, Definition, Expression, File, Initialiser, Name, TypeName};
use super::types::{Record, Structs, Type};
use super::{Symbol, Unit};
use crate::{Builder, Loop, Place};

/// No variable is at address 0, so that a null pointer differs from every other.
const FIRST_ADDRESS: u64 = 8;

/// An initialiser's value, with its offset and type.
pub(super) type Part<'a> = (u64, Type, &'a Expression);

pub(super) struct Compiler {
    pub(super) builder: Builder,
    pub(super) structs: Structs,
    /// The outermost first.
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

    /// Returns the part of `whole` that is at `offset` and of type `kind`, as a variable.
    pub(super) fn variable(
        &self,
        whole: Place,
        offset: u64,
        kind: Type,
        at: Position,
    ) -> Result<Operand> {
        let size = self.structs.layout(&kind, at)?.size;
        let place = whole.part(offset, size.try_into().unwrap_or(u32::MAX));
        Ok(Operand {
            kind,
            held: Held::Variable(place),
        })
    }

    fn constant(operand: &Operand, at: Position) -> Result<u64> {
        match operand.held {
            Held::Constant(value) => Ok(value),
            _ => at.fail("this must be a constant"),
        }
    }

    pub(super) fn resolve(&mut self, name: &TypeName) -> Result<Type> {
        let mut kind = match &name.base {
            Base::Integer(integer) => Type::Integer(*integer),
            Base::Struct(name) => self.structs.named(name)?,
        };
        for _ in 0..name.pointers {
            kind = Type::Pointer(kind.into());
        }
        for length in name.lengths.iter().rev() {
            kind = match Self::constant(&self.integer(length)?, length.at)? {
                0 => return length.at.fail("an array needs at least one element"),
                count => Type::Array(kind.into(), count),
            };
        }
        Ok(kind)
    }

    /// Appends to `parts` the values that `initialiser` has for a `kind` at `offset`.
    pub(super) fn flatten<'a>(
        &self,
        initialiser: &'a Initialiser,
        (offset, kind): (u64, &Type),
        parts: &mut Vec<Part<'a>>,
    ) -> Result {
        let (at, items) = match initialiser {
            Initialiser::Value(value) => {
                parts.push((offset, kind.clone(), value));
                return Ok(());
            }
            Initialiser::List(at, items) => (*at, items),
        };
        for (index, item) in items.iter().enumerate() {
            let part = match kind {
                Type::Array(element, length) if (index as u64) < *length => {
                    let size = self.structs.layout(element, at)?.size;
                    Some((index as u64 * size, Type::clone(element)))
                }
                Type::Struct(name) => self.structs.record(name, at)?.fields.get(index).cloned(),
                _ => None,
            };
            let Some((start, part)) = part else {
                return at.fail(format!("this list has too many values for `{kind}`"));
            };
            self.flatten(item, (offset + start, &part), parts)?;
        }
        Ok(())
    }

    /// Adds a declaration to `record`.
    fn lay_out(&mut self, item: &Declaration, record: &mut Record) -> Result<(Symbol, Type)> {
        let kind = self.resolve(&item.kind)?;
        let layout = self.structs.layout(&kind, item.kind.at)?;
        let symbol = Symbol {
            name: item.name.text.clone(),
            offset: record.add(&item.name, kind.clone(), layout)?,
            size: layout.size,
        };
        Ok((symbol, kind))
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

    /// Returns the bytes that an initialiser gives a global variable, by address.
    fn contents(&mut self, value: &Initialiser, of: (u64, &Type)) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut parts = Vec::new();
        self.flatten(value, of, &mut parts)?;
        let bytes = |(address, kind, value): Part<'_>| {
            let number = Self::constant(&self.converted(value, &kind)?, value.at)?;
            let size = self.structs.layout(&kind, value.at)?.size;
            let bytes = number.to_le_bytes().into_iter().zip(0..size);
            Ok((address, bytes.map(|(byte, _)| byte).collect()))
        };
        parts.into_iter().map(bytes).collect()
    }

    /// Starts the program, and returns its arguments.
    fn enter_main(&mut self, parameters: &[Declaration]) -> Result<Vec<Symbol>> {
        let mut record = Record::starting_at(0);
        let laid_out = (parameters.iter()).map(|parameter| self.lay_out(parameter, &mut record));
        let laid_out: Vec<_> = laid_out.collect::<Result<_>>()?;
        self.builder = Builder::new(record.layout().size.try_into().unwrap_or(u32::MAX));
        self.scopes.push(HashMap::new());
        for (Declaration { name, .. }, (symbol, kind)) in parameters.iter().zip(&laid_out) {
            let request = self.builder.request();
            self.declare(
                name,
                self.variable(request, symbol.offset, kind.clone(), name.at)?,
            )?;
            self.check(name.at)?;
        }
        Ok(laid_out.into_iter().map(|(symbol, _)| symbol).collect())
    }

    /// Fails if the program has become too large.
    pub(super) fn check(&self, at: Position) -> Result {
        self.builder
            .check_limits()
            .map_err(|limit| Error::new(at, limit))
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
                let (symbol, kind) = compiler.lay_out(item, &mut memory)?;
                let (start, at) = (Place::memory(0, 0), item.name.at);
                let variable = compiler.variable(start, symbol.offset, kind.clone(), at)?;
                compiler.declare(&item.name, variable)?;
                if let Some(value) = value {
                    initial_data.extend(compiler.contents(value, (symbol.offset, &kind))?);
                }
                globals.push(symbol);
            }
        }
    }
    if let Some(name) = given.keys().min() {
        return Position::START.fail(format!("there is no `const {name}` to give a value to"));
    }
    let arguments = compiler.enter_main(&file.parameters)?;
    compiler.statement(&file.body)?;
    compiler.builder.set_line(0);
    let program = compiler.builder.finish();
    Ok(Unit {
        program: program.map_err(|limit| Error::new(file.body.at, limit))?,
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
