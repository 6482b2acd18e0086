//! Which GPUs a process takes, and with how many others it shares them.

use std::sync::OnceLock;

use irc_ir::Result;

use super::ffi::{Context, Device, Driver};
use crate::comm::{Communicator, gather, local_rank};

/// The rank on the node by which a GPU was chosen before MPI started.
static EARLY_RANK: OnceLock<usize> = OnceLock::new();

/// Makes the rank's GPU current, as MPI chooses its network card by it when it starts. A failure is
/// left for the opening of the devices to report.
pub(crate) fn choose_before_mpi() {
    let choose = |rank: usize| -> Result<()> {
        let visible = Driver::open()?.devices()?;
        let context = Context::new(visible[rank % visible.len()])?;
        context.never_release();
        context.bind()
    };
    if let Some(rank) = local_rank()
        && EARLY_RANK.set(rank).is_ok()
    {
        let _ = choose(rank);
    }
}

pub(super) struct Choice {
    pub driver: Driver,
    pub gpus: Vec<Device>,
    /// The processes that use the first of them, which under MPI is the only one.
    pub sharers: usize,
}

impl Choice {
    /// A GPU for each of `devices`, while they last. The ranks of a node take them round-robin.
    /// Collective, even where it fails.
    pub fn new(world: Option<&dyn Communicator>, devices: usize) -> Result<Self> {
        let first = world.map_or(0, |world| *EARLY_RANK.get().unwrap_or(&world.on_node().0));
        let found = Driver::open().and_then(|driver| {
            let mut gpus = driver.devices()?;
            let first = first % gpus.len();
            gpus.rotate_left(first);
            gpus.truncate(devices);
            Ok((driver, gpus[0].uuid()?, gpus))
        });
        // Ordinals would not do: a launcher may show each rank another GPU as its only one.
        let taken = gather(world, found.as_ref().ok().map(|&(_, uuid, _)| uuid));
        let (driver, uuid, gpus) = found?;
        let sharers = taken.iter().filter(|&&other| other == Some(uuid)).count();
        Ok(Self {
            driver,
            gpus,
            sharers,
        })
    }
}
