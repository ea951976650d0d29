//! PTX text as a syntax tree. Parsing never panics, and gives no meaning to opcodes.

mod body;
mod cursor;
mod lexer;
mod parser;
mod syntax;
mod types;

pub use parser::parse;
pub use syntax::*;
pub use types::{Class, Type};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
pub struct SyntaxError {
    pub line: u32,
    pub message: String,
}

type Result<T> = std::result::Result<T, SyntaxError>;
