//! Decides the shape of a kernel's loops: which dimensions merge, and along which one the vectors lie.

use irc_ir::schedule::{Access, Expr, Kernel, KernelId, Walk};
use irc_ir::{DType, Interval};
use itertools::{Itertools, izip};

use super::machine::Machine;
use super::memory::WIDEST_SHUFFLED_STRIDE;
use super::usage::Usage;
use crate::codegen::analysis::{Dependence, guarded_dims};
use crate::codegen::specialize::{Zone, specialize};

/// A kernel with fewer points than this gets one body that does everything, as more would not repay compiling them.
const FEWEST_TUNED_POINTS: i64 = 256;

/// A walk down columns takes this many vectors abreast, so that it reads several cache lines of each row.
const VECTORS_ABREAST: usize = 4;

/// Above this many expressions, vectors abreast would spill.
const LARGEST_WIDENED: usize = 24;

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
}

impl<'a> Plan<'a> {
    pub fn new(id: KernelId, original: &'a Kernel, usage: &Usage, machine: &Machine) -> Self {
        let is_whole = usage.region == original.bounds();
        let kernel = if is_whole { original.clone() } else { specialize(original, &Zone::from(&usage.region)) };
        let extents = izip!(&kernel.shard, usage.region.shape()).map(|(&shard, n)| shard.min(n)).collect_vec();
        let is_tuned = extents.iter().product::<i64>() >= FEWEST_TUNED_POINTS && kernel.product.is_none();
        let mut plan = Self { id, original, kernel, merges: Vec::new(), extents, lanes: None, is_tuned };
        plan.merge_dims();
        plan.lanes = plan.choose_lanes(machine);
        plan
    }

    /// A rough measure of its compile time.
    pub fn work(&self) -> usize {
        (self.kernel.exprs.len() + 20) * if self.is_tuned { 3 } else { 1 }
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
            self.vector_cost(&dependence, dim, count(dim)) * vectors as f64 / self.extents[dim] as f64
        };
        let candidates = (0..self.extents.len()).rev().filter(|&dim| self.can_vectorize(&dependence, dim));
        let dim = candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        let calls = kernel.exprs.iter().any(|(expr, _)| matches!(expr, Expr::Apply(op, _) if op.is_library_call()));
        if cost(dim) >= (kernel.exprs.len() + kernel.stores.len()) as f64 && !calls {
            return None;
        }
        let count = count(dim) * if self.walks_columns(dim, count(dim)) { VECTORS_ABREAST } else { 1 };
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
    fn vector_cost(&self, dependence: &Dependence, dim: usize, count: usize) -> f64 {
        let kernel = &self.kernel;
        let moving = |access: &Access| match self.stride(access, dim).abs() {
            _ if access.shifts.iter().any(|&(_, shift)| dependence[shift].contains(dim)) => 1.5 * count as f64,
            0 | 1 => 0.0,
            stride if stride <= WIDEST_SHUFFLED_STRIDE => 2.0 * stride as f64,
            _ => 1.5 * count as f64,
        };
        let stores = kernel.stores.iter().filter(|store| !store.per_row).map(|store| 2.0 * moving(&store.access));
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
            + kernel.loads().map(moving).chain(stores).sum::<f64>()
            + folding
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
