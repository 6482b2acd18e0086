//! What a schedule's launches tell about a kernel, beyond the kernel itself.

use irc_ir::IndexBox;
use irc_ir::schedule::{Action, Schedule};

#[derive(Clone)]
pub(super) struct Usage {
    /// Every box that it is called on lies in this part of its domain.
    pub region: IndexBox,
}

/// The usage of each kernel.
pub(super) fn survey(schedule: &Schedule) -> Vec<Usage> {
    let mut regions = vec![None::<IndexBox>; schedule.kernels.len()];
    for step in schedule.main.all_steps() {
        if let Action::Launch(launch) = &step.action {
            let region = &mut regions[launch.kernel.0];
            *region = Some(region.as_ref().unwrap_or(&launch.region).hull(&launch.region));
        }
    }
    let usage = |(region, kernel): (Option<IndexBox>, &irc_ir::schedule::Kernel)| Usage {
        region: region.filter(|region| !region.is_empty()).unwrap_or_else(|| kernel.bounds()),
    };
    regions.into_iter().zip(&schedule.kernels).map(usage).collect()
}
