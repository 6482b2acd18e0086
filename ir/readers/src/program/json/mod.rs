//! `program.json` to and from a [`Ast`](super::Ast).

mod attribute;
mod document;
mod read;
mod write;

pub(super) use attribute::Attribute;
pub(super) use document::Object;
