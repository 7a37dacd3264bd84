// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A generator of random programs, a printer for their source, and a reference interpreter. They
//! share no code with the compiler.

use std::fmt::{self, Display};

use fastrand::Rng;

/// An integer type's name, its size in bytes, and whether it is signed.
type IntType = (&'static str, usize, bool);

const INT_TYPES: [IntType; 5] = [
    ("u64", 8, false),
    ("i64", 8, true),
    ("u32", 4, false),
    ("u16", 2, false),
    ("u8", 1, false),
];
/// The offsets of a cell's integer fields, one of each type. A pointer and an array of `u64` follow
/// them.
const OFFSETS: [usize; 5] = [0, 8, 16, 20, 22];
const NEXT: usize = 24;
const ARRAY: usize = 32;
pub(super) const CELL: usize = 56;
/// The address of the four global cells. The interpreter keeps all other variables after them.
pub(super) const CELLS: usize = 8;
const OWN: usize = CELLS + 4 * CELL;
/// The address of the arguments, which have the same layout as a cell's integer fields.
const ARGUMENTS: usize = OWN + 2 * CELL;
const POINTER: usize = ARGUMENTS + NEXT;

const PRELUDE: &str = "
struct cell { u64 f0; i64 f1; u32 f2; u16 f3; u8 f4; struct cell *next; u64 array[3]; };
struct cell cells[4];
void main(u64 a0, i64 a1, u32 a2, u16 a3, u8 a4) {
struct cell own[2] = {cells[0], cells[1]};
struct cell *p = &cells[2];
";

enum Pointer {
    Variable,
    Next(Box<Cell>),
    Address(Box<Value>),
    /// A pointer to the cell that is this many places before the last.
    Back(Box<Value>),
}

enum Cell {
    Global(Box<Value>),
    Own(Box<Value>),
    At(Pointer),
}

enum Variable {
    Argument(usize),
    Field(Cell, usize),
    Element(Cell, Box<Value>),
}

enum Value {
    Literal(u64),
    Load(Variable),
    Unary(&'static str, Box<Value>),
    Binary(&'static str, Box<[Value; 2]>),
    Cast(IntType, Box<Value>),
    SameCells(Box<[Cell; 2]>),
    Before(Box<[Pointer; 2]>),
}

enum Statement {
    Assign(Variable, &'static str, Value),
    Copy(Cell, Cell),
    Point(Pointer),
    Link(Cell, Pointer),
    If(Value, Block, Block),
    /// A loop with a counter that ends it after this many iterations.
    While(Value, u8, Block),
    Break,
    Continue,
    Reply(Value),
}

pub(super) struct Block(Vec<Statement>);

pub(super) fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..5) {
        0 | 1 => rng.u64(..4),
        2 => rng.u64(..3).wrapping_sub(3),
        3 => (1_u64 << (8 * rng.u32(1..8) + 7 * rng.u32(..2))).wrapping_sub(rng.u64(..2)),
        _ => rng.u64(..),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn pointer(rng: &mut Rng, depth: u8) -> Pointer {
    match rng.u8(..if depth == 0 { 1 } else { 5 }) {
        0 | 1 => Pointer::Variable,
        2 => Pointer::Next(cell(rng, depth - 1).into()),
        3 => Pointer::Address(value(rng, depth - 1).into()),
        _ => Pointer::Back(value(rng, depth - 1).into()),
    }
}

fn cell(rng: &mut Rng, depth: u8) -> Cell {
    match rng.u8(..if depth == 0 { 1 } else { 3 }) {
        0 => Cell::At(pointer(rng, depth)),
        1 => Cell::Global(value(rng, depth - 1).into()),
        _ => Cell::Own(value(rng, depth - 1).into()),
    }
}

fn variable(rng: &mut Rng, depth: u8) -> Variable {
    match rng.u8(..if depth == 0 { 4 } else { 5 }) {
        0 | 1 => Variable::Argument(rng.usize(..5)),
        2 | 3 => Variable::Field(cell(rng, depth), rng.usize(..5)),
        _ => Variable::Element(cell(rng, depth), value(rng, depth - 1).into()),
    }
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    const BINARY: [&str; 14] = [
        "+", "+", "-", "-", "min", "max", "==", "!=", "<", "<=", ">", ">=", "&&", "||",
    ];
    match rng.u8(..if depth == 0 { 3 } else { 12 }) {
        0 => Value::Literal(number(rng)),
        1 | 2 => Value::Load(variable(rng, depth)),
        3 => Value::Unary(pick(rng, &["-", "~", "!"]), value(rng, depth - 1).into()),
        4 => Value::Cast(pick(rng, &INT_TYPES), value(rng, depth - 1).into()),
        5 => {
            let sides = [value(rng, depth - 1), Value::Literal(rng.u64(..12))];
            Value::Binary(pick(rng, &["*", "<<"]), sides.into())
        }
        6 if rng.bool() => Value::SameCells([(); 2].map(|()| cell(rng, depth - 1)).into()),
        6 => Value::Before([(); 2].map(|()| pointer(rng, depth - 1)).into()),
        _ => Value::Binary(
            pick(rng, &BINARY),
            [(); 2].map(|()| value(rng, depth - 1)).into(),
        ),
    }
}

pub(super) fn block(rng: &mut Rng, depth: u8, in_loop: bool) -> Block {
    let statement = |rng: &mut Rng| match rng.u8(..if depth == 0 { 8 } else { 14 }) {
        0 => Statement::Copy(cell(rng, 1), cell(rng, 1)),
        1 if rng.bool() => Statement::Point(pointer(rng, 2)),
        1 => Statement::Link(cell(rng, 1), pointer(rng, 1)),
        2 if in_loop && rng.bool() => Statement::Break,
        2 if in_loop => Statement::Continue,
        3 if depth < 2 && rng.u8(..4) == 0 => Statement::Reply(value(rng, 2)),
        2..8 => Statement::Assign(
            variable(rng, 1),
            pick(rng, &["=", "+=", "-="]),
            value(rng, 2),
        ),
        8..12 => {
            let [then, otherwise] = [(); 2].map(|()| block(rng, depth - 1, in_loop));
            Statement::If(value(rng, 2), then, otherwise)
        }
        _ => Statement::While(value(rng, 1), rng.u8(1..4), block(rng, depth - 1, true)),
    };
    let count = if depth == 2 { 6 } else { rng.usize(..4) };
    Block((0..count).map(|_| statement(rng)).collect())
}

impl Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable => write!(f, "p"),
            Self::Next(cell) => write!(f, "{cell}.next"),
            Self::Address(index) => write!(f, "&cells[min((u64){index}, 3)]"),
            Self::Back(count) => write!(f, "(&cells[3] - min((u8){count}, 3))"),
        }
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global(index) => write!(f, "cells[min((u64){index}, 3)]"),
            Self::Own(index) => write!(f, "own[!{index}]"),
            Self::At(pointer) => write!(f, "(*{pointer})"),
        }
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(number) => write!(f, "a{number}"),
            Self::Field(Cell::At(pointer), number) => write!(f, "({pointer})->f{number}"),
            Self::Field(cell, number) => write!(f, "{cell}.f{number}"),
            Self::Element(cell, index) => write!(f, "{cell}.array[min((u64){index}, 2)]"),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(number) => write!(f, "{number:#x}"),
            Self::Load(variable) => write!(f, "{variable}"),
            Self::Unary(operator, inner) => write!(f, "({operator}{inner})"),
            Self::Binary(name @ ("min" | "max"), sides) => {
                write!(f, "{name}({}, {})", sides[0], sides[1])
            }
            Self::Binary(operator, sides) => write!(f, "({} {operator} {})", sides[0], sides[1]),
            Self::Cast((name, ..), inner) => write!(f, "(({name}){inner})"),
            Self::SameCells(sides) => write!(f, "({} == {})", sides[0], sides[1]),
            Self::Before(sides) => write!(f, "({} < {})", sides[0], sides[1]),
        }
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [Statement::Break] = self.0[..] {
            return writeln!(f, "break;");
        }
        writeln!(f, "{{")?;
        for statement in &self.0 {
            match statement {
                Statement::Assign(to, operator, value) => writeln!(f, "{to} {operator} {value};"),
                Statement::Copy(to, from) => writeln!(f, "{to} = {from};"),
                Statement::Point(pointer) => writeln!(f, "p = {pointer};"),
                Statement::Link(cell, pointer) => writeln!(f, "{cell}.next = {pointer};"),
                Statement::If(test, then, other) => write!(f, "if ({test}) {then}else {other}"),
                Statement::While(test, rounds, body) => writeln!(
                    f,
                    "{{ u8 n; while (n < {rounds} && {test}) {{ n++; {body}}} }}"
                ),
                Statement::Break => writeln!(f, "break;"),
                Statement::Continue => writeln!(f, "continue;"),
                Statement::Reply(value) => writeln!(f, "reply({value});"),
            }?;
        }
        writeln!(f, "}}")
    }
}

