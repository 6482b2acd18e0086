//! Chooses the dimension that the vectors lie along, by counting instructions.

use irc_ir::schedule::analysis::{Dependence, stride};
use irc_ir::schedule::{Access, CACHE_LINE, Expr, Kernel, Walk};
use irc_ir::{Affine, DType};
use itertools::Itertools;

use super::bundles::{Bundle, load_bundle, store_bundle};
use super::loops::Loops;
use crate::codegen::cpu::machine::Machine;
use crate::codegen::specialize::longest_stretch;

/// Up to this stride, whole vectors and shuffles beat a gather or a scatter.
pub(crate) const WIDEST_SHUFFLED_STRIDE: i64 = 4;

/// Whether lanes at this stride are moved one by one.
pub(crate) fn is_far(stride: i64) -> bool {
    stride.abs() > WIDEST_SHUFFLED_STRIDE
}

/// A walk down columns takes this many vectors abreast, so that it reads several cache lines of
/// each row…
const VECTORS_ABREAST: usize = 4;
/// …unless it has more expressions than this, which would spill.
const LARGEST_WIDENED: usize = 24;

/// Limits on the side of a tile that is transposed, and on the extents that it is cut from.
const WIDEST_TILE: usize = 32;
const SHORTEST_TURNED: i64 = 8;

/// A kernel with one strided store and no more points than this stays scalar.
const LARGEST_SCALAR_COMB: i64 = 1 << 15;

/// A scatter updates a shorter row one element at a time, unless it is whole vectors.
const SHORTEST_MASKED_UPDATE: usize = 8;

/// The instructions that it takes to start a row and to mask its end.
const ROW_COST: f64 = 12.0;

/// How vectors lie in the domain.
#[derive(Clone, Copy)]
pub(crate) struct Lanes {
    pub dim: usize,
    /// A power of two, from 2 up.
    pub count: usize,
    /// If set, a vector starts where the index plus this is a multiple of `count`, which aligns it
    /// in memory.
    pub phase: Option<i64>,
    /// The dimension that some loads' rows lie along, if tiles of them are
    /// [transposed](crate::codegen::cpu::transpose).
    pub transposed: Option<usize>,
    /// Whether the ends of a row are [peeled](crate::codegen::cpu::row) rather than masked.
    pub peels: bool,
}

/// The best way to run a kernel's loops.
pub(super) struct Choice {
    pub lanes: Option<Lanes>,
    /// About how many instructions a point takes.
    pub cost: f64,
}

