//! Decides where the refinements pay. None of them changes a result.

use irc_ir::schedule::analysis::stride;
use irc_ir::schedule::{Access, CACHE_LINE, Expr, Kernel, OperandId, Store, Walk};
use irc_ir::{Affine, Interval};
use itertools::Itertools;

use super::lanes::{Lanes, may_repeat_points};
use super::loops::{FEWEST_TUNED_POINTS, Loops};
use super::usage::Usage;
use crate::codegen::cpu::machine::Machine;
use crate::codegen::specialize::{Zone, longest_stretch, specialize};

/// The vectors of a row that the runtime leaves whole, and that is over before the processor has
/// begun to fetch ahead.
const LONGEST_SHORT_ROW: i64 = 64;

/// The vectors of a row whose ends matter even while the kernel waits for memory.
const LONGEST_TINY_ROW: i64 = 8;

/// The vectors of a light kernel's row that gains more from unmasked ends than it loses by
/// clamping the index of each.
const LONGEST_MOVED_ROW: i64 = 16;

/// The vectors of a row that is mostly whole cache lines.
const SHORTEST_STREAMED_ROW: i64 = 16;

/// The work for each [field] at which a kernel gains from prefetching even in a time tile.
const OPS_A_PREFETCH: usize = 6;

/// The points of a row that takes so long to start and end that prefetching always finds free slots.
const LONGEST_IDLE_ROW: i64 = 32;

/// Above this many expressions, two planes would spill, and take long to compile.
const LARGEST_JAMMED: usize = 160;

#[derive(Clone, Default)]
pub(crate) struct Tuning {
    /// The dimension whose planes are taken [two at a time](crate::codegen::cpu::jam).
    pub jammed: Option<usize>,
    /// The indices of a whole row of the launches, if one device has them all.
    pub row: Option<Interval>,
    /// Whether the ends of a whole row get [code of their own](crate::codegen::cpu::row).
    pub has_fixed_ends: bool,
    /// Whether a vector that would stick out of a row is moved inside it, rather than masked.
    pub moves_ends: bool,
    pub lookahead: Option<Lookahead>,
    /// The operands whose stores go around the caches where they can, which spares fetching the
    /// lines first.
    pub streamed: Vec<OperandId>,
}

/// How far ahead to prefetch.
#[derive(Clone, Copy)]
pub(crate) enum Lookahead {
    /// The next row, which is one step along this dimension.
    Row(usize),
    /// Further on in memory.
    Bytes(i64),
}

impl Lookahead {
    /// Enough to cover the latency of memory, for each of so many fields. What has been fetched for
    /// them all must stay in the first-level cache until it is read.
    fn far(fields: usize) -> Self {
        const IN_ALL: usize = 16 << 10;
        let bytes = (IN_ALL / fields.max(1)).clamp(1 << 10, 4 << 10);
        Self::Bytes(bytes.next_multiple_of(CACHE_LINE) as i64)
    }
}

struct PointWork {
    ops: usize,
    /// The [fields](field) that it loads or stores.
    fields: usize,
}

