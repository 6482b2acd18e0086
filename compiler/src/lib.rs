//! compiler

pub mod codegen;
