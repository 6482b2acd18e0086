//! Long concatenations, which are made a few pieces at a time.
//!
//! One kernel for all would test each piece at each point, and take a time to compile that grows
//! with the square of their number. JAX joins many pieces as a tree of short concatenations, so
//! pieces are counted through nested overlays.

use irc_ir::op::Overlay;
use irc_ir::{Graph, IndexBox, IndexMap, Interval, NodeId, Op, ValueId};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::{Grouping, Kind};

/// The most pieces along one dimension that one kernel chooses among.
const MOST_PIECES: usize = 64;

/// How many pieces of a longer concatenation each kernel makes.
const SECTION_PIECES: usize = 16;

/// For each overlay and dimension, the indices at which a piece starts, in order.
pub(super) struct PieceStarts(FxHashMap<ValueId, Vec<Vec<i64>>>);

impl PieceStarts {
    pub fn of(graph: &Graph) -> Self {
        let mut known = Self(FxHashMap::default());
        for (id, node) in graph.nodes() {
            let Op::Overlay(overlay) = &node.op else {
                continue;
            };
            let starts_along = |dim: usize| {
                let mut starts = Vec::new();
                for (place, &part) in izip!(&overlay.boxes, &node.operands) {
                    // The pieces of a shared part would double at each level of nesting.
                    let is_shared = graph.uses(part).nth(1).is_some();
                    let inner = if is_shared {
                        &[0]
                    } else {
                        known.along(part, dim)
                    };
                    if !place.is_empty() {
                        starts.extend(inner.iter().map(|start| place[dim].lo + start));
                    }
                }
                starts.into_iter().sorted().dedup().collect_vec()
            };
            let starts = (0..overlay.shape.len()).map(starts_along).collect();
            known.0.insert(id.result(0), starts);
        }
        known
    }

    /// Whatever is not an overlay is one piece.
    fn along(&self, value: ValueId, dim: usize) -> &[i64] {
        self.0.get(&value).map_or(&[0], |starts| &starts[dim])
    }

    /// Whether a kernel that makes `region` of the value would choose among too many pieces.
    fn are_many_in(&self, value: ValueId, region: &IndexBox) -> bool {
        region.iter().enumerate().any(|(dim, range)| {
            let before = |index: i64| self.along(value, dim).partition_point(|&at| at < index);
            before(range.hi) > before(range.lo) + MOST_PIECES
        })
    }
}

impl Grouping<'_> {
    /// The regions to make one by one, if some kernel needs more pieces than it should hold.
    pub(super) fn sections(&self, id: NodeId, overlay: &Overlay) -> Option<Vec<IndexBox>> {
        let value = id.result(0);
        let bounds = self.graph.ty(value).bounds();
        if !self.piece_starts.are_many_in(value, &bounds) || self.is_patch(id, overlay) {
            return None;
        }
        let reads_few = |&read: &_| {
            let region = self.reads[read].map.image(&self.reads[read].guard);
            self.may_inline(id, read) && !self.piece_starts.are_many_in(value, &region)
        };
        if !self.in_memory.contains_key(&value) && self.reads_of(id).iter().all(reads_few) {
            return None;
        }
        let starts = |dim: usize| self.piece_starts.along(value, dim);
        let dim = (0..bounds.len()).max_by_key(|&dim| starts(dim).len())?;
        let cuts = starts(dim).iter().copied().step_by(SECTION_PIECES);
        let ranges = cuts.chain([bounds[dim].hi]).tuple_windows();
        let section = |(lo, hi)| bounds.with(dim, Interval::new(lo, hi));
        Some(ranges.map(section).collect())
    }

    pub(super) fn place_sections(&mut self, id: NodeId, sections: Vec<IndexBox>) {
        let value = id.result(0);
        for (k, region) in sections.into_iter().enumerate().rev() {
            let group = self.open(id, self.partition(value), Kind::Cells);
            let map = IndexMap::identity(region.len());
            let part = self.reads.demand(group, value, map, &region);
            self.expand(part);
            self.fusion(group).kind = Kind::Patch {
                value,
                base: (k > 0).then_some(value),
                region,
                part,
            };
        }
    }
}
