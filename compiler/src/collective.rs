//! Has the ranks compare each collective call before they make it.
//!
//! Every collective method announces itself before it sends anything else. The two that make up a
//! time loop, a cached call and a ghost exchange, do so only
//! [on request](crate::CompilerBuilder::check_ranks).

use std::fmt::Display;

use irc_ir::{Result, SourceLoc};
use irc_runtime::comm::{Communicator, roll_call};

use crate::error::caller;

/// Fails on all ranks unless all are about to make this `call`, which is worded to follow "rank 3".
/// Collective.
#[track_caller]
pub(crate) fn announce(world: Option<&dyn Communicator>, call: impl Display) -> Result<()> {
    match world {
        Some(_) => announce_at(world, call, &caller()),
        None => Ok(()),
    }
}

/// The same, for a call that the user made at `loc`.
pub(crate) fn announce_at(
    world: Option<&dyn Communicator>,
    call: impl Display,
    loc: &SourceLoc,
) -> Result<()> {
    match world {
        Some(world) if world.size() > 1 => roll_call(world, &call.to_string(), loc),
        _ => Ok(()),
    }
}
