//! Decides the shape of a kernel's loops, before any code is built.

mod lanes;
mod merge;
mod stash;
mod tuning;
mod usage;

use irc_ir::schedule::{Kernel, KernelId, Walk};
use itertools::{Itertools, izip};

pub(super) use self::lanes::Lanes;
pub(super) use self::merge::Merge;
pub(super) use self::tuning::Tuning;
pub(super) use self::usage::{Usage, survey};
use super::machine::Machine;
use crate::codegen::analysis::{Sweep, sweeps};
use crate::codegen::specialize::{Zone, specialize};

/// A kernel with fewer points than this gets one body that does everything, as more would not repay
/// compiling them.
const FEWEST_TUNED_POINTS: i64 = 256;

/// A masked store cannot hand its value straight to a load, so a row of a few vectors is quicker to
/// compute again.
const FEWEST_STASHED_VECTORS: i64 = 4;

pub(super) struct Plan<'a> {
    pub id: KernelId,
    /// It fixes the argument words.
    pub original: &'a Kernel,
    /// The same within the region that is launched, with the inner dimension of each merge
    /// lengthened.
    pub kernel: Kernel,
    /// From the outermost in.
    pub merges: Vec<Merge>,
    /// About the most that each loop runs.
    pub extents: Vec<i64>,
    /// Whether parts of the domain get code of their own.
    pub is_tuned: bool,
    pub lanes: Option<Lanes>,
    /// Those of a reduction. They may store to operands beyond the original's, which are
    /// [rows](stash).
    pub sweeps: Vec<Sweep>,
    pub tuning: Tuning,
}

impl<'a> Plan<'a> {
    pub fn new(id: KernelId, original: &'a Kernel, usage: &Usage, machine: &Machine) -> Self {
        let is_whole = usage.region == original.bounds();
        let mut kernel = if is_whole {
            original.clone()
        } else {
            specialize(original, &Zone::from(&usage.region))
        };
        let mut extents = izip!(&kernel.shard, usage.region.shape())
            .map(|(&shard, n)| shard.min(n))
            .collect_vec();
        // The runtime hands a product to a library.
        let is_tuned =
            extents.iter().product::<i64>() >= FEWEST_TUNED_POINTS && original.product.is_none();
        let merges = merge::merge_dims(&mut kernel, &mut extents);
        let (lanes, sweeps, tuning) = Default::default();
        let mut plan = Self {
            id,
            original,
            kernel,
            merges,
            extents,
            is_tuned,
            lanes,
            sweeps,
            tuning,
        };
        plan.lanes = plan.choose_lanes(machine);
        if let Walk::Reduce { dims, .. } = &original.walk {
            plan.plan_sweeps(&dims.iter().copied().sorted().collect_vec());
        }
        if let Some(lanes) = plan.lanes.filter(|_| is_tuned) {
            plan.tuning = plan.tune(lanes, usage, machine);
        }
        plan
    }

    fn plan_sweeps(&mut self, dims: &[usize]) {
        self.sweeps = sweeps(&self.kernel);
        let is_long = |lanes: Lanes| {
            dims.contains(&lanes.dim) && self.vectors(lanes) >= FEWEST_STASHED_VECTORS
        };
        if self.sweeps.len() > 1 && self.lanes.is_some_and(is_long) {
            let extents = dims
                .iter()
                .map(|&dim| self.original.shape[dim])
                .collect_vec();
            stash::stash_rows(&mut self.kernel, &mut self.sweeps, dims, &extents);
        }
    }

    /// How many whole vectors a row has.
    fn vectors(&self, lanes: Lanes) -> i64 {
        self.extents[lanes.dim] / lanes.count as i64
    }

    /// A rough measure of its compile time.
    pub fn work(&self) -> usize {
        let bodies = match (self.is_tuned, self.tuning.jammed) {
            (false, _) => 1,
            (true, None) => 3,
            (true, Some(_)) => 8,
        };
        bodies * (self.kernel.exprs.len() + 20)
    }
}
