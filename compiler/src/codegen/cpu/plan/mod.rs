//! Decides the shape of a kernel's loops, before any code is built.

mod bundles;
mod lanes;
mod loops;
mod merge;
mod recurrence;
mod row_cache;
mod tuning;
mod unroll;
mod usage;
mod windows;

use irc_ir::schedule::analysis::{Sweep, sweeps};
use irc_ir::schedule::{Kernel, KernelId, Target, Walk};
use itertools::{Itertools, izip};

pub(super) use self::bundles::{Bundle, family, load_bundle, offset, store_bundle};
pub(super) use self::lanes::{Lanes, WIDEST_SHUFFLED_STRIDE, is_far, may_repeat_points, row_dim};
use self::loops::{FEWEST_TUNED_POINTS, Loops};
pub(super) use self::merge::Merge;
pub(super) use self::recurrence::lines_in_a_vector;
pub(super) use self::tuning::{Lookahead, Tuning, field};
use self::unroll::{may_unroll, unroll};
pub(super) use self::usage::{Usage, survey};
use self::windows::{Reach, slide_windows};
use super::machine::Machine;
use crate::codegen::specialize::{Zone, specialize, stretches};

/// A masked store cannot hand its value straight to a load, so a row of a few vectors is quicker to
/// compute again.
const FEWEST_CACHED_VECTORS: i64 = 4;

/// The largest kernel that unrolling may leave.
const MOST_UNROLLED_EXPRESSIONS: usize = 1000;

/// Unrolling repays its compile time from this many points, and if it leaves this share of the
/// instructions.
const FEWEST_UNROLLED_POINTS: i64 = 4 * FEWEST_TUNED_POINTS;
const WORTHWHILE_SHARE: f64 = 0.8;

/// A row of this many vectors must leave a smaller share. Its conditions fold away without
/// unrolling, and lanes that lay across such rows would each need cache lines of their own.
const WELL_FILLED_ROW: i64 = 3;
const WELL_FILLED_SHARE: f64 = 0.6;

#[derive(Clone)]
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
    /// Whether its box is known now, as in a strand.
    pub has_fixed_box: bool,
    pub lanes: Option<Lanes>,
    /// Those of a reduction. They may store to operands beyond the original's, which are
    /// [cached rows](row_cache).
    pub sweeps: Vec<Sweep>,
    pub tuning: Tuning,
    /// About how many instructions a point of the original takes.
    cost: f64,
    pub premises: Option<Premises<'a>>,
}

/// What a plan takes for granted of a call, and so must test first.
#[derive(Clone)]
pub(super) struct Premises<'a> {
    /// The dimensions that are [unrolled](unroll). The box must cover them.
    pub unrolled: Vec<usize>,
    /// What [sliding windows](windows) read. The device must hold it.
    pub reaches: Vec<Reach>,
    /// The plan for other calls.
    pub otherwise: Box<Plan<'a>>,
}

impl<'a> Plan<'a> {
    pub fn new(id: KernelId, original: &'a Kernel, usage: &Usage, machine: &Machine) -> Self {
        let is_whole = usage.region == original.bounds();
        let general = if is_whole {
            original.clone()
        } else {
            specialize(original, &Zone::from(&usage.region))
        };
        let extents = izip!(&general.shard, usage.region.shape())
            .map(|(&shard, n)| shard.min(n))
            .collect_vec();
        let points: i64 = extents.iter().product();
        let arrange = |kernel: &Kernel, is_tuned| {
            let extents = izip!(&extents, &kernel.shape).map(|(&a, &b)| a.min(b));
            let extents = extents.collect();
            Self::arrange(id, original, kernel.clone(), extents, is_tuned, machine)
        };
        // The runtime hands a product to a library.
        if points < FEWEST_TUNED_POINTS || original.product.is_some() {
            return arrange(&general, false);
        }

        let mut kernel = general.clone();
        let reaches = slide_windows(&mut kernel, &usage.region);
        let mut plan = arrange(&kernel, true);
        let mut unrolled = Vec::new();
        let short = short_dims(&kernel, &extents);
        for (last, &dim) in short.iter().enumerate() {
            let size = kernel.exprs.len() * kernel.shape[dim] as usize;
            if size > 4 * MOST_UNROLLED_EXPRESSIONS {
                break;
            }
            kernel = unroll(&kernel, dim);
            if kernel.exprs.len() > MOST_UNROLLED_EXPRESSIONS {
                break;
            }
            let dims = &short[..=last];
            let mut rival = arrange(&kernel, true);
            rival.cost /= dims.iter().map(|&dim| extents[dim] as f64).product::<f64>();
            if rival.lanes.is_some() && rival.cost < plan.cost_to_beat(dim) {
                plan = rival;
                unrolled = dims.to_vec();
            }
        }
        if let Some(lanes) = plan.lanes {
            plan.tuning = plan.loops().tune(lanes, plan.sweeps.len(), usage, machine);
        }
        if !unrolled.is_empty() || !reaches.is_empty() {
            plan.premises = Some(Premises {
                unrolled,
                reaches,
                otherwise: arrange(&general, false).into(),
            });
        }
        plan
    }

