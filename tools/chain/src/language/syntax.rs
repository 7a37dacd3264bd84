// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A source file as a tree. No part of it is deeper than `MAX_NESTING`, so walks may recurse.

use super::error::Position;
use super::types::Integer;

#[derive(Debug)]
pub(super) struct Name {
    pub(super) text: String,
    pub(super) at: Position,
}

#[derive(Debug)]
pub(super) enum Base {
    Integer(Integer),
    Struct(Name),
}

/// Arrays of pointers to the base, where there may be none of either.
#[derive(Debug)]
pub(super) struct TypeName {
    pub(super) base: Base,
    pub(super) pointers: u32,
    /// The outermost first.
    pub(super) lengths: Vec<Expression>,
    pub(super) at: Position,
}

#[derive(Debug)]
pub(super) struct Declaration {
    pub(super) kind: TypeName,
    pub(super) name: Name,
}

#[derive(Debug)]
pub(super) enum Initialiser {
    Value(Expression),
    List(Position, Vec<Initialiser>),
}

#[derive(Debug)]
pub(super) struct Expression {
    pub(super) form: Form,
    /// Where its operator is.
    pub(super) at: Position,
    pub(super) depth: u32,
}

#[derive(Debug)]
pub(super) enum Form {
    Number(u64),
    Name(String),
    Unary(&'static str, Box<Expression>),
    /// Also `min`, `max` and `[`.
    Binary(&'static str, Box<[Expression; 2]>),
    Field(Box<Expression>, Name),
    Cast(Box<TypeName>, Box<Expression>),
    SizeOfType(Box<TypeName>),
}

#[derive(Debug)]
pub(super) struct Statement {
    pub(super) action: Action,
    pub(super) at: Position,
}

#[derive(Debug)]
pub(super) enum Action {
    Declare(Declaration, Option<Initialiser>),
    /// With `=`, `+` or `-`.
    Assign(&'static str, Expression, Expression),
    /// The arms of an `if` and its `else if`s, and what runs if none does.
    If(Vec<(Expression, Statement)>, Option<Box<Statement>>),
    While(Expression, Box<Statement>),
    Break,
    Continue,
    Reply(Vec<Expression>),
    Block(Vec<Statement>),
}

#[derive(Debug)]
pub(super) enum Definition {
    Constant(Name, Expression),
    Struct(Name, Vec<Declaration>),
    Global(Declaration, Option<Initialiser>),
}

#[derive(Debug)]
pub(super) struct File {
    pub(super) definitions: Vec<Definition>,
    pub(super) parameters: Vec<Declaration>,
    pub(super) body: Statement,
}
