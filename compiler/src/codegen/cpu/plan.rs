//! Decides the shape of a kernel's loops: which dimensions merge, and along which one the vectors lie.

use irc_ir::schedule::{Access, Expr, Kernel, KernelId, Store, Walk};
use irc_ir::{DType, Interval};
use itertools::{Itertools, izip};

use super::machine::Machine;
use super::memory::WIDEST_SHUFFLED_STRIDE;
use super::prefetch::Lookahead;
use super::stash::stash_rows;
use super::transpose::row_dim;
use super::usage::Usage;
use crate::codegen::analysis::{self, Dependence, Sweep, guarded_dims};
use crate::codegen::specialize::{Zone, specialize};

/// A kernel with fewer points than this gets one body that does everything, as more would not repay compiling them.
const FEWEST_TUNED_POINTS: i64 = 256;

/// A walk down columns takes this many vectors abreast, so that it reads several cache lines of each row.
const VECTORS_ABREAST: usize = 4;

/// Above this many expressions, vectors abreast would spill.
const LARGEST_WIDENED: usize = 24;

pub(super) const CACHE_LINE: usize = 64;

/// Limits on the side of a tile that is turned, and on the extents that it is cut from.
const WIDEST_TILE: usize = 32;
const SHORTEST_TURNED: i64 = 8;

/// A processor has few buffers in which to gather streaming stores into lines.
const MOST_STREAMS: usize = 6;

/// The work for each operand at which a kernel gains from prefetching even in a time tile.
const OPS_A_PREFETCH: usize = 6;

/// In vectors.
const LONGEST_SHORT_ROW: i64 = 64;

/// Limits on a kernel that is jammed: its expressions, and the length above which the runtime cuts its rows.
const LARGEST_JAMMED: usize = 160;
const LONGEST_JAMMED_ROW: i64 = 1024;

/// How vectors lie in the domain.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub dim: usize,
    /// A power of two, from 2 up.
    pub count: usize,
    /// If set, a vector starts where the index plus this is a multiple of `count`, which aligns it in memory.
    pub phase: Option<i64>,
}

/// Two dimensions that are one run of memory in every operand, whenever the box covers the inner one. The loop over
/// the inner one then runs on past its `extent`, and does the work of both.
#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub outer: usize,
    pub inner: usize,
    pub extent: i64,
}

