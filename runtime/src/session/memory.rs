//! Refuses what cannot fit before it starts. A system that lends more memory than it has would
//! otherwise kill the process halfway.

use std::sync::Arc;

use irc_ir::schedule::{ArrayDecl, ArrayId, Schedule};
use irc_ir::{Error, Result};

use crate::memory::footprint;
use crate::{DeviceArray, Runtime, text};

/// For an array of fewer bytes a device, asking how much memory is free takes too long.
const LARGE_BYTES: u64 = 1 << 20;

/// How a program's arguments bear on the memory that it needs.
#[derive(Clone, Copy)]
pub enum Arguments {
    /// They have yet to be made, and the call may reuse them.
    GivenUp,
    /// They have yet to be made, and outlive the call.
    Kept,
    /// They are on the devices already, as are the constants, and may be given up.
    Resident,
}

impl Arguments {
    /// The free bytes that a call takes on each device.
    pub(super) fn bytes_needed(self, schedule: &Schedule) -> u64 {
        let schedule = &in_whole_pages(schedule);
        let inputs = total_bytes(schedule, schedule.main.params.iter().copied());
        let constants = total_bytes(schedule, schedule.constants.iter().map(|&(array, _)| array));
        let peak = schedule.peak_bytes();
        match self {
            Self::GivenUp => peak,
            Self::Kept => peak.saturating_add(inputs),
            Self::Resident => peak.saturating_sub(inputs).saturating_sub(constants),
        }
    }
}

/// The most memory that a call takes on a device, with large arrays rounded up to whole pages.
pub fn peak_memory(schedule: &Schedule) -> u64 {
    in_whole_pages(schedule).peak_bytes()
}

/// The schedule with each buffer as long as the block that will hold it, and without its kernels.
fn in_whole_pages(schedule: &Schedule) -> Schedule {
    let mut arrays = schedule.arrays.clone();
    for ArrayDecl { layout, .. } in &mut arrays {
        layout.len = (footprint(schedule.target, layout.bytes()) / layout.dtype.size()) as i64;
    }
    Schedule {
        arrays,
        constants: schedule.constants.clone(),
        main: schedule.main.clone(),
        ..Schedule::new(schedule.target, schedule.mesh.clone())
    }
}

fn total_bytes(schedule: &Schedule, arrays: impl Iterator<Item = ArrayId>) -> u64 {
    let bytes = arrays.map(|array| schedule.array(array).layout.bytes() as u64);
    bytes.fold(0, u64::saturating_add)
}

impl Runtime {
    /// As [`allocate`](Self::allocate), but refuses an array that needs more memory than is free.
    pub fn allocate_checked(&self, decl: ArrayDecl) -> Result<DeviceArray> {
        let bytes = footprint(self.config().target, decl.layout.bytes()) as u64;
        if bytes >= LARGE_BYTES {
            check_memory(self, "the array", bytes)?;
        }
        self.allocate(Arc::new(decl))
    }
}

/// Fails unless each device of this process has the `needed` bytes free for `subject`.
pub(super) fn check_memory(runtime: &Runtime, subject: &str, needed: u64) -> Result<()> {
    let available = runtime.available_memory();
    if needed <= available {
        return Ok(());
    }
    let message = format!(
        "{subject} needs {} of memory on each device, and only {} is free",
        text::bytes(needed),
        text::bytes(available)
    );
    Err(Error::out_of_memory(message).with_help(
        "shard it over more GPUs or machines; `irc explain --mesh` shows what any mesh needs",
    ))
}
