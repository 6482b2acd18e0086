//! `program.json` to and from a [`Program`](super::Program).

mod attribute;
mod document;
mod read;
mod write;

pub(super) use attribute::Attribute;
pub(super) use document::Object;