pub(super) struct Plan<'a> {
    pub id: KernelId,
    /// It fixes the argument words.
    pub original: &'a Kernel,
    /// The same within the region that is launched, with the inner dimension of each merge lengthened.
    pub kernel: Kernel,
    /// From the outermost in.
    pub merges: Vec<Merge>,
    /// About the most that each loop runs.
    pub extents: Vec<i64>,
    pub lanes: Option<Lanes>,
    /// Whether parts of the domain get code of their own.
    pub is_tuned: bool,
    /// The dimension that some loads' rows lie along, if tiles of them are [turned](super::transpose).
    pub turned: Option<usize>,
    /// The dimension whose planes are taken [two at a time](super::jam).
    pub jammed: Option<usize>,
    pub lookahead: Option<Lookahead>,
    /// Whether the ends of a whole row get [code of their own](super::row).
    pub has_fixed_ends: bool,
    /// Those of a reduction. They may store to operands beyond the original's, which are [rows](super::stash).
    pub sweeps: Vec<Sweep>,
    /// The operands whose stores go around the caches where they can, which spares fetching the lines first.
    pub streamed: Vec<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(id: KernelId, original: &'a Kernel, usage: &Usage, machine: &Machine) -> Self {
        let is_whole = usage.region == original.bounds();
        let kernel = if is_whole { original.clone() } else { specialize(original, &Zone::from(&usage.region)) };
        let extents = izip!(&kernel.shard, usage.region.shape()).map(|(&shard, n)| shard.min(n)).collect_vec();
        let is_tuned = extents.iter().product::<i64>() >= FEWEST_TUNED_POINTS && kernel.product.is_none();
        let (merges, lanes, jammed, lookahead, has_fixed_ends, turned, sweeps, streamed) = Default::default();
        let mut plan = Self {
            id,
            original,
            kernel,
            merges,
            extents,
            lanes,
            is_tuned,
            jammed,
            lookahead,
            has_fixed_ends,
            turned,
            sweeps,
            streamed,
        };
        plan.merge_dims();
        plan.lanes = plan.choose_lanes(machine);
        plan.turned = plan.lanes.and_then(|lanes| plan.turned_dim(lanes.dim, machine));
        if usage.is_huge && !usage.is_tiled && machine.can_stream {
            plan.streamed = plan.streamable();
        }
        if let Walk::Reduce { dims, .. } = &original.walk {
            plan.sweeps = analysis::sweeps(&plan.kernel);
            if plan.sweeps.len() > 1 && plan.lanes.is_some_and(|lanes| dims.contains(&lanes.dim)) {
                let dims = dims.iter().copied().sorted().collect_vec();
                let extents = dims.iter().map(|&dim| original.shape[dim]).collect_vec();
                stash_rows(&mut plan.kernel, &mut plan.sweeps, &dims, &extents);
            }
        }
        plan.jammed = plan.jammed_dim();
        plan.lookahead = plan.choose_lookahead(usage);
        plan.has_fixed_ends = plan.has_short_rows(usage);
        plan
    }

    /// Whether rows are short, and no device shares one with another. Waiting for memory hides more of their ends.
    fn has_short_rows(&self, usage: &Usage) -> bool {
        let is_short = |Lanes { dim, count, .. }| {
            self.merges.iter().all(|merge| merge.inner != dim)
                && self.extents[dim] == self.kernel.shape[dim]
                && self.extents[dim]
                    <= count as i64 * if usage.is_large { LONGEST_SHORT_ROW / 8 } else { LONGEST_SHORT_ROW }
        };
        self.lanes.is_some_and(is_short) && self.extents.iter().product::<i64>() >= 4 * FEWEST_TUNED_POINTS
    }

    /// The dimensions that are looped over, from the outermost in.
    fn long_dims(&self) -> Vec<usize> {
        self.extents.iter().positions(|&extent| extent > 1).collect()
    }

    /// The planes of a small stencil, whose rows are the innermost loop.
    fn jammed_dim(&self) -> Option<usize> {
        let (kernel, &[.., planes, _, last]) = (&self.kernel, &self.long_dims()[..]) else { return None };
        let offset = |load: &Access| Some((load.operand, load.map.iter().find(|it| it.dim == Some(planes))?.offset));
        let read = kernel.loads().filter_map(offset).unique().collect_vec();
        let shared = read.iter().filter(|&&(operand, offset)| read.contains(&(operand, offset + 1))).count();
        let suits = kernel.walk == Walk::Parallel
            && self.is_tuned
            && self.turned.is_none()
            && self.lanes?.dim == last
            && kernel.exprs.len() <= LARGEST_JAMMED
            && kernel.shard[planes] >= 8
            && kernel.shard[last] == kernel.shape[last]
            && self.merges.is_empty()
            && self.extents[last] <= LONGEST_JAMMED_ROW;
        (suits && shared >= 2).then_some(planes)
    }

    /// In a time tile most loads hit the cache, and only a kernel that has load slots to spare gains.
    fn choose_lookahead(&self, usage: &Usage) -> Option<Lookahead> {
        let (kernel, lanes, dims) = (&self.kernel, self.lanes?, self.long_dims());
        let ops = kernel.exprs.iter().filter(|(expr, _)| matches!(expr, Expr::Apply(..))).count();
        let pays = match &kernel.walk {
            Walk::Parallel => {
                self.turned.is_none() && (!usage.is_tiled || ops >= OPS_A_PREFETCH * kernel.operands.len())
            }
            Walk::Reduce { dims, .. } => dims.contains(&lanes.dim),
            Walk::Scan { dim, .. } => *dim == lanes.dim,
            Walk::Ordered { .. } => false,
        };
        let is_short = self.extents[lanes.dim] <= LONGEST_SHORT_ROW * lanes.count as i64;
        let lookahead = match dims[..] {
            [.., rows, _] if is_short || self.sweeps.len() > 1 => Lookahead::Row(rows),
            _ => Lookahead::Along,
        };
        (usage.is_large && pays && dims.last() == Some(&lanes.dim)).then_some(lookahead)
    }

    /// A rough measure of its compile time.
    pub fn work(&self) -> usize {
        (self.kernel.exprs.len() + 20)
            * match (self.is_tuned, self.jammed) {
                (false, _) => 1,
                (true, None) => 4,
                (true, Some(_)) => 10,
            }
    }

    fn merge_dims(&mut self) {
        let long = (0..self.extents.len()).filter(|&dim| self.kernel.shape[dim] > 1);
        let merges =
            long.tuple_windows().map(|(outer, inner)| Merge { outer, inner, extent: self.kernel.shape[inner] });
        self.merges =
            merges.filter(|merge| self.extents[merge.inner] == merge.extent && self.can_merge(merge)).collect();
        for &Merge { outer, inner, .. } in &self.merges {
            self.extents[inner] *= self.extents[outer];
            self.kernel.shape[inner] *= self.kernel.shape[outer];
            let whole = Interval::new(0, self.kernel.shape[inner]);
            for (expr, _) in &mut self.kernel.exprs {
                if let Expr::Load(access) = expr {
                    access.guard[inner] = whole;
                }
            }
            self.kernel.stores.iter_mut().for_each(|store| store.access.guard[inner] = whole);
        }
    }

    fn can_merge(&self, &Merge { outer, inner, extent }: &Merge) -> bool {
        let kernel = &self.kernel;
        let is_either = |dim: usize| dim == outer || dim == inner;
        let walks_alike = match &kernel.walk {
            Walk::Parallel => true,
            Walk::Reduce { dims, .. } | Walk::Ordered { dims } => dims.contains(&outer) == dims.contains(&inner),
            Walk::Scan { dim, .. } => !is_either(*dim),
        };
        let reads_index = |(expr, _): &(Expr, DType)| match expr {
            Expr::Index(index) => index.dim.is_some_and(is_either),
            Expr::Within { dim, .. } => is_either(*dim),
            _ => false,
        };
        let is_one_run = |access: &Access| {
            let stride = |dim| kernel.operands[access.operand].stride_along(&access.map, dim);
            let is_plain = |k: usize| access.map[k].period.is_none() && access.shifts.iter().all(|shift| shift.0 != k);
            stride(outer) == extent * stride(inner)
                && access.map.iter().positions(|index| index.dim.is_some_and(is_either)).all(is_plain)
                && !guarded_dims(kernel, access).any(is_either)
        };
        walks_alike && !kernel.exprs.iter().any(reads_index) && kernel.accesses().all(is_one_run)
    }

    /// The cheapest dimension, unless scalars are cheaper still. A tie goes to the inner one.
    fn choose_lanes(&self, machine: &Machine) -> Option<Lanes> {
        let (kernel, dependence) = (&self.kernel, Dependence::of(&self.kernel));
        // Indices are mostly cast to something narrower at once.
        let bytes = |(expr, dtype): &(Expr, DType)| match expr {
            Expr::Index(_) => 4,
            Expr::Step | Expr::Constant(_) => 1,
            _ => dtype.accumulator().size(),
        };
        let full = machine.vector_bytes / kernel.exprs.iter().map(bytes).fold(machine.least_lane_bytes, usize::max);
        let count = |dim: usize| full.min((self.extents[dim] as usize).next_power_of_two());
        let cost = |dim: usize| {
            let vectors = (self.extents[dim] as usize).div_ceil(count(dim));
            self.vector_cost(&dependence, dim, count(dim), self.turned_dim(dim, machine)) * vectors as f64
                / self.extents[dim] as f64
        };
        let candidates = (0..self.extents.len()).rev().filter(|&dim| self.can_vectorize(&dependence, dim));
        let dim = candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        let calls = kernel.exprs.iter().any(|(expr, _)| matches!(expr, Expr::Apply(op, _) if op.is_library_call()));
        if cost(dim) >= (kernel.exprs.len() + kernel.stores.len()) as f64 && !calls {
            return None;
        }
        let count = match self.turned_dim(dim, machine) {
            // Each row of a tile is in another place, so it should be a whole cache line.
            Some(_) => (count(dim) * CACHE_LINE / machine.vector_bytes).min(WIDEST_TILE),
            None if self.walks_columns(dim, count(dim)) => count(dim) * VECTORS_ABREAST,
            None => count(dim),
        };
        Some(Lanes { dim, count, phase: (self.extents[dim] >= 4 * count as i64).then(|| self.phase(dim)) })
    }

    fn can_vectorize(&self, dependence: &Dependence, dim: usize) -> bool {
        // Lanes of an ordered walk must store to different elements, and be next to each other in the order.
        let is_apart = |access: &Access| {
            access.map.uses(dim) && access.shifts.iter().all(|&(_, shift)| !dependence[shift].contains(dim))
        };
        let keeps_order = match &self.kernel.walk {
            Walk::Ordered { dims } if dims.contains(&dim) => {
                dims.iter().max() == Some(&dim) && self.kernel.stores.iter().all(|store| is_apart(&store.access))
            }
            _ => true,
        };
        self.extents[dim] > 1 && keeps_order && self.merges.iter().all(|merge| merge.outer != dim)
    }

    /// About how many instructions a vector of `count` points along `dim` takes.
    fn vector_cost(&self, dependence: &Dependence, dim: usize, count: usize, turned: Option<usize>) -> f64 {
        let kernel = &self.kernel;
        let moving = |access: &Access| match self.stride(access, dim).abs() {
            _ if access.shifts.iter().any(|&(_, shift)| dependence[shift].contains(dim)) => 1.5 * count as f64,
            0 | 1 => 0.0,
            stride if stride <= WIDEST_SHUFFLED_STRIDE => 2.0 * stride as f64,
            _ => 1.5 * count as f64,
        };
        let stores = kernel.stores.iter().filter(|store| !store.per_row).map(|store| 2.0 * moving(&store.access));
        let loading = |access: &Access| match row_dim(kernel, access, dim) {
            Some(rows) if turned == Some(rows) => 2.0 + f64::from(count.ilog2()),
            _ => moving(access),
        };
        let across = 3.0 * f64::from(count.ilog2());
        let folding = match &kernel.walk {
            Walk::Reduce { dims, .. } if dims.contains(&dim) => {
                let row: f64 = dims.iter().map(|&dim| self.extents[dim] as f64).product();
                across * kernel.folds.len() as f64 * (count as f64 / row).min(1.0)
            }
            Walk::Scan { dim: along, .. } if *along == dim => across,
            _ => 0.0,
        };
        (kernel.exprs.len() + kernel.stores.len()) as f64
            + kernel.loads().map(loading).chain(stores).sum::<f64>()
            + folding
    }

    /// The commonest dimension along which lie the rows of loads that vectors along `dim` would have to gather.
    fn turned_dim(&self, dim: usize, machine: &Machine) -> Option<usize> {
        let kernel = &self.kernel;
        let has_masks = |load: &&Access| {
            machine.has_masks && kernel.operands[load.operand].dtype.size() >= machine.least_lane_bytes
        };
        let rows = kernel.loads().filter(has_masks).filter_map(|load| row_dim(kernel, load, dim));
        let rows = rows.sorted().dedup_with_count().max()?.1;
        let is_long = |dim: usize| self.extents[dim] >= SHORTEST_TURNED && self.merges.iter().all(|it| it.outer != dim);
        (self.is_tuned && kernel.walk == Walk::Parallel && is_long(dim) && is_long(rows)).then_some(rows)
    }

    /// The operands that are written once, in whole vectors, along rows that are long enough to be mostly whole lines.
    fn streamable(&self) -> Vec<usize> {
        let Some(lanes) = self.lanes.filter(|lanes| self.extents[lanes.dim] >= 16 * lanes.count as i64) else {
            return vec![];
        };
        let suits = |store: &&Store| {
            store.combiner.is_none()
                && store.access.shifts.is_empty()
                && self.stride(&store.access, lanes.dim) == 1
                && lanes.count * self.kernel.dtype(store.value).size() >= CACHE_LINE / 2
        };
        self.kernel.stores.iter().filter(suits).map(|store| store.access.operand).take(MOST_STREAMS).collect()
    }

    /// Whether a long fold, across the rows in memory, runs inside the loop over vectors.
    fn walks_columns(&self, dim: usize, count: usize) -> bool {
        let folded = match &self.kernel.walk {
            Walk::Reduce { dims, .. } => &dims[..],
            Walk::Scan { dim, .. } => std::slice::from_ref(dim),
            Walk::Parallel | Walk::Ordered { .. } => return false,
        };
        self.is_tuned
            && self.kernel.exprs.len() <= LARGEST_WIDENED
            && self.extents[dim] >= (2 * VECTORS_ABREAST * count) as i64
            && !folded.contains(&dim)
            && folded.iter().map(|&dim| self.extents[dim]).product::<i64>() >= 8
            && self.kernel.accesses().all(|access| self.stride(access, dim).abs() <= 1)
    }

    /// Stores gain the most from alignment.
    fn phase(&self, dim: usize) -> i64 {
        let accesses = self.kernel.stores.iter().map(|store| &store.access).chain(self.kernel.loads());
        let mut lasts = accesses.filter_map(|access| access.map.last());
        lasts.find(|index| index.dim == Some(dim) && index.scale == 1).map_or(0, |index| index.offset)
    }

    fn stride(&self, access: &Access, dim: usize) -> i64 {
        self.kernel.operands[access.operand].stride_along(&access.map, dim)
    }
}
