//! Loops over a box, with each expression in the outermost loop that it can be.
//!
//! Where no one case dominates a dimension, as in a concatenation, each gets a nest of its own.

use irc_ir::Interval;
use irc_ir::schedule::{ExprId, Kernel};
use itertools::Itertools;

use super::jam::jam;
use super::point::{Carried, Point};
use super::row::Row;
use crate::codegen::mlir::{Cmp, Span, Val};
use crate::codegen::specialize::{Zone, longest_stretch, specialize, stretches, typical};

/// Limits on the cases of one dimension, and on their expressions in all.
const MOST_CASES: usize = 64;
const MOST_CASE_EXPRESSIONS: usize = 3000;

#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub reverse: bool,
}

impl Loop {
    pub fn over(dim: usize) -> Self {
        Self {
            dim,
            reverse: false,
        }
    }

    /// The loops over a kernel's other dimensions.
    pub fn all_but(kernel: &Kernel, dims: &[usize]) -> Vec<Self> {
        (0..kernel.shape.len())
            .filter(|dim| !dims.contains(dim))
            .map(Self::over)
            .collect()
    }
}

/// The work at each point. It may be emitted several times, for versions of the kernel.
pub(super) struct Nest<'n, 'a, 'b> {
    /// What the body will evaluate. Each part of that is emitted in the outermost loop that it can
    /// be.
    pub roots: &'n dyn Fn(&Kernel) -> Vec<ExprId>,
    pub body: &'n dyn Fn(Point<'a, 'b>, &[Val<'b>]) -> Carried<'b>,
}

impl<'a, 'b> Nest<'_, 'a, 'b> {
    /// The spans of `loops` must not be empty.
    pub fn run(&self, point: Point<'a, 'b>, loops: &[Loop], carried: &[Val<'b>]) -> Carried<'b> {
        let Some((&this, inner)) = loops.split_first() else {
            return (self.body)(point, carried);
        };
        let Some(cases) = cases(&point, this) else {
            return self.run_loop(point, this, inner, carried);
        };
        cases.iter().fold(carried.to_vec(), |carried, &case| {
            let mut point = point.knowing(&Zone::slab(&point.kernel, this.dim, vec![case]));
            point.narrow(this.dim, point.spans[this.dim].clamp(case));
            point.versions *= cases.len();
            let b = point.b();
            let is_reached = point.spans[this.dim].is_inhabited();
            b.if_else(
                is_reached,
                || self.run_loop(point, this, inner, &carried),
                || carried.clone(),
            )
        })
    }

    fn hoisted(&self, mut point: Point<'a, 'b>) -> Point<'a, 'b> {
        point.hoist((self.roots)(&point.kernel));
        point
    }

    fn run_loop(
        &self,
        point: Point<'a, 'b>,
        this: Loop,
        inner: &[Loop],
        carried: &[Val<'b>],
    ) -> Carried<'b> {
        let b = point.b();
        let dim = this.dim;
        let Span { lo, hi } = point.spans[this.dim];
        if point.kernel.shape[dim] == 1 {
            return self.run(point.at(dim, b.i64(0)), inner, carried);
        }
        let point = self.hoisted(point);
        match point.lanes_along(dim) {
            Some(lanes) => {
                let row = Row {
                    lanes,
                    is_innermost: inner.is_empty(),
                    hoisted: &|point| self.hoisted(point),
                    inside: &|point, carried| self.run(point, inner, carried),
                };
                if this.reverse {
                    row.backwards(&point, carried)
                } else {
                    row.forwards(&point, carried)
                }
            }
            None if point.frame.plan.tuning.jammed == Some(dim) && point.versions == 1 => {
                self.pairs(&point, dim, inner)
            }
            None if point
                .lanes()
                .is_some_and(|lanes| lanes.transposed == Some(dim))
                && point.mask.is_none() =>
            {
                self.tiles(&point, dim, carried)
            }
            None => b.for_loop([lo, hi, b.i64(1)], carried, |index, carried| {
                let index = if this.reverse {
                    lo + hi - index - 1
                } else {
                    index
                };
                self.run(point.at(dim, point.frame.loop_index(index)), inner, carried)
            }),
        }
    }

    /// Takes two planes at a time where both are in the interior and the rows are whole.
    fn pairs(&self, point: &Point<'a, 'b>, dim: usize, inner: &[Loop]) -> Carried<'b> {
        let b = point.b();
        let span = point.spans[dim];
        let stretch = longest_stretch(&point.kernel, dim);
        let inside = point.knowing(&Zone::slab(&point.kernel, dim, vec![stretch]));
        let mut pair = inside.becoming(jam(&inside.kernel, dim));
        pair.planes = 2;
        pair.has_whole_rows = true;
        let mut single = point.clone();
        single.is_rare = true;
        let clean = span.clamp(stretch);
        let lanes = point.frame.plan.lanes.expect("only vectors are jammed");
        let firsts = Span {
            lo: clean.lo,
            hi: clean.hi - 1,
        };
        let is_whole = point.covers(lanes.dim);
        let step = |state: &[Val<'b>]| {
            let take = |point: &Point<'a, 'b>| {
                self.run(point.at(dim, point.frame.loop_index(state[0])), inner, &[]);
                vec![state[0] + point.planes as i64]
            };
            b.if_else(
                is_whole & firsts.contains(state[0]),
                || take(&pair),
                || take(&single),
            )
        };
        b.while_loop(&[span.lo], |state| state[0].cmp(Cmp::Lt, span.hi), step)
            .split_off(1)
    }

    /// The innermost loop, a tile at a time.
    fn tiles(&self, point: &Point<'a, 'b>, dim: usize, carried: &[Val<'b>]) -> Carried<'b> {
        let b = point.b();
        let Span { lo, hi } = point.spans[dim];
        let lanes = point
            .lanes()
            .expect("tiles lie inside the loop over vectors");
        let side = lanes.count as i64;
        b.for_loop([lo & -side, hi, b.i64(side)], carried, |first, carried| {
            let mut tile = point.clone();
            let span = Span {
                lo: first.max(lo),
                hi: (first + side).min(hi),
            };
            tile.narrow(dim, span);
            tile.transpose_tiles(lanes, dim, first);
            b.for_loop([span.lo, span.hi, b.i64(1)], carried, |index, carried| {
                (self.body)(tile.at(dim, index), carried)
            })
        })
    }
}

/// The stretches of a loop, if no kind of them dominates and each needs only a part of the kernel.
fn cases(point: &Point, Loop { dim, reverse }: Loop) -> Option<Vec<Interval>> {
    let kernel = &*point.kernel;
    let cases = stretches(&point.kernel, dim);
    let common = match point.lanes_along(dim) {
        Some(_) => longest_stretch(kernel, dim).len(),
        None => typical(kernel, dim).iter().map(|piece| piece.len()).sum(),
    };
    if !point.frame.plan.is_tuned
        || reverse
        || cases.len() > MOST_CASES
        || 10 * common >= 7 * kernel.shape[dim]
    {
        return None;
    }
    let sizes = cases
        .iter()
        .map(|&case| {
            specialize(kernel, &Zone::slab(kernel, dim, vec![case]))
                .exprs
                .len()
        })
        .collect_vec();
    let is_simpler = sizes.iter().all(|&size| 3 * size <= 2 * kernel.exprs.len());
    let total: usize = sizes.iter().map(|size| size + 20).sum();
    (is_simpler && total * point.versions <= MOST_CASE_EXPRESSIONS).then_some(cases)
}
