//! What comes before a call of loaded code, from Rust or from JAX.

use std::sync::atomic::{AtomicBool, Ordering};

use irc_ir::{Result, SourceLoc};

use super::{Arguments, Session};
use crate::Loaded;
use crate::comm::roll_call;

/// The first call of a program is announced to the other ranks, and refused if it needs more memory
/// than is free. Compiling needs none of that memory, so the check is no earlier.
pub struct Admission {
    /// What ranks call the program when they compare their calls.
    name: String,
    /// Whether even the calls of a time loop are announced. It is the same on all ranks.
    checks_ranks: bool,
    /// Whether a call has found enough memory free.
    has_fitted: AtomicBool,
}

impl Admission {
    pub fn new(name: String, checks_ranks: bool) -> Self {
        Self {
            name,
            checks_ranks,
            has_fitted: false.into(),
        }
    }

    /// `caller` gives the place of the call in the user's source. Collective.
    #[inline]
    pub fn admit(
        &self,
        session: &Session,
        loaded: &Loaded,
        caller: impl FnOnce() -> SourceLoc,
    ) -> Result<()> {
        let is_first = !self.has_fitted.load(Ordering::Relaxed);
        if (is_first || self.checks_ranks)
            && let Some(world) = session.world().filter(|world| world.size() > 1)
        {
            roll_call(world, &format!("calls {}", self.name), &caller())?;
        }
        if is_first {
            session.check_fits(loaded.runtime(), loaded.schedule(), Arguments::Resident)?;
            self.has_fitted.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
