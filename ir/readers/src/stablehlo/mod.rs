//! Reads StableHLO text, pretty or generic, as JAX writes it. `docs/stablehlo.md` lists the ops and
//! the limits.
//!
//! [`text`] parses both forms into one syntax tree and refuses, in one message, all that irc cannot
//! run. [`limits`] then bounds the work of inlining its calls, and [`lower`] maps each op onto
//! primitives. Any text gives a module or an error.

mod limits;
mod lower;
mod text;

use crate::decode_text;
use irc_ir::{Error, Mesh, Module, Result};

/// The bytes that open MLIR's binary format.
const BYTECODE_MAGIC: &[u8] = b"ML\xefR";

/// Reads the function `main` from the contents of a file. Its inputs become `arg0`… and its outputs
/// `result0`….
///
/// `mesh` is the program's own mesh with other sizes. It changes where values live, never what they
/// are.
pub fn read(file: &str, bytes: &[u8], mesh: Option<&Mesh>) -> Result<Module> {
    if bytes.starts_with(BYTECODE_MAGIC) {
        return Err(
            Error::unsupported(format!("{file} is MLIR bytecode, which is not supported"))
                .with_help("save the text of the program: jax.jit(f).lower(x).as_text()"),
        );
    }
    let text = decode_text(file, bytes)?;
    let source = text::Source::new(file, &text);
    let program = text::parse(&source, lower::is_supported)?;
    limits::check(&program)?;
    lower::module(&program, mesh)
}
