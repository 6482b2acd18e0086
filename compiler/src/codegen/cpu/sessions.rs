//! Keeps MLIR sessions between compiles, as starting one takes longer than a small kernel does.

use std::sync::{Mutex, MutexGuard, PoisonError};

use irc_ir::Result;

use crate::codegen::mlir::Session;

/// A context never frees a constant or a location, so it is replaced after this many modules.
const MOST_USES: usize = 256;

static IDLE: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    session: Session,
    uses: usize,
}

// SAFETY: a context with threading turned off keeps nothing in thread-local storage, and nothing
// borrows from a session while it is idle.
unsafe impl Send for Kept {}

/// Lends `work` a session with only the builder's dialects. One in which it fails is not kept.
pub(super) fn with_session<T>(work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
    let found = idle().pop();
    let mut kept = found.unwrap_or_else(|| Kept {
        session: Session::new(&[]),
        uses: 0,
    });
    let result = work(&kept.session)?;
    kept.uses += 1;
    if kept.uses < MOST_USES {
        idle().push(kept);
    }
    Ok(result)
}

fn idle() -> MutexGuard<'static, Vec<Kept>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}
