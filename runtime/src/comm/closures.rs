//! Keeps a closure that some ranks run from waiting for the others, which are waiting for it.

use std::cell::Cell;
use std::panic::resume_unwind;

use irc_ir::{Error, Result};

thread_local! {
    static IS_REFUSING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `host`, which must not unwind, with every collective call on this thread refused.
pub(crate) fn without_messages<T>(host: impl FnOnce() -> T) -> T {
    let before = IS_REFUSING.replace(true);
    let outcome = host();
    IS_REFUSING.set(before);
    outcome
}

/// For a process that exits from within a closure, and so will never return from it.
pub(super) fn forget_closure() {
    IS_REFUSING.set(false);
}

/// Fails within [`without_messages`].
pub(crate) fn check_may_communicate() -> Result<()> {
    if !IS_REFUSING.get() {
        return Ok(());
    }
    let message = "under MPI a closure cannot make a collective call, since other ranks may not";
    let help = "read this rank's part with `DeviceArray::shard`, and compute on `Compiler::local`";
    Err(Error::unsupported(message).with_help(help))
}

/// The same check, where no error can be returned. It unwinds, silently, with the [`Error`] that
/// the caller of the closure is to report.
#[cfg_attr(
    not(feature = "mpi"),
    expect(dead_code, reason = "nothing communicates")
)]
pub(super) fn leave_closure() {
    if let Err(error) = check_may_communicate() {
        resume_unwind(Box::new(error));
    }
}