impl Loops<'_> {
    /// How many whole vectors a row has.
    pub(super) fn vectors(&self, lanes: Lanes) -> i64 {
        self.extents[lanes.dim] / lanes.count as i64
    }

    /// The cheapest dimension, unless scalars are cheaper still. A tie goes to the inner one.
    pub(super) fn choose_lanes(&self, machine: &Machine) -> Choice {
        let kernel = self.kernel;
        let dependence = Dependence::of(self.kernel);
        let full = machine.vector_bytes / self.lane_bytes().max(machine.least_lane_bytes);
        let along = |dim: usize| {
            let count = full.min((self.extents[dim] as usize).next_power_of_two());
            let mut lanes = Lanes {
                dim,
                count,
                phase: None,
                transposed: self.transposed_dim(dim, machine),
                peels: false,
            };
            lanes.peels = self.should_peel(lanes);
            (lanes, self.point_cost(&dependence, lanes))
        };
        let scalars = Choice {
            lanes: None,
            cost: self.scalar_cost(),
        };
        let candidates = (0..self.extents.len())
            .rev()
            .filter(|&dim| self.can_vectorize(dim));
        let best = candidates.map(along).min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((mut lanes, cost)) = best else {
            return scalars;
        };
        // A call costs as much for a scalar as for a vector.
        let calls = kernel
            .exprs
            .iter()
            .any(|(expr, _)| matches!(expr, Expr::Apply(op, _) if op.is_library_call()));
        if cost >= scalars.cost && !calls {
            return scalars;
        }
        if lanes.transposed.is_some() {
            // Each row of a tile is in another place, so it should be a whole cache line.
            lanes.count = (lanes.count * CACHE_LINE / machine.vector_bytes).min(WIDEST_TILE);
        } else if self.walks_columns(lanes) {
            lanes.count *= VECTORS_ABREAST;
        }
        // Aligning a row may add a vector to it.
        lanes.phase = (self.vectors(lanes) >= 4 && !lanes.peels).then(|| self.phase(lanes.dim));
        Choice {
            lanes: Some(lanes),
            cost: cost + ROW_COST / self.extents[lanes.dim] as f64,
        }
    }

    /// Whether it has bundles that a mask would turn into gathers or scatters.
    fn should_peel(&self, lanes: Lanes) -> bool {
        let kernel = self.kernel;
        let stores = kernel.stores.iter().collect_vec();
        let loaded = kernel
            .loads()
            .filter_map(|load| load_bundle(kernel, load, lanes))
            .filter_map(|(bundle, members)| (members > 1).then_some(bundle));
        let stored = stores
            .iter()
            .filter_map(|store| Some(store_bundle(kernel, &stores, store, lanes)?.0));
        self.is_tuned
            && lanes.transposed.is_none()
            && matches!(kernel.walk, Walk::Parallel | Walk::Reduce { .. })
            && loaded.chain(stored).any(|bundle| !bundle.is_dense())
    }

    fn point_cost(&self, dependence: &Dependence, lanes: Lanes) -> f64 {
        let extent = self.extents[lanes.dim] as usize;
        let mut in_vectors = extent;
        if lanes.peels {
            in_vectors = extent.min(longest_stretch(self.kernel, lanes.dim).len() as usize);
            if in_vectors < lanes.count || !may_repeat_points(self.kernel) {
                in_vectors -= in_vectors % lanes.count;
            }
        }
        let vectors = in_vectors.div_ceil(lanes.count) as f64 / extent as f64;
        let singles = (extent - in_vectors) as f64 / extent as f64;
        self.vector_cost(dependence, lanes) * vectors + self.scalar_cost() * singles
    }

    /// The size of the widest value, given that indices are mostly cast to something narrower at
    /// once, or end in an address.
    fn lane_bytes(&self) -> usize {
        let bytes = |(expr, dtype): &(Expr, DType)| match expr {
            Expr::Index(_) => 4,
            Expr::Apply(..) if *dtype == DType::I64 => 4,
            Expr::Step | Expr::Constant(_) => 1,
            _ => dtype.accumulator().size(),
        };
        let stored = self.kernel.stores.iter().filter(|store| !store.per_row);
        let stored = stored.map(|store| self.kernel.dtype(store.value).size());
        self.kernel
            .exprs
            .iter()
            .map(bytes)
            .chain(stored)
            .max()
            .unwrap_or(1)
    }

    fn can_vectorize(&self, dim: usize) -> bool {
        // Lanes of an ordered walk must be next to each other in the order.
        let keeps_order = match &self.kernel.walk {
            Walk::Ordered { dims, .. } if dims.contains(&dim) => dims.iter().max() == Some(&dim),
            // The next update of a row would wait long for a masked store to it.
            Walk::Ordered { .. } => {
                let extent = self.extents[dim] as usize;
                extent >= SHORTEST_MASKED_UPDATE || extent.is_power_of_two()
            }
            _ => true,
        };
        self.extents[dim] > 1 && keeps_order && !self.is_merged_away(dim) && !self.is_comb(dim)
    }

    /// Whether it is a small kernel with one store, which leaves gaps. Vectors would hardly be
    /// faster, and their masks take long to compile.
    fn is_comb(&self, dim: usize) -> bool {
        let [store] = &self.kernel.stores[..] else {
            return false;
        };
        let has_gaps = |index: &Affine| index.dim == Some(dim) && index.scale > 1;
        let points: i64 = self.extents.iter().product();
        store.access.map.iter().any(has_gaps) && points <= LARGEST_SCALAR_COMB
    }

    fn is_merged_away(&self, dim: usize) -> bool {
        self.merges.iter().any(|merge| merge.outer == dim)
    }

    fn scalar_cost(&self) -> f64 {
        (self.kernel.exprs.len() + self.kernel.stores.len()) as f64
    }

    fn vector_cost(&self, dependence: &Dependence, lanes: Lanes) -> f64 {
        let Lanes {
            dim,
            count,
            transposed,
            ..
        } = lanes;
        let kernel = self.kernel;
        let levels = f64::from(count.ilog2());
        let moving = |access: &Access| match stride(kernel, access, dim).abs() {
            stride if is_far(stride) || is_indexed_along(dependence, access, dim) => {
                1.5 * count as f64
            }
            0 | 1 => 0.0,
            stride => 2.0 * stride as f64,
        };
        let is_transposed =
            |load: &Access| transposed.is_some() && row_dim(kernel, load, dim) == transposed;
        let loads = kernel
            .loads()
            .map(|load| match load_bundle(kernel, load, lanes) {
                _ if is_transposed(load) => 2.0 + levels,
                Some((bundle, members)) => {
                    moving(load).min(bundle_cost(bundle, count) / members as f64)
                }
                None => moving(load),
            });
        let stores = kernel.stores.iter().filter(|it| !it.per_row).collect_vec();
        let stores = stores
            .iter()
            .map(|store| match store_bundle(kernel, &stores, store, lanes) {
                Some((bundle, members)) => bundle_cost(bundle, count) / members.len() as f64,
                None => 2.0 * moving(&store.access),
            });
        let folds_across = match &kernel.walk {
            Walk::Reduce { dims, .. } if dims.contains(&dim) => {
                let row: f64 = dims.iter().map(|&dim| self.extents[dim] as f64).product();
                kernel.folds.len() as f64 * (count as f64 / row).min(1.0)
            }
            Walk::Scan { dim: along, .. } if *along == dim => 1.0,
            _ => 0.0,
        };
        self.scalar_cost() + loads.chain(stores).sum::<f64>() + 3.0 * levels * folds_across
    }

    /// The commonest dimension along which lie the rows of loads that vectors along `dim` would
    /// have to gather.
    fn transposed_dim(&self, dim: usize, machine: &Machine) -> Option<usize> {
        let kernel = self.kernel;
        let loads = kernel
            .loads()
            .filter(|load| machine.has_masks_for(kernel.operands[load.operand].dtype));
        let (_, rows) = loads
            .filter_map(|load| row_dim(kernel, load, dim))
            .sorted()
            .dedup_with_count()
            .max()?;
        let is_long =
            |dim: usize| self.extents[dim] >= SHORTEST_TURNED && !self.is_merged_away(dim);
        (self.is_tuned && kernel.walk == Walk::Parallel && is_long(dim) && is_long(rows))
            .then_some(rows)
    }

    /// Whether a long fold, across the rows in memory, runs inside the loop over vectors.
    fn walks_columns(&self, lanes: Lanes) -> bool {
        let folded = match &self.kernel.walk {
            Walk::Reduce { dims, .. } => &dims[..],
            Walk::Scan { dim, .. } => std::slice::from_ref(dim),
            Walk::Parallel | Walk::Ordered { .. } | Walk::Pipeline(_) => return false,
        };
        self.is_tuned
            && self.kernel.exprs.len() <= LARGEST_WIDENED
            && self.vectors(lanes) >= 2 * VECTORS_ABREAST as i64
            && !folded.contains(&lanes.dim)
            && folded.iter().map(|&dim| self.extents[dim]).product::<i64>() >= 8
            && self
                .kernel
                .accesses()
                .all(|access| stride(self.kernel, access, lanes.dim).abs() <= 1)
    }

    /// Stores gain the most from alignment.
    fn phase(&self, dim: usize) -> i64 {
        let accesses = self
            .kernel
            .stores
            .iter()
            .map(|store| &store.access)
            .chain(self.kernel.loads());
        let mut lasts = accesses.filter_map(|access| access.map.last());
        lasts
            .find(|index| index.dim == Some(dim) && index.scale == 1)
            .map_or(0, |index| index.offset)
    }
}

