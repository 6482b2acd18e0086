//! The loop over vectors, split so that most of them run code with no mask, select or modulo.
//!
//! The *interior* takes whole vectors where every condition is decided. The vectors at the two ends
//! of such a row are *masked*: they compute which of their lanes count. So is all of a row that is
//! itself on a boundary. Short rows are nearly always whole, and have too few vectors to hide that
//! work, so their ends get code for those very indices.
//!
//! Where it pays, a vector that would stick out of the row is moved inside it instead, and overlaps
//! its neighbour.
//!
//! [Bundles](super::bundle) with gaps between them cannot be masked. A kernel that has some *peels*
//! what is not in the interior, and takes that a point at a time.

use irc_ir::Interval;
use irc_ir::schedule::analysis::guarded_dims;
use irc_ir::schedule::{Expr, Kernel};

use itertools::chain;

use super::plan::{Lanes, may_repeat_points};
use super::point::{Carried, Point};
use crate::codegen::mlir::{Cmp, Span, Val};
use crate::codegen::specialize::{Zone, longest_stretch, typical};

/// Above this many expressions in all its versions, a kernel has one masked vector for all rows.
const LARGEST_WITH_VERSIONS: usize = 400;

/// The most vectors, at both ends together, that get code of their own.
const MOST_ENDS: usize = 3;

/// A row of up to this many vectors is all ends.
const MOST_VECTORS_WITHOUT_LOOP: i64 = 2;

/// A loop over vectors, and what lies inside it.
#[derive(Clone, Copy)]
pub(super) struct Row<'n, 'a, 'b> {
    pub lanes: Lanes,
    /// Whether no loop lies inside it.
    pub is_innermost: bool,
    /// Emits all that the indices bound at a point allow.
    pub hoisted: &'n dyn Fn(Point<'a, 'b>) -> Point<'a, 'b>,
    /// Emits the work for one vector.
    pub inside: &'n dyn Fn(Point<'a, 'b>, &[Val<'b>]) -> Carried<'b>,
}

/// The part of a typical row in which no condition changes.
#[derive(Clone)]
struct Interior<'a, 'b> {
    stretch: Interval,
    point: Point<'a, 'b>,
}