impl Loops<'_> {
    /// `sweeps` is how many passes it makes over each row of a reduction.
    pub(super) fn tune(
        &self,
        lanes: Lanes,
        sweeps: usize,
        usage: &Usage,
        machine: &Machine,
    ) -> Tuning {
        let row = usage.region[lanes.dim];
        let has_whole_rows = self.extents[lanes.dim] == row.len()
            && self.merges.iter().all(|it| it.inner != lanes.dim);
        let spans_domain = has_whole_rows && row.len() == self.kernel.shape[lanes.dim];
        let longest_with_ends = match (machine.has_mask_registers(), usage.is_large) {
            (true, true) => LONGEST_TINY_ROW,
            (true, false) => LONGEST_SHORT_ROW,
            // A mask that is made at run time then costs as much as several vectors.
            (false, _) => 2 * LONGEST_SHORT_ROW,
        };
        let streams = usage.is_huge && !usage.is_tiled && machine.can_stream;
        Tuning {
            jammed: self
                .jammed_dim(lanes)
                .filter(|_| spans_domain && sweeps <= 1),
            row: has_whole_rows.then_some(row),
            has_fixed_ends: has_whole_rows
                && self.vectors(lanes) <= longest_with_ends
                && self.extents.iter().product::<i64>() >= 4 * FEWEST_TUNED_POINTS,
            moves_ends: self.moves_ends(lanes),
            lookahead: self.lookahead(lanes, sweeps, usage),
            streamed: if streams && self.vectors(lanes) >= SHORTEST_STREAMED_ROW {
                self.streamable(lanes)
            } else {
                vec![]
            },
        }
    }

    fn moves_ends(&self, lanes: Lanes) -> bool {
        let kernel = self.kernel;
        let is_plain = |store: &Store| {
            store.access.shifts.is_empty() && stride(kernel, &store.access, lanes.dim) == 1
        };
        // Where a point must not be stored twice, each store is blended with what is there.
        let may_overlap = may_repeat_points(kernel)
            || (kernel.walk == Walk::Parallel && kernel.stores.iter().all(is_plain));
        let pays = self.vectors(lanes) <= LONGEST_MOVED_ROW || kernel.exprs.len() > LARGEST_JAMMED;
        may_overlap && pays && lanes.transposed.is_none()
    }

    /// The dimensions that are looped over, from the outermost in.
    fn long_dims(&self) -> Vec<usize> {
        self.extents
            .iter()
            .positions(|&extent| extent > 1)
            .collect()
    }

    /// The planes of a small stencil whose rows are the innermost loop.
    fn jammed_dim(&self, lanes: Lanes) -> Option<usize> {
        let kernel = self.kernel;
        let [.., planes, _, last] = self.long_dims()[..] else {
            return None;
        };
        let offset = |load: &Access| {
            let index = load.map.iter().find(|it| it.dim == Some(planes))?;
            (index.scale.abs() == 1).then_some((load.operand, index.offset))
        };
        let read = kernel.loads().filter_map(offset).unique().collect_vec();
        let shared = read
            .iter()
            .filter(|&&(operand, offset)| read.contains(&(operand, offset + 1)))
            .count();
        // A row must fold in the same order whether or not it has a partner, so it must not be one
        // that is cut into cases.
        let folds_plain_rows = || {
            matches!(&kernel.walk, Walk::Reduce { dims, .. } if *dims == [last])
                && 4 * longest_stretch(kernel, last).len() >= 3 * kernel.shape[last]
        };
        let suits = (kernel.walk == Walk::Parallel || folds_plain_rows())
            && (lanes.dim, lanes.transposed) == (last, None)
            && !lanes.peels
            && kernel.exprs.len() <= LARGEST_JAMMED
            && self.extents[planes] >= 8
            && self.merges.is_empty()
            && self.vectors(lanes) <= 2 * LONGEST_SHORT_ROW;
        (suits && shared >= 2).then_some(planes)
    }

    fn lookahead(&self, lanes: Lanes, sweeps: usize, usage: &Usage) -> Option<Lookahead> {
        let kernel = self.kernel;
        let dims = self.long_dims();
        if !usage.is_large || lanes.transposed.is_some() || dims.last() != Some(&lanes.dim) {
            return None;
        }
        let is_short = self.vectors(lanes) <= LONGEST_SHORT_ROW;
        let is_merged = !self.merges.is_empty();
        let PointWork { ops, fields } = self.work_in_interior();
        // In a time tile most loads hit the cache, and prefetching pays only if they leave slots free.
        let has_free_slots = ops >= OPS_A_PREFETCH * fields
            || (self.extents[lanes.dim] <= LONGEST_IDLE_ROW && !is_merged);
        let is_column = match &kernel.walk {
            Walk::Reduce { dims, .. } => !dims.contains(&lanes.dim),
            Walk::Scan { dim, .. } => *dim != lanes.dim,
            Walk::Parallel | Walk::Ordered { .. } | Walk::Pipeline(_) => false,
        };
        let lookahead = match dims[..] {
            _ if is_column => Lookahead::Bytes(2 * self.vector_bytes(lanes)),
            [.., rows, _] if sweeps > 1 && !is_short => Lookahead::Row(rows),
            [.., rows, _] if is_short && !is_merged && self.vectors(lanes) > LONGEST_TINY_ROW => {
                Lookahead::Row(rows)
            }
            _ => Lookahead::far(fields),
        };
        (!usage.is_tiled || has_free_slots).then_some(lookahead)
    }

    fn work_in_interior(&self) -> PointWork {
        let dims = 0..self.kernel.shape.len();
        let interior = dims.map(|dim| longest_stretch(self.kernel, dim)).collect();
        let kernel = specialize(self.kernel, &Zone::from(&interior));
        let is_op = |(expr, _): &&(Expr, _)| matches!(expr, Expr::Apply(..));
        let moves = |access: &&Access| access.map.iter().any(|index| index.dim.is_some());
        let fields = kernel.accesses().filter(moves).map(|it| field(&kernel, it));
        PointWork {
            ops: kernel.exprs.iter().filter(is_op).count(),
            fields: fields.unique().count(),
        }
    }

    /// The most that one access moves.
    fn vector_bytes(&self, lanes: Lanes) -> i64 {
        self.kernel
            .operands
            .iter()
            .map(|layout| (layout.dtype.size() * lanes.count) as i64)
            .max()
            .unwrap_or(0)
    }

    /// The operands that are written once, in pieces that the processor can gather into whole
    /// lines.
    fn streamable(&self, lanes: Lanes) -> Vec<OperandId> {
        let kernel = self.kernel;
        let least_bytes = if kernel.stores.len() <= 4 {
            CACHE_LINE / 2
        } else {
            CACHE_LINE
        };
        let suits = |store: &&Store| {
            store.combiner.is_none()
                && store.access.shifts.is_empty()
                && self.original.operands.get(store.access.operand).is_some()
                && stride(kernel, &store.access, lanes.dim) == 1
                && lanes.count * kernel.dtype(store.value).size() >= least_bytes
        };
        kernel
            .stores
            .iter()
            .filter(suits)
            .map(|store| store.access.operand)
            .unique()
            .collect()
    }
}

/// An operand, and the leading indices that are fixed. A component that those pick is as good as an
/// operand of its own.
pub(crate) fn field(kernel: &Kernel, access: &Access) -> (OperandId, Vec<Affine>) {
    let is_fixed = |index: &Affine| index.dim.is_none_or(|dim| kernel.shape[dim] <= 1);
    let fixed = access.map.iter().copied().take_while(is_fixed);
    (access.operand, fixed.collect())
}
