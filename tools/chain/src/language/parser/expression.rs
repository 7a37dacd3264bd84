// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Expressions, with C's precedence.

use super::{NO_CALLS, Parser};
use crate::language::error::{Position, Result};
use crate::language::lexer::Kind;
use crate::language::syntax::{Expression, Form};

/// Those that bind least come first.
const LEVELS: &[&[&str]] = &[
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

fn node(form: Form, at: Position) -> Result<Expression> {
    let depth = 1 + match &form {
        Form::Number(_) | Form::Name(_) | Form::SizeOfType(_) => 0,
        Form::Unary(_, inner) | Form::Field(inner, _) | Form::Cast(_, inner) => inner.depth,
        Form::Binary(_, sides) => sides[0].depth.max(sides[1].depth),
    };
    Parser::check_depth(depth, at).map(|()| Expression { form, at, depth })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        self.binary(0)
    }

    fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.accept(choice))
    }

    /// Parses operands, and the operators between them whose level is `lowest` or above.
    fn binary(&mut self, lowest: usize) -> Result<Expression> {
        let mut left = self.nested(Self::unary)?;
        loop {
            let at = self.at();
            let mut levels = LEVELS.iter().enumerate().skip(lowest);
            let Some((level, operator)) =
                levels.find_map(|(level, operators)| Some((level, self.one_of(operators)?)))
            else {
                return Ok(left);
            };
            let right = self.nested(|parser| parser.binary(level + 1))?;
            left = node(Form::Binary(operator, [left, right].into()), at)?;
        }
    }

    fn unary(&mut self) -> Result<Expression> {
        let at = self.at();
        let parenthesised_type = |ahead| self.text(ahead) == "(" && self.starts_type(ahead + 1);
        let (cast, size_of) = (parenthesised_type(0), parenthesised_type(1));
        let form = if size_of && self.accept("sizeof") {
            self.advance();
            let kind = self.type_name()?;
            self.expect(")")?;
            Form::SizeOfType(kind.into())
        } else if let Some(operator) = self.one_of(&["-", "!", "~", "*", "&", "sizeof"]) {
            Form::Unary(operator, self.nested(Self::unary)?.into())
        } else if cast {
            self.advance();
            let kind = self.type_name()?;
            self.expect(")")?;
            Form::Cast(kind.into(), self.nested(Self::unary)?.into())
        } else {
            return self.postfix();
        };
        node(form, at)
    }

    fn postfix(&mut self) -> Result<Expression> {
        let mut left = self.primary()?;
        loop {
            let at = self.at();
            let form = match self.one_of(&["[", ".", "->", "("]) {
                None => return Ok(left),
                Some("[") => {
                    let index = self.expression()?;
                    self.expect("]")?;
                    Form::Binary("[", [left, index].into())
                }
                Some(".") => Form::Field(left.into(), self.name()?),
                Some("->") => {
                    let target = node(Form::Unary("*", left.into()), at)?;
                    Form::Field(target.into(), self.name()?)
                }
                Some(_) => return left.at.fail(NO_CALLS),
            };
            left = node(form, at)?;
        }
    }

    fn primary(&mut self) -> Result<Expression> {
        let at = self.at();
        let form = if let Some(function) = self.one_of(&["min", "max"]) {
            self.expect("(")?;
            match <[_; 2]>::try_from(self.list(")", Self::expression)?) {
                Ok(sides) => Form::Binary(function, sides.into()),
                Err(_) => return at.fail(format!("`{function}` takes two numbers")),
            }
        } else if self.accept("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        } else if let Kind::Number(number) = self.tokens[0].kind {
            self.advance();
            Form::Number(number)
        } else {
            Form::Name(self.name().or_else(|_| self.expected("a value"))?.text)
        };
        node(form, at)
    }
}
