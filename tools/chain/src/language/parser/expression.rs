// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parser for expressions, whose operators have C's precedence.

use super::{NO_CALLS, Parser};
use crate::language::error::{Position, Result};
use crate::language::lexer::TokenKind;
use crate::language::syntax::{Expression, ExpressionKind};

/// The binary operators by precedence level, from the loosest to the tightest.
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

/// Creates an expression node, and fails if the tree becomes too deep.
fn node(kind: ExpressionKind, at: Position) -> Result<Expression> {
    let depth = 1 + match &kind {
        ExpressionKind::Number(_) | ExpressionKind::Name(_) | ExpressionKind::SizeOfType(_) => 0,
        ExpressionKind::Unary(_, inner)
        | ExpressionKind::Field(inner, _)
        | ExpressionKind::Cast(_, inner) => inner.depth,
        ExpressionKind::Binary(_, sides) => sides[0].depth.max(sides[1].depth),
    };
    Parser::check_depth(depth, at).map(|()| Expression { kind, at, depth })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        self.binary(0)
    }

    fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.accept(choice))
    }

    /// Parses an expression whose binary operators have the precedence level `lowest` or above.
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
            left = node(ExpressionKind::Binary(operator, [left, right].into()), at)?;
        }
    }

    fn unary(&mut self) -> Result<Expression> {
        let at = self.at();
        let parenthesised_type = |ahead| self.text(ahead) == "(" && self.starts_type(ahead + 1);
        let (cast, size_of) = (parenthesised_type(0), parenthesised_type(1));
        let kind = if size_of && self.accept("sizeof") {
            self.advance();
            let ty = self.type_name()?;
            self.expect(")")?;
            ExpressionKind::SizeOfType(ty.into())
        } else if let Some(operator) = self.one_of(&["-", "!", "~", "*", "&", "sizeof"]) {
            ExpressionKind::Unary(operator, self.nested(Self::unary)?.into())
        } else if cast {
            self.advance();
            let ty = self.type_name()?;
            self.expect(")")?;
            ExpressionKind::Cast(ty.into(), self.nested(Self::unary)?.into())
        } else {
            return self.postfix();
        };
        node(kind, at)
    }

    fn postfix(&mut self) -> Result<Expression> {
        let mut left = self.primary()?;
        loop {
            let at = self.at();
            let kind = match self.one_of(&["[", ".", "->", "("]) {
                None => return Ok(left),
                Some("[") => {
                    let index = self.expression()?;
                    self.expect("]")?;
                    ExpressionKind::Binary("[", [left, index].into())
                }
                Some(".") => ExpressionKind::Field(left.into(), self.name()?),
                Some("->") => {
                    let target = node(ExpressionKind::Unary("*", left.into()), at)?;
                    ExpressionKind::Field(target.into(), self.name()?)
                }
                Some(_) => return left.at.fail(NO_CALLS),
            };
            left = node(kind, at)?;
        }
    }

    fn primary(&mut self) -> Result<Expression> {
        let at = self.at();
        let kind = if let Some(function) = self.one_of(&["min", "max"]) {
            self.expect("(")?;
            match <[_; 2]>::try_from(self.list(")", Self::expression)?) {
                Ok(sides) => ExpressionKind::Binary(function, sides.into()),
                Err(_) => return at.fail(format!("`{function}` takes two numbers")),
            }
        } else if self.accept("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        } else if let TokenKind::Number(number) = self.tokens[0].kind {
            self.advance();
            ExpressionKind::Number(number)
        } else {
            ExpressionKind::Name(self.name().or_else(|_| self.expected("a value"))?.text)
        };
        node(kind, at)
    }
}
