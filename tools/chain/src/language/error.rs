// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is wrong with a source file, and where.

use std::fmt::{self, Display};

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

/// A place in a source file, counted from 1. Any character is one column, even a tab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Position {
    pub(super) const START: Self = Self { line: 1, column: 1 };

    pub(super) fn fail<T>(self, message: impl Display) -> Result<T> {
        Err(Error::new(self, message))
    }
}

/// Why a source file does not compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Where.
    pub position: Position,
    /// Why.
    pub message: String,
}

impl Error {
    pub(super) fn new(position: Position, message: impl Display) -> Self {
        Self {
            position,
            message: message.to_string(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { line, column } = self.position;
        write!(f, "{line}:{column}: error: {}", self.message)
    }
}

impl std::error::Error for Error {}
