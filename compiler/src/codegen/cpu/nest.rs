//! Loops over a box, split so that most points run code with no mask, select or modulo.
//!
//! The loop over vectors has up to three bodies. The *interior* takes whole vectors where every condition is decided.
//! The *fringe* takes the ends of the same rows, under a mask. The *general* body takes rows that are themselves on a
//! boundary. Where no one case dominates a dimension, as in a concatenation, each gets a nest of its own.

use irc_ir::Interval;
use irc_ir::schedule::{ExprId, Kernel};
use itertools::Itertools;

use super::plan::Lanes;
use super::point::{Point, Span};
use crate::codegen::mlir::{Cmp, Val};
use crate::codegen::specialize::{Zone, longest_stretch, specialize, stretches, typical};

/// Above this many expressions, the general body serves for the fringe too.
const LARGEST_WITH_FRINGE: usize = 400;

/// Limits on the cases of one dimension, and on their expressions in all.
const MOST_CASES: usize = 32;
const MOST_CASE_EXPRESSIONS: usize = 3000;

#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub reverse: bool,
}

impl Loop {
    pub fn over(dim: usize) -> Self {
        Self { dim, reverse: false }
    }

    /// The loops over a kernel's other dimensions.
    pub fn all_but(kernel: &Kernel, dims: &[usize]) -> Vec<Self> {
        (0..kernel.shape.len()).filter(|dim| !dims.contains(dim)).map(Self::over).collect()
    }
}

/// Values that pass from each point to the next.
pub(super) type Carried<'b> = Vec<Val<'b>>;

/// The work at each point. It may be emitted several times, for versions of the kernel.
pub(super) struct Nest<'n, 'a, 'b> {
    /// What the body will evaluate. Each part of that is emitted in the outermost loop that it can be.
    pub roots: &'n dyn Fn(&Kernel) -> Vec<ExprId>,
    pub body: &'n dyn Fn(Point<'a, 'b>, &[Val<'b>]) -> Carried<'b>,
}

