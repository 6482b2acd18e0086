//! compiler

pub mod codegen;
#[doc(hidden)]
pub mod driver;
