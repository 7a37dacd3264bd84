// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Code generation for statements.

use std::collections::HashMap;

use super::compiler::Compiler;
use super::error::{Position, Result};
use super::operand::{Operand, Storage};
use super::replies::{Range, Reply};
use super::syntax::{Declaration, Expression, Initialiser, Statement, StatementKind};
use crate::{Loop, Place, Value};

impl Compiler {
    /// Compiles `statements` in a new scope.
    fn block(&mut self, statements: &[Statement]) -> Result {
        let mark = self.builder.mark();
        self.scopes.push(HashMap::new());
        (statements.iter()).try_for_each(|statement| self.statement(statement))?;
        self.scopes.pop();
        self.builder.release(mark);
        Ok(())
    }

    fn body(&mut self, statement: &Statement) -> Result {
        self.block(std::slice::from_ref(statement))
    }

    /// Declares a local variable, and initialises it with `value` or with zeros.
    fn local(&mut self, item: &Declaration, value: Option<&Initialiser>) -> Result {
        let (ty, at) = (self.resolve(&item.ty)?, item.name.at);
        let size = self.structs.layout(&ty, at)?.size;
        let size = size.try_into().unwrap_or(u32::MAX);
        let place = if let Some(Initialiser::Value(value)) = value {
            let value = self.converted(value, &ty)?;
            match value.storage {
                Storage::Temporary(word) => word.into(),
                _ => {
                    let place = self.builder.variable(size);
                    self.builder.copy(place, value.value());
                    place
                }
            }
        } else {
            let (place, mut parts) = (self.builder.variable(size), Vec::new());
            self.builder.copy(place, 0);
            if let Some(list) = value {
                self.flatten(list, (0, &ty), &mut parts)?;
            }
            for (offset, ty, value) in parts {
                self.assign("=", &self.variable(place, offset, ty, at)?, value, at)?;
            }
            place
        };
        self.declare(&item.name, self.variable(place, 0, ty, at)?)
    }

    fn assign(&mut self, operator: &str, to: &Operand, value: &Expression, at: Position) -> Result {
        let Storage::Variable(place) = to.storage else {
            return at.fail("only a variable can be assigned to");
        };
        let mark = self.builder.mark();
        if operator == "=" {
            let value = self.converted(value, &to.ty)?;
            self.builder.copy(place, value.value());
        } else {
            let value = self.expression(value)?;
            let change = self.addend(to, value, at)?.1.value();
            let word = match place.size() {
                8 => place,
                _ => self.temporary(to).into(),
            };
            match operator {
                "+" => self.builder.add(word, change),
                _ => self.builder.subtract(word, change),
            }
            if word != place {
                self.builder.copy(place, word);
            }
        }
        self.builder.release(mark);
        Ok(())
    }

    fn conditional(
        &mut self,
        arms: &[(Expression, Statement)],
        otherwise: Option<&Statement>,
    ) -> Result {
        let end = self.builder.label();
        for (test, body) in arms {
            self.builder.set_line(test.at.line);
            // A taken branch wastes the rest of its page. So for `if (test) break;`, the branch is
            // taken to leave the loop, and staying in the loop falls through.
            if let (StatementKind::Break, Some(inner)) = (&body.kind, self.loops.last()) {
                self.branch(test, true, inner.end)?;
                continue;
            }
            let next = self.builder.label();
            self.branch(test, false, next)?;
            self.body(body)?;
            self.builder.jump(end);
            self.builder.bind(next);
        }
        otherwise.map_or(Ok(()), |body| self.body(body))?;
        self.builder.bind(end);
        Ok(())
    }

    fn while_loop(&mut self, test: &Expression, body: &Statement) -> Result {
        let (next, end) = (self.builder.label(), self.builder.label());
        self.builder.bind(next);
        self.branch(test, false, end)?;
        self.loops.push(Loop { next, end });
        self.body(body)?;
        self.loops.pop();
        self.builder.jump(next);
        self.builder.bind(end);
        Ok(())
    }

    fn reply_value(&mut self, value: &Expression) -> Result {
        let operand = self.expression(value)?;
        let value = match operand.value() {
            Value::Place(place) if operand.ty.is_scalar() && place.size() < 8 => {
                self.temporary(&operand).into()
            }
            value => value,
        };
        self.builder.reply(value);
        self.replies.push(match value {
            Value::Constant(number) => Reply::Constant(operand.ty, number),
            Value::Place(place) => Reply::Ranges(vec![Range {
                ty: operand.ty,
                length: u64::from(place.size()).into(),
            }]),
        });
        Ok(())
    }

    /// Compiles one pair of a pointer and a length among the arguments of `reply`.
    fn range(&mut self, start: &Expression, length: &Expression) -> Result<(Place, Range)> {
        let pointer = self.expression(start)?;
        let (start, ty) = self.dereference(&pointer, start.at)?;
        let length = self.integer(length)?.value();
        Ok((start, Range { ty, length }))
    }

    fn reply(&mut self, arguments: &[Expression], at: Position) -> Result {
        match arguments {
            [] => self.builder.reply(Place::memory(0, 0)),
            [value] => self.reply_value(value)?,
            [start, length] => {
                let (start, range) = self.range(start, length)?;
                self.builder.reply_bytes(start, range.length);
                self.replies.push(Reply::Ranges(vec![range]));
            }
            [start, length, second_start, second_length] => {
                let (start, first) = self.range(start, length)?;
                let (second_start, second) = self.range(second_start, second_length)?;
                (self.builder).reply_gathered((start, first.length), (second_start, second.length));
                self.replies.push(Reply::Ranges(vec![first, second]));
            }
            _ => {
                return at.fail(
                    "`reply` takes nothing, a value, or one or two pairs of a pointer and a length",
                );
            }
        }
        Ok(())
    }

    pub(super) fn statement(&mut self, statement: &Statement) -> Result {
        let (at, mark) = (statement.at, self.builder.mark());
        self.builder.set_line(at.line);
        match (&statement.kind, self.loops.last().copied()) {
            (StatementKind::Declare(item, value), _) => {
                self.local(item, value.as_ref())?;
                return self.check_limits(at);
            }
            (StatementKind::Assign(operator, to, value), _) => {
                let to = self.expression(to)?;
                self.assign(operator, &to, value, at)?;
            }
            (StatementKind::If(arms, otherwise), _) => {
                self.conditional(arms, otherwise.as_deref())?
            }
            (StatementKind::While(test, body), _) => self.while_loop(test, body)?,
            (StatementKind::Break, Some(inner)) => self.builder.break_from(inner),
            (StatementKind::Continue, Some(inner)) => self.builder.continue_with(inner),
            (StatementKind::Break | StatementKind::Continue, None) => {
                return at.fail("this is in no `while`");
            }
            (StatementKind::Reply(arguments), _) => self.reply(arguments, at)?,
            (StatementKind::Block(statements), _) => self.block(statements)?,
        }
        self.builder.release(mark);
        self.check_limits(at)
    }
}