    /// What a point may cost at most, if `dim` is to be unrolled.
    fn cost_to_beat(&self, dim: usize) -> f64 {
        let is_filled = |lanes: Lanes| {
            lanes.dim == dim && self.kernel.shape[dim] >= WELL_FILLED_ROW * lanes.count as i64
        };
        match self.lanes.is_some_and(is_filled) {
            true => WELL_FILLED_SHARE * self.cost,
            false => WORTHWHILE_SHARE * self.cost,
        }
    }

    /// The loops of `kernel`, which does the work of `original`, with no refinements.
    fn arrange(
        id: KernelId,
        original: &'a Kernel,
        mut kernel: Kernel,
        mut extents: Vec<i64>,
        is_tuned: bool,
        machine: &Machine,
    ) -> Self {
        let merges = merge::merge_dims(&mut kernel, &mut extents);
        let mut plan = Self {
            id,
            original,
            kernel,
            merges,
            extents,
            is_tuned,
            has_fixed_box: false,
            lanes: None,
            sweeps: Vec::new(),
            tuning: Tuning::default(),
            cost: 0.0,
            premises: None,
        };
        match original.walk {
            Walk::Scan { dim, .. } if original.is_recurrence() => {
                plan.lanes = plan.loops().lanes_across(dim, machine);
            }
            _ => {
                let choice = plan.loops().choose_lanes(machine);
                plan.lanes = choice.lanes;
                plan.cost = choice.cost;
            }
        }
        if let Walk::Reduce { dims, .. } = plan.kernel.walk.clone() {
            plan.plan_sweeps(&dims.into_iter().sorted().collect_vec());
        }
        plan
    }

    /// The same kernel, one point at a time and in the order of its dimensions.
    pub fn in_scalars(self) -> Self {
        if let Some(premises) = self.premises {
            return premises.otherwise.in_scalars();
        }
        Self {
            kernel: self.original.clone(),
            merges: Vec::new(),
            lanes: None,
            tuning: Tuning::default(),
            ..self
        }
    }

    /// The same plan for a box that is known now. The versions of a row that the box does not need
    /// fold away, so even a small kernel can afford them.
    pub fn for_fixed_box(mut self) -> Self {
        let has_cases = |dim| stretches(&self.kernel, dim).len() > 1;
        self.is_tuned |= match self.kernel.walk {
            Walk::Parallel => true,
            // A nest for each case would sum in another order.
            Walk::Reduce { .. } => !(0..self.extents.len()).any(has_cases),
            _ => false,
        };
        self.has_fixed_box = true;
        self.tuning.has_fixed_ends |= self.is_tuned && self.sweeps.len() <= 1;
        self
    }

    /// The same loops with other vectors, and no refinements.
    pub fn with_lanes(&self, lanes: Lanes) -> Self {
        Self {
            lanes: Some(lanes),
            tuning: Tuning::default(),
            ..self.clone()
        }
    }

    fn loops(&self) -> Loops<'_> {
        Loops {
            original: self.original,
            kernel: &self.kernel,
            merges: &self.merges,
            extents: &self.extents,
            is_tuned: self.is_tuned,
        }
    }

    fn plan_sweeps(&mut self, dims: &[usize]) {
        self.sweeps = sweeps(&self.kernel);
        let is_long = |lanes: Lanes| {
            dims.contains(&lanes.dim) && self.loops().vectors(lanes) >= FEWEST_CACHED_VECTORS
        };
        if self.sweeps.len() > 1 && self.lanes.is_some_and(is_long) {
            let extents = dims
                .iter()
                .map(|&dim| self.original.shape[dim])
                .collect_vec();
            row_cache::cache_rows(&mut self.kernel, &mut self.sweeps, dims, &extents);
        }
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

/// The trailing dimensions that could be unrolled, from the innermost out. A longer one is left for
/// the vectors.
fn short_dims(kernel: &Kernel, extents: &[i64]) -> Vec<usize> {
    if extents.iter().product::<i64>() < FEWEST_UNROLLED_POINTS {
        return Vec::new();
    }
    let most = Target::Cpu.info().longest_unrolled_row;
    let mut points = 1;
    let is_short = |&dim: &usize| {
        points *= kernel.shape[dim].min(most + 1);
        extents[dim] == kernel.shape[dim] && points <= most && may_unroll(kernel, dim)
    };
    let dims = (0..extents.len())
        .rev()
        .filter(|&dim| kernel.shape[dim] > 1);
    dims.take_while(is_short).collect()
}
