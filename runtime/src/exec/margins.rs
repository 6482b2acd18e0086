//! Keeps running calls from writing over each other's ghost cells.
//!
//! Two arrays may have the same shard, with different neighbours: a clone of which another shard has
//! been written, or an array that is assembled from another's shards. A call writes ghost cells into
//! the margins of its arguments, and another may start before it ends: on another thread, or from a
//! callback. So a shard whose margins are claimed is copied.

use std::sync::{Mutex, MutexGuard, PoisonError};

use irc_ir::Result;
use smallvec::SmallVec;

use crate::array::Shards;
use crate::backend::{Address, Backend, DeviceId};
use crate::memory::is_sole;

#[derive(Clone, Copy, PartialEq)]
struct Claim {
    device: DeviceId,
    address: Address,
    /// Whether the shard is the whole array, so that its ghost cells follow from it alone.
    is_whole: bool,
}

static CLAIMED: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

fn claimed() -> MutexGuard<'static, Vec<Claim>> {
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The margins that one call may write, until this is dropped.
#[derive(Default)]
pub(super) struct Claims(SmallVec<[Claim; 8]>);

impl Claims {
    /// Claims the shards of an argument, or else replaces them with copies.
    pub fn add(
        &mut self,
        shards: &mut Shards,
        is_whole: bool,
        backend: &mut dyn Backend,
    ) -> Result<()> {
        for buffer in shards {
            let claim = Claim {
                device: buffer.device(),
                address: buffer.address(),
                is_whole,
            };
            if !is_sole(buffer) && !self.try_claim(claim) {
                *buffer = buffer.duplicate(backend)?;
            }
        }
        Ok(())
    }

    fn try_claim(&mut self, claim: Claim) -> bool {
        let mut all = claimed();
        let conflicts = |other: &Claim| {
            let is_same = (other.device, other.address) == (claim.device, claim.address);
            is_same && !(other.is_whole && claim.is_whole)
        };
        if all.iter().any(conflicts) {
            return false;
        }
        all.push(claim);
        self.0.push(claim);
        true
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for claim in &self.0 {
            let mut all = claimed();
            let position = all.iter().position(|other| other == claim);
            all.swap_remove(position.expect("only this drops its claims"));
        }
    }
}
