//! Finds ranks that are about to make different collective calls, and would wait for ever.
//!
//! A *roll call* sends the same messages whatever call it precedes, so any two meet, provided that
//! they are held on the same communicator. All ranks then fail alike, and stay in step.

use std::sync::atomic::{AtomicBool, Ordering};

use irc_ir::{Error, Result, SourceLoc};

use super::{Communicator, first_dissenter, gather};

/// What a rank answers once its program is over.
const ENDED: &str = "has ended";

/// Whether this process has held a roll call, and so whether the others may hold more.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// Fails unless every rank gives the same `call`, which is worded to follow "rank 3". They may make
/// it at different places. Collective.
pub fn roll_call(world: &dyn Communicator, call: &str, loc: &SourceLoc) -> Result<()> {
    IS_IN_USE.store(true, Ordering::Relaxed);
    let Some(rank) = first_dissenter(world, call) else {
        return Ok(());
    };
    let mine = match loc.is_known() {
        true => format!("{call} at {loc}"),
        false => call.to_owned(),
    };
    let calls = gather(Some(world), mine);
    let message = format!(
        "the ranks make different collective calls: rank 0 {}, but rank {} {}",
        calls[0], rank.0, calls[rank.0]
    );
    let help = "every rank must make the same collective calls, in the same order";
    Err(Error::new(message).with_help(help).at(loc))
}

/// Answers every further roll call, until all ranks have ended. The ranks that hold those get the
/// errors.
#[cfg_attr(
    not(feature = "mpi"),
    expect(dead_code, reason = "nothing communicates")
)]
pub(super) fn answer_until_all_end(world: &dyn Communicator) {
    if IS_IN_USE.load(Ordering::Relaxed) {
        super::closures::forget_closure();
        while roll_call(world, ENDED, &SourceLoc::default()).is_err() {}
    }
}