impl Block {
    pub(super) fn source(&self) -> String {
        let arguments = "own[0].f0 += a0 + a1 + a2 + a3 + a4;";
        format!("{PRELUDE}{self}{arguments}\nreply(own);\n}}\n")
    }
}

/// An exact integer, and whether its type is `u64`. Any other type is treated as `i64`.
#[derive(Clone, Copy)]
struct Number(i128, bool);

impl Number {
    fn new(value: i128, unsigned: bool) -> Self {
        let value = value.rem_euclid(1 << 64);
        Self(
            if unsigned || value < 1 << 63 {
                value
            } else {
                value - (1 << 64)
            },
            unsigned,
        )
    }

    fn of(bytes: &[u8], (_, size, signed): IntType) -> Self {
        let value = (bytes[..size].iter()).rfold(0, |high, low| 256 * high + i128::from(*low));
        Self::new(value, size == 8 && !signed)
    }

    fn truth(holds: bool) -> Self {
        Self(holds.into(), false)
    }
}

enum Exit {
    Break,
    Continue,
    Reply(Vec<u8>),
}

/// The bytes of every variable. The program's global memory comes first.
pub(super) struct Interpreter(Vec<u8>);

impl Interpreter {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let mut this = Self(vec![0; POINTER + 8]);
        for cell in (CELLS..OWN).step_by(CELL) {
            for (offset, (_, size, _)) in OFFSETS.into_iter().zip(INT_TYPES) {
                this.store(cell + offset, size, number(rng).into());
            }
            this.store(cell + NEXT, 8, (CELLS + CELL * rng.usize(..4)) as i128);
        }
        this
    }

    pub(super) fn memory(&self) -> &[u8] {
        &self.0[..OWN]
    }

    fn store(&mut self, address: usize, size: usize, value: i128) {
        self.0[address..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    fn index(&self, value: &Value, kind: usize, most: i128) -> usize {
        let value = Number::of(&self.value(value).0.to_le_bytes(), INT_TYPES[kind]);
        value.0.min(most).try_into().unwrap()
    }

    fn pointer(&self, pointer: &Pointer) -> usize {
        let load = |address| {
            Number::of(&self.0[address..], INT_TYPES[0])
                .0
                .try_into()
                .unwrap()
        };
        match pointer {
            Pointer::Variable => load(POINTER),
            Pointer::Next(cell) => load(self.cell(cell) + NEXT),
            Pointer::Address(index) => CELLS + CELL * self.index(index, 0, 3),
            Pointer::Back(count) => CELLS + CELL * (3 - self.index(count, 4, 3)),
        }
    }

    fn cell(&self, cell: &Cell) -> usize {
        match cell {
            Cell::Global(index) => CELLS + CELL * self.index(index, 0, 3),
            Cell::Own(index) => OWN + CELL * usize::from(self.value(index).0 == 0),
            Cell::At(pointer) => self.pointer(pointer),
        }
    }

    fn variable(&self, variable: &Variable) -> (usize, IntType) {
        match variable {
            Variable::Argument(number) => (ARGUMENTS + OFFSETS[*number], INT_TYPES[*number]),
            Variable::Field(cell, number) => {
                (self.cell(cell) + OFFSETS[*number], INT_TYPES[*number])
            }
            Variable::Element(cell, index) => (
                self.cell(cell) + ARRAY + 8 * self.index(index, 0, 2),
                INT_TYPES[0],
            ),
        }
    }

    fn binary(operator: &str, left: Number, right: Number) -> Number {
        let unsigned = left.1 || (right.1 && operator != "<<");
        let [a, b] = [left, right].map(|side| Number::new(side.0, unsigned).0);
        match operator {
            "+" => Number::new(a + b, unsigned),
            "-" => Number::new(a - b, unsigned),
            "*" => Number::new(a * b, unsigned),
            "<<" => Number::new(a << b, unsigned),
            "min" => Number::new(a.min(b), unsigned),
            "max" => Number::new(a.max(b), unsigned),
            "==" => Number::truth(a == b),
            "!=" => Number::truth(a != b),
            "<" => Number::truth(a < b),
            "<=" => Number::truth(a <= b),
            ">" => Number::truth(a > b),
            ">=" => Number::truth(a >= b),
            "&&" => Number::truth(a != 0 && b != 0),
            _ => Number::truth(a != 0 || b != 0),
        }
    }

    fn value(&self, value: &Value) -> Number {
        match value {
            Value::Literal(number) => Number((*number).into(), *number >= 1 << 63),
            Value::Load(variable) => {
                let (address, kind) = self.variable(variable);
                Number::of(&self.0[address..], kind)
            }
            Value::Unary(operator, inner) => match (*operator, self.value(inner)) {
                ("-", Number(value, unsigned)) => Number::new(-value, unsigned),
                ("~", Number(value, unsigned)) => Number::new(-value - 1, unsigned),
                (_, Number(value, _)) => Number::truth(value == 0),
            },
            Value::Binary(operator, sides) => {
                Self::binary(operator, self.value(&sides[0]), self.value(&sides[1]))
            }
            Value::Cast(kind, inner) => Number::of(&self.value(inner).0.to_le_bytes(), *kind),
            Value::SameCells(sides) => {
                let [left, right] = sides
                    .each_ref()
                    .map(|cell| &self.0[self.cell(cell)..][..CELL]);
                Number::truth(left == right)
            }
            Value::Before(sides) => {
                Number::truth(self.pointer(&sides[0]) < self.pointer(&sides[1]))
            }
        }
    }

    fn execute(&mut self, statement: &Statement) -> Result<(), Exit> {
        match statement {
            Statement::Assign(to, operator, value) => {
                let ((address, kind), value) = (self.variable(to), self.value(value).0);
                let old = Number::of(&self.0[address..], kind).0;
                let new = match *operator {
                    "+=" => old + value,
                    "-=" => old - value,
                    _ => value,
                };
                self.store(address, kind.1, new);
            }
            Statement::Copy(to, from) => {
                let (to, from) = (self.cell(to), self.cell(from));
                self.0.copy_within(from..from + CELL, to);
            }
            Statement::Point(pointer) => self.store(POINTER, 8, self.pointer(pointer) as i128),
            Statement::Link(cell, pointer) => {
                self.store(self.cell(cell) + NEXT, 8, self.pointer(pointer) as i128);
            }
            Statement::If(test, then, _) if self.value(test).0 != 0 => self.block(then)?,
            Statement::If(_, _, otherwise) => self.block(otherwise)?,
            Statement::While(test, rounds, body) => {
                for _ in 0..*rounds {
                    match (self.value(test).0 != 0).then(|| self.block(body)) {
                        None | Some(Err(Exit::Break)) => break,
                        Some(Ok(()) | Err(Exit::Continue)) => {}
                        Some(reply) => return reply,
                    }
                }
            }
            Statement::Break => return Err(Exit::Break),
            Statement::Continue => return Err(Exit::Continue),
            Statement::Reply(value) => {
                return Err(Exit::Reply(self.value(value).0.to_le_bytes()[..8].to_vec()));
            }
        }
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<(), Exit> {
        (block.0.iter()).try_for_each(|statement| self.execute(statement))
    }

    /// Runs a program on a request of 24 bytes, and returns the reply.
    pub(super) fn call(&mut self, program: &Block, request: &[u8]) -> Vec<u8> {
        self.0[ARGUMENTS..POINTER].copy_from_slice(request);
        self.0.copy_within(CELLS..CELLS + 2 * CELL, OWN);
        self.store(POINTER, 8, (CELLS + 2 * CELL) as i128);
        if let Err(Exit::Reply(reply)) = self.block(program) {
            return reply;
        }
        let arguments = (0..5).map(|number| self.value(&Value::Load(Variable::Argument(number))).0);
        let sum = arguments.sum::<i128>() + Number::of(&self.0[OWN..], INT_TYPES[0]).0;
        self.store(OWN, 8, sum);
        self.0[OWN..ARGUMENTS].to_vec()
    }
}
