//! What takes the place of the MPI communicator when the `mpi` feature is off.

use std::sync::Arc;

use irc_ir::{Error, Result};

use super::Communicator;

pub fn world() -> Result<Arc<dyn Communicator>> {
    Err(Error::unsupported("this build of irc has no MPI")
        .with_help("build it with the `mpi` feature, or run one process"))
}

pub fn finalize() {}

pub fn library() -> Option<String> {
    None
}
