// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The compiler for a small C-like language. `Documentation/chains.rst` describes it.

mod compiler;
mod error;
mod expression;
mod lexer;
mod operator;
mod parser;
mod replies;
mod statement;
mod syntax;
mod types;

use xxhash_rust::xxh64::Xxh64;

use crate::{Bindings, Program};

pub use error::{Error, Position};
pub use replies::Replies;

/// The most bytes in a source file.
pub const MAX_SOURCE: usize = 1 << 20;
/// How deep statements, expressions, types and initialisers may nest.
pub const MAX_NESTING: u32 = 100;
/// The most bytes of global variables: those of the adapter's largest region.
pub const MAX_MEMORY: u64 = 1 << 38;

/// A global variable, or an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its name in the source.
    pub name: String,
    /// Where it starts in the memory, or in a request.
    pub offset: u64,
    /// Its bytes.
    pub size: u64,
}

/// A compiled source file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    /// Its `main`.
    pub program: Program,
    /// The parameters of that.
    pub arguments: Vec<Symbol>,
    /// Its global variables.
    pub globals: Vec<Symbol>,
    /// The bytes of memory that those take.
    pub memory_size: u64,
    /// What its initialisers store in the memory, by address. The rest is to be zeros.
    pub initial_data: Vec<(u64, Vec<u8>)>,
    /// What it can reply.
    pub replies: Replies,
}

impl Unit {
    /// The start of every [fingerprint](Self::fingerprint).
    pub const SIGNATURE: [u8; 8] = *b"FERRUCC1";

    /// What `ferrule-cc --serve` tells its clients, and `--at` expects: the signature, and a hash
    /// of the work requests, the arguments and the initial memory. Comments and names do not count.
    pub fn fingerprint(&self) -> Vec<u8> {
        let mut words = self.program.link(&Bindings::default()).code;
        words.extend([self.memory_size, self.arguments.len() as u64]);
        words.extend(
            self.arguments
                .iter()
                .flat_map(|symbol| [symbol.offset, symbol.size]),
        );
        let mut hash = Xxh64::new(0);
        words
            .iter()
            .for_each(|word| hash.update(&word.to_le_bytes()));
        for (address, bytes) in &self.initial_data {
            hash.update(&address.to_le_bytes());
            hash.update(bytes);
        }
        [Self::SIGNATURE, hash.digest().to_le_bytes()].concat()
    }

    /// Returns the global variable `name`.
    pub fn global(&self, name: &str) -> Option<&Symbol> {
        self.globals.iter().find(|symbol| symbol.name == name)
    }
}

/// Compiles a source file, which is UTF-8 unless its byte-order mark says otherwise.
///
/// Each of `constants` replaces the value of a `const` in it.
pub fn compile(source: &[u8], constants: &[(&str, u64)]) -> Result<Unit, Error> {
    if source.len() > MAX_SOURCE {
        let message = format!("the file is longer than {MAX_SOURCE} bytes");
        return Err(Error::new(Position::START, message));
    }
    let tokens = lexer::tokens(&encoding_rs::UTF_8.decode(source).0)?;
    compiler::compile(&parser::parse(&tokens)?, constants)
}