/// The moves and shuffles that the bundles of `count` lanes take.
fn bundle_cost(bundle: Bundle, count: usize) -> f64 {
    let width = bundle.width as f64;
    if bundle.is_dense() {
        width * width
    } else {
        // Fewer of these run at once than of other instructions, and their results often spill.
        2.0 * (count as f64 + width * width.log2())
    }
}

/// Whether it does no harm to run a point twice, so that the last vector of a row may overlap the
/// one before it.
pub(crate) fn may_repeat_points(kernel: &Kernel) -> bool {
    let overwrites = kernel.stores.iter().all(|store| store.combiner.is_none());
    kernel.walk == Walk::Parallel && kernel.aliases.is_empty() && overwrites
}

fn is_indexed_along(dependence: &Dependence, access: &Access, dim: usize) -> bool {
    access
        .shifts
        .iter()
        .any(|&(_, shift)| dependence[shift].contains(dim))
}

/// The dimension that a load's rows lie along, if vectors along `lanes` would have to gather it.
pub(crate) fn row_dim(kernel: &Kernel, access: &Access, lanes: usize) -> Option<usize> {
    let stride = |dim| stride(kernel, access, dim);
    let is_plain =
        access.shifts.is_empty() && access.map.iter().all(|index| index.period.is_none());
    let dim = access.map.last()?.dim?;
    (is_plain && stride(dim) == 1 && is_far(stride(lanes))).then_some(dim)
}
