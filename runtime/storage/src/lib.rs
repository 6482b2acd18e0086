//! What a run keeps on disk: Zarr arrays, series of snapshots, and restarts; and the loop of calls
//! that writes them. It never links LLVM.
//!
//! Under MPI each process writes its own part, on a file system that all share. The root alone
//! writes the files that say what is there, and only once all processes have written theirs.
//!
//! This crate is internal to irc and makes no promise of stability; programs depend on
//! `irc-compiler`.

mod durability;
mod files;
mod finite;
mod lock;
mod long_run;
mod restart;
mod sink;
mod snapshots;
pub mod stop;
mod vtk;
pub mod zarr;

use std::sync::Arc;

use irc_ir::schedule::ArrayDecl;

pub use self::long_run::{LongRun, Options, Outcome, Period, Progress};
pub use self::restart::{Identity, Source};

/// One of the arrays that a call gives.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub decl: Arc<ArrayDecl>,
    /// Whether the next call takes it.
    pub is_carried: bool,
}
