//! Refuses what cannot fit before it starts. A system that lends more memory than it has would
//! otherwise kill the process halfway.

use irc_ir::schedule::Schedule;
use irc_ir::{Error, Result};

use crate::{Runtime, text};

/// How a program's arguments bear on the memory that it needs.
#[derive(Clone, Copy)]
pub enum Arguments {
    /// They have yet to be made, and the call may reuse them.
    GivenUp,
    /// They have yet to be made, and outlive the call.
    Kept,
    /// They may be on the devices already, and may be given up.
    Resident,
}

impl Arguments {
    /// The free bytes that a call takes on each device.
    pub(super) fn bytes_needed(self, schedule: &Schedule) -> u64 {
        let inputs = schedule.main.params.iter();
        let inputs = inputs.map(|&input| schedule.array(input).layout.bytes() as u64);
        let inputs = inputs.fold(0, u64::saturating_add);
        let peak = schedule.peak_bytes();
        match self {
            Self::GivenUp => peak,
            Self::Kept => peak.saturating_add(inputs),
            Self::Resident => peak.saturating_sub(inputs),
        }
    }
}

/// Fails unless each device of this process has the `needed` bytes free for `subject`.
pub fn check_memory(runtime: &Runtime, subject: &str, needed: u64) -> Result<()> {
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