impl<'a, 'b> Row<'_, 'a, 'b> {
    pub fn forwards(self, point: &Point<'a, 'b>, carried: &[Val<'b>]) -> Carried<'b> {
        let b = point.b();
        let plan = point.frame.plan;
        let dim = self.lanes.dim;
        if self.lanes.peels {
            return self.peeled(point, carried);
        }
        let (zone, is_typical) = typical_rows(point);
        let rows = point.knowing(&zone);
        let stretch = longest_stretch(&rows.kernel, dim);
        let has_versions =
            !point.is_rare && point.kernel.exprs.len() * point.versions <= LARGEST_WITH_VERSIONS;
        let ends = self.ends(point, stretch).filter(|_| has_versions);
        let is_short = stretch.len().min(plan.extents[dim]) < self.lanes.count as i64;
        if !plan.is_tuned || (is_short && ends.is_none()) {
            return self.masked(point, carried);
        }
        let interior = Interior {
            stretch,
            point: rows.knowing(&Zone::slab(&rows.kernel, dim, vec![stretch])),
        };
        if !has_versions {
            return self.split(point, interior, is_typical, carried);
        }
        let may_be_cut = ends.is_some() && !point.has_whole_rows;
        let is_whole = may_be_cut.then(|| point.covers(dim));
        let is_favoured = chain(is_typical, is_whole).reduce(|a, b| a & b);
        let favoured = || match &ends {
            Some(ends) => self.whole(&(self.hoisted)(rows), interior.clone(), ends, carried),
            None => self.split(&(self.hoisted)(rows), interior.clone(), None, carried),
        };
        let has_interior = ends.as_ref().is_some_and(|ends| !ends.interior.is_empty());
        let other = || match may_be_cut && has_interior {
            true => self.split(point, interior.clone(), is_typical, carried),
            false => self.masked(point, carried),
        };
        match is_favoured {
            Some(is_favoured) => b.if_else(is_favoured, favoured, other),
            None => favoured(),
        }
    }

    pub fn backwards(self, point: &Point<'a, 'b>, carried: &[Val<'b>]) -> Carried<'b> {
        let b = point.b();
        let Span { lo, hi } = point.spans[self.lanes.dim];
        let count = self.lanes.count as i64;
        b.for_loop([lo, hi, b.i64(count)], carried, |index, carried| {
            self.masked_vector(point, lo + hi - index - count, carried)
        })
    }

    fn masked_vector(
        self,
        point: &Point<'a, 'b>,
        index: Val<'b>,
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let index = point.frame.loop_index(index);
        (self.inside)(point.at_masked(self.lanes.dim, index), carried)
    }

    fn masked(self, point: &Point<'a, 'b>, carried: &[Val<'b>]) -> Carried<'b> {
        let b = point.b();
        let span = point.spans[self.lanes.dim];
        let bounds = [
            self.lanes.start(span.lo),
            span.hi,
            b.i64(self.lanes.count as i64),
        ];
        b.for_loop(bounds, carried, |index, carried| {
            self.masked_vector(point, index, carried)
        })
    }

    /// `span` is not empty. If there are `limits`, the vectors are moved inside them.
    fn interior(
        self,
        interior: Interior<'a, 'b>,
        span: Span<'b>,
        limits: Option<Span<'b>>,
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let point = (self.hoisted)(interior.point);
        let b = point.b();
        let dim = self.lanes.dim;
        let count = self.lanes.count as i64;
        let bounds = [span.lo, span.hi, b.i64(count)];
        b.for_loop(bounds, carried, |index, carried| {
            let index = point.frame.loop_index(index);
            let vector = match limits {
                Some(Span { lo, hi }) => point.at_moved(dim, index.max(lo).min(hi - count), index),
                None => point.at(dim, index),
            };
            (self.inside)(vector, carried)
        })
    }

    fn moves_ends(self, point: &Point) -> bool {
        point.frame.plan.tuning.moves_ends && self.is_innermost
    }

    /// One loop takes the masked vectors at both ends of the row, and runs the interior when it
    /// comes to it.
    fn split(
        self,
        point: &Point<'a, 'b>,
        interior: Interior<'a, 'b>,
        has_interior: Option<Val<'b>>,
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let b = point.b();
        let span = point.spans[self.lanes.dim];
        let count = self.lanes.count as i64;
        let start = self.lanes.start(span.lo);
        let clean = span.clamp(interior.stretch);
        let mut whole = Span {
            lo: start + ((clean.lo - start + (count - 1)) & -count),
            hi: start + ((clean.hi - start) & -count),
        };
        let limits = self.moves_ends(point).then_some(clean);
        let mut is_long = None;
        if limits.is_some() {
            whole.lo = clean.lo.cmp(Cmp::Eq, span.lo).select(start, whole.lo);
            whole.hi = clean.hi.cmp(Cmp::Eq, span.hi).select(span.hi, whole.hi);
            is_long = Some((clean.hi - clean.lo).cmp(Cmp::Ge, count));
        }
        let entry = chain(has_interior, is_long)
            .fold(whole.is_inhabited(), |a, b| a & b)
            .select(whole.lo, span.hi);
        let step = |state: &[Val<'b>]| {
            let index = state[0];
            let carried = &state[1..];
            b.if_else(
                index.cmp(Cmp::Eq, entry),
                || {
                    let carried = self.interior(interior, whole, limits, carried);
                    [vec![whole.hi], carried].concat()
                },
                || {
                    [
                        vec![index + count],
                        self.masked_vector(point, index, carried),
                    ]
                    .concat()
                },
            )
        };
        let initial = [&[start], carried].concat();
        let is_in_row = |state: &[Val<'b>]| state[0].cmp(Cmp::Lt, span.hi);
        b.while_loop(&initial, is_in_row, step).split_off(1)
    }

    /// Like [`split`](Self::split), with single points in place of the masked vectors.
    fn peeled(self, point: &Point<'a, 'b>, carried: &[Val<'b>]) -> Carried<'b> {
        let b = point.b();
        let dim = self.lanes.dim;
        let count = self.lanes.count as i64;
        // A seam between rows costs the interior nothing.
        let (zone, is_typical) = if has_walls(&point.kernel) {
            typical_rows(point)
        } else {
            (Zone::from(&point.kernel.bounds()), None)
        };
        let rows = point.knowing(&zone);
        let stretch = longest_stretch(&rows.kernel, dim);
        let interior = rows.knowing(&Zone::slab(&rows.kernel, dim, vec![stretch]));

        let span = point.spans[dim];
        let mut whole = span.clamp(stretch);
        let length = whole.hi - whole.lo;
        let may_overlap = may_repeat_points(&point.kernel);
        if !may_overlap {
            whole.hi = whole.lo + (length & -count);
        }
        let has_vectors = is_typical
            .into_iter()
            .fold(length.cmp(Cmp::Ge, count), |a, b| a & b);
        let entry = has_vectors.select(whole.lo, span.hi);
        let vectors = |carried: &[Val<'b>]| {
            let interior = Interior {
                stretch,
                point: interior,
            };
            self.interior(interior, whole, may_overlap.then_some(whole), carried)
        };
        let step = |state: &[Val<'b>]| {
            let index = state[0];
            let carried = &state[1..];
            let mut single = point.at(dim, index);
            single.is_peeled = true;
            b.if_else(
                index.cmp(Cmp::Eq, entry),
                || [vec![whole.hi], vectors(carried)].concat(),
                || [vec![index + 1], (self.inside)(single, carried)].concat(),
            )
        };
        let initial = [&[span.lo], carried].concat();
        let is_in_row = |state: &[Val<'b>]| state[0].cmp(Cmp::Lt, span.hi);
        b.while_loop(&initial, is_in_row, step).split_off(1)
    }

    /// The vectors of a whole row, if it is short and has a few that are not in the interior.
    fn ends(self, point: &Point, stretch: Interval) -> Option<Ends> {
        let plan = point.frame.plan;
        let count = self.lanes.count as i64;
        if !plan.tuning.has_fixed_ends || !self.is_innermost {
            return None;
        }
        let row = point.row(self.lanes.dim);
        let early = (self.lanes.phase).map_or(0, |phase| (row.lo + phase).rem_euclid(count));
        let firsts = (row.lo - early..row.hi).step_by(count as usize);
        let clean = match row.len() + early <= MOST_VECTORS_WITHOUT_LOOP * count {
            true => Interval::default(),
            false => stretch.intersect(row),
        };
        let vector = |first: i64| Interval::new(first, first + count);
        let (inside, outside): (Vec<_>, Vec<_>) =
            firsts.partition(|&first| clean.covers(vector(first)));
        let inside = inside.into_iter().map(vector);
        let interior = inside.fold(Interval::default(), Interval::hull);
        (1..=MOST_ENDS)
            .contains(&outside.len())
            .then_some(Ends { interior, outside })
    }

    fn whole(
        self,
        point: &Point<'a, 'b>,
        interior: Interior<'a, 'b>,
        ends: &Ends,
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let b = point.b();
        let dim = self.lanes.dim;
        let row = point.row(dim);
        let count = self.lanes.count as i64;
        // A constant mask is cheap, if the processor has one for every operand.
        let mut operands = point.kernel.operands.iter();
        let has_masks = operands.all(|layout| point.frame.machine.has_masks_for(layout.dtype));
        let end = |carried: Carried<'b>, &nominal: &i64| {
            let first = match self.moves_ends(point) && !has_masks && row.len() >= count {
                true => nominal.clamp(row.lo, row.hi - count),
                false => nominal,
            };
            let vector = Interval::new(first, first + count);
            let mut point =
                point.knowing(&Zone::slab(&point.kernel, dim, vec![vector.intersect(row)]));
            point.spans[dim] = Span::constant(b, row);
            point.live_lanes = Some(vector.intersect(row).shift(-first));
            let point = if first != nominal {
                point.at_moved(dim, b.i64(first), b.i64(nominal))
            } else if row.covers(vector) {
                point.at(dim, b.i64(first))
            } else {
                point.at_masked(dim, b.i64(first))
            };
            (self.inside)(point, &carried)
        };
        let is_before = |&first: &i64| first < ends.interior.lo;
        let (before, after) = ends
            .outside
            .split_at(ends.outside.partition_point(is_before));
        let mut carried = before.iter().fold(carried.to_vec(), end);
        if !ends.interior.is_empty() {
            carried = self.interior(interior, Span::constant(b, ends.interior), None, &carried);
        }
        after.iter().fold(carried, end)
    }
}

struct Ends {
    /// It may be empty.
    interior: Interval,
    /// The first lane of each other vector, in order.
    outside: Vec<i64>,
}

impl Lanes {
    /// The first lane of the first vector of a row that starts at `lo`.
    pub fn start(self, lo: Val<'_>) -> Val<'_> {
        self.phase
            .map_or(lo, |phase| lo - ((lo + phase) & (self.count as i64 - 1)))
    }
}

/// Whether some condition is more than a periodic seam.
fn has_walls(kernel: &Kernel) -> bool {
    let is_guarded = |access| guarded_dims(kernel, access).next().is_some();
    let mut exprs = kernel.exprs.iter();
    exprs.any(|(expr, _)| matches!(expr, Expr::Within { .. })) || kernel.accesses().any(is_guarded)
}

/// The commonest kind of row, and whether this is one, unless all are.
fn typical_rows<'b>(point: &Point<'_, 'b>) -> (Zone, Option<Val<'b>>) {
    let bounds = point.kernel.bounds();
    let mut zone = Zone::from(&bounds);
    let mut tests = Vec::new();
    for dim in (0..bounds.len()).filter(|&dim| point.is_bound(dim)) {
        let pieces = typical(&point.kernel, dim);
        if !pieces.is_empty() && pieces != [bounds[dim]] {
            let test =
                |piece: &Interval| (point.index(dim) - piece.lo).cmp_unsigned(Cmp::Lt, piece.len());
            tests.extend(pieces.iter().map(test).reduce(|a, b| a | b));
            zone.0[dim] = pieces;
        }
    }
    (zone, tests.into_iter().reduce(|a, b| a & b))
}