impl<'a, 'b> Nest<'_, 'a, 'b> {
    /// The spans of `loops` must not be empty.
    pub fn run(&self, point: Point<'a, 'b>, loops: &[Loop], carried: &[Val<'b>]) -> Carried<'b> {
        let Some((&this, inner)) = loops.split_first() else { return (self.body)(point, carried) };
        let Some(cases) = cases(&point, this) else { return self.run_loop(point, this, inner, carried) };
        cases.iter().fold(carried.to_vec(), |carried, &case| {
            let mut point = point.knowing(&slab(&point.kernel, this.dim, vec![case]));
            point.spans[this.dim] = point.spans[this.dim].clamp(case);
            point.versions *= cases.len();
            let (b, is_reached) = (point.b(), point.spans[this.dim].is_inhabited());
            b.if_else(is_reached, || self.run_loop(point, this, inner, &carried), || carried.clone())
        })
    }

    fn hoisted(&self, mut point: Point<'a, 'b>) -> Point<'a, 'b> {
        point.hoist((self.roots)(&point.kernel));
        point
    }

    fn run_loop(&self, point: Point<'a, 'b>, this: Loop, inner: &[Loop], carried: &[Val<'b>]) -> Carried<'b> {
        let (b, dim, Span { lo, hi }) = (point.b(), this.dim, point.spans[this.dim]);
        if point.kernel.shape[dim] == 1 {
            return self.run(point.at(dim, b.i64(0)), inner, carried);
        }
        let point = self.hoisted(point);
        match point.lanes_along(dim) {
            Some(lanes) if this.reverse => {
                b.for_loop([lo, hi, b.i64(lanes.count as i64)], carried, |index, carried| {
                    self.run(point.at_masked(dim, lo + hi - index - lanes.count as i64), inner, carried)
                })
            }
            Some(lanes) => self.vectors(&point, lanes, inner, carried),
            None => b.for_loop([lo, hi, b.i64(1)], carried, |index, carried| {
                self.run(point.at(dim, if this.reverse { lo + hi - index - 1 } else { index }), inner, carried)
            }),
        }
    }

    fn vectors(&self, point: &Point<'a, 'b>, lanes: Lanes, inner: &[Loop], carried: &[Val<'b>]) -> Carried<'b> {
        let plan = point.frame.plan;
        let (zone, is_typical) = typical_rows(point);
        let rows = point.knowing(&zone);
        let stretch = longest_stretch(&rows.kernel, lanes.dim);
        if !plan.is_tuned || stretch.len().min(plan.extents[lanes.dim]) < lanes.count as i64 {
            return self.masked(point, lanes, inner, carried);
        }
        let interior = Interior { stretch, point: rows.knowing(&slab(&rows.kernel, lanes.dim, vec![stretch])) };
        match is_typical {
            Some(is_typical) if point.kernel.exprs.len() * point.versions <= LARGEST_WITH_FRINGE => point.b().if_else(
                is_typical,
                || self.split(&self.hoisted(rows), interior, None, lanes, inner, carried),
                || self.masked(point, lanes, inner, carried),
            ),
            _ => self.split(point, interior, is_typical, lanes, inner, carried),
        }
    }

    fn masked(&self, point: &Point<'a, 'b>, lanes: Lanes, inner: &[Loop], carried: &[Val<'b>]) -> Carried<'b> {
        let (b, span) = (point.b(), point.spans[lanes.dim]);
        b.for_loop([lanes.start(span.lo), span.hi, b.i64(lanes.count as i64)], carried, |index, carried| {
            self.run(point.at_masked(lanes.dim, index), inner, carried)
        })
    }

    /// One loop takes the masked vectors at both ends of the row, and runs the interior's when it comes to them.
    fn split(
        &self,
        fringe: &Point<'a, 'b>,
        interior: Interior<'a, 'b>,
        has_interior: Option<Val<'b>>,
        lanes: Lanes,
        inner: &[Loop],
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let (b, span, count) = (fringe.b(), fringe.spans[lanes.dim], lanes.count as i64);
        let (start, clean) = (lanes.start(span.lo), span.clamp(interior.stretch));
        let whole =
            Span { lo: start + ((clean.lo - start + (count - 1)) & -count), hi: start + ((clean.hi - start) & -count) };
        let entry = has_interior.map_or(whole.is_inhabited(), |it| it & whole.is_inhabited()).select(whole.lo, span.hi);
        let step = |state: &[Val<'b>]| {
            let (index, carried) = (state[0], &state[1..]);
            let run_interior = || {
                let point = self.hoisted(interior.point);
                let each = |index, carried: &[Val<'b>]| self.run(point.at(lanes.dim, index), inner, carried);
                [vec![whole.hi], b.for_loop([whole.lo, whole.hi, b.i64(count)], carried, each)].concat()
            };
            let run_fringe =
                || [vec![index + count], self.run(fringe.at_masked(lanes.dim, index), inner, carried)].concat();
            b.if_else(index.cmp(Cmp::Eq, entry), run_interior, run_fringe)
        };
        b.while_loop(&[&[start], carried].concat(), |state| state[0].cmp(Cmp::Lt, span.hi), step).split_off(1)
    }
}

/// The part of a typical row in which no condition changes.
struct Interior<'a, 'b> {
    stretch: Interval,
    point: Point<'a, 'b>,
}

impl Lanes {
    /// The first lane of the first vector of a row that starts at `lo`.
    pub fn start(self, lo: Val<'_>) -> Val<'_> {
        self.phase.map_or(lo, |phase| lo - ((lo + phase) & (self.count as i64 - 1)))
    }
}

/// The part of the domain whose index along `dim` lies in `pieces`.
fn slab(kernel: &Kernel, dim: usize, pieces: Vec<Interval>) -> Zone {
    let mut zone = Zone::from(&kernel.bounds());
    zone.0[dim] = pieces;
    zone
}

/// The commonest kind of row, and whether this is one, unless all are.
fn typical_rows<'b>(point: &Point<'_, 'b>) -> (Zone, Option<Val<'b>>) {
    let bounds = point.kernel.bounds();
    let (mut zone, mut tests) = (Zone::from(&bounds), Vec::new());
    for dim in (0..bounds.len()).filter(|&dim| point.is_bound(dim)) {
        let pieces = typical(&point.kernel, dim);
        if !pieces.is_empty() && pieces != [bounds[dim]] {
            let test = |piece: &Interval| (point.index(dim) - piece.lo).cmp_unsigned(Cmp::Lt, piece.len());
            tests.extend(pieces.iter().map(test).reduce(|a, b| a | b));
            zone.0[dim] = pieces;
        }
    }
    (zone, tests.into_iter().reduce(|a, b| a & b))
}

/// The stretches of a loop, if no kind of them dominates and each needs only a part of the kernel.
fn cases(point: &Point, Loop { dim, reverse }: Loop) -> Option<Vec<Interval>> {
    let (kernel, cases) = (&*point.kernel, stretches(&point.kernel, dim));
    let common = match point.lanes_along(dim) {
        Some(_) => longest_stretch(kernel, dim).len(),
        None => typical(kernel, dim).iter().map(|piece| piece.len()).sum(),
    };
    if !point.frame.plan.is_tuned || reverse || cases.len() > MOST_CASES || 10 * common >= 7 * kernel.shape[dim] {
        return None;
    }
    let sizes = cases.iter().map(|&case| specialize(kernel, &slab(kernel, dim, vec![case])).exprs.len()).collect_vec();
    let is_simpler = sizes.iter().all(|&size| 3 * size <= 2 * kernel.exprs.len());
    let total: usize = sizes.iter().map(|size| size + 20).sum();
    (is_simpler && total * point.versions <= MOST_CASE_EXPRESSIONS).then_some(cases)
}
