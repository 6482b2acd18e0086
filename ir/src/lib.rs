//! What an irc program is: types, ops, the graph, regions, shardings and the schedule.
//!
//! This crate is internal to irc and makes no promise of stability; programs depend on
//! `irc-compiler`.

#![forbid(unsafe_code)]

mod access;
mod builder;
mod combiner;
mod complex;
mod dtype;
mod effects;
mod error;
pub mod expr;
mod graph;
mod host;
mod interpret;
mod mesh;
pub mod op;
mod print;
mod region;
pub mod routine;
mod scalar_op;
pub mod schedule;
mod spelling;
mod types;
mod verify;

pub use access::{Affine, IndexMap};
pub use builder::{Body, Builder, Definition, Value};
pub use combiner::{Combiner, Term};
pub use complex::ComplexPorts;
pub use dtype::{DType, Scalar};
pub use effects::TOKEN;
pub use error::{Error, ErrorKind, Result, SourceLoc};
pub use graph::{Graph, Module, Node, NodeId, ValueId};
pub use host::HostArray;
pub use interpret::{interpret, interpret_with};
pub use mesh::{Cut, Mesh, MeshAxis, Partition, Rank, Sharding};
pub use op::Op;
pub use region::{IndexBox, Interval};
pub use scalar_op::ScalarOp;
pub use spelling::unknown;
pub use types::{ArrayType, MAX_NDIM, Shape};
pub use verify::{Stage, verify};

/// A digest of this crate's sources.
pub const FINGERPRINT: &str = env!("IRC_FINGERPRINT");
