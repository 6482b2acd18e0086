//! Reductions. A team of threads sweeps each row, or each part of one, and then folds its members'
//! results.
//!
//! If rows are contiguous, a team lies along its row. If not, a team is one thread, and adjacent
//! ones take adjacent rows. A row that takes several sweeps stays in registers between them if it
//! fits.

use irc_ir::schedule::analysis::{Sweep, sweeps};
use irc_ir::schedule::{ExprId, Kernel};
use irc_ir::{Combiner, Interval, ScalarOp};
use irc_runtime::cuda::Geometry;
use itertools::{Itertools, izip};

use super::Strategy;
use super::cells::{Cells, Reads, store_roots};
use super::frame::{Anchor, Frame};
use super::team::Team;
use super::thread::{BLOCK, WARP, pieces, round_up};
use super::tile::{Tile, Vector, affordable_cells, contiguous_dim, spread_dims};
use crate::codegen::mlir::{Cmp, Elem, Span, Val};

/// The runs that a thread loads at once, to keep memory busy…
const RUNS: i64 = 4;
/// …and the bytes of a row that it may hold between sweeps, in the largest team.
const RESIDENT_BYTES: i64 = 128;
const LARGEST_TEAM: i64 = 1024;
/// With fewer contiguous rows than this, a warp has to lie along them all the same.
const FEWEST_COLUMNS: i64 = 8;
/// A sum of floats that takes more steps than this carries its rounding error along.
const PLAIN_STEPS: i64 = 8;

/// How a team covers one reduced dimension.
struct Stride {
    dim: usize,
    /// The parts that it is cut into.
    parts: i64,
    /// The members that lie along it.
    lanes: i64,
    /// The indices that the team covers at once.
    step: i64,
    /// Whether that may be less than the box has.
    loops: bool,
}

pub(super) struct Reduction<'a> {
    kernel: &'a Kernel,
    tile: Tile,
    /// Fastest first.
    strides: Vec<Stride>,
    compensated: bool,
    geometry: Geometry,
}

/// For each row of a tile, a tuple for each fold.
type Totals<'b> = Vec<Vec<Vec<Val<'b>>>>;

impl<'a> Reduction<'a> {
    pub fn new(kernel: &'a Kernel, dims: &[usize], parts: i64) -> Self {
        let fastest = contiguous_dim(kernel, kernel.accesses());
        let across =
            fastest.filter(|dim| !dims.contains(dim) && kernel.shard[*dim] >= FEWEST_COLUMNS);
        let vector = across
            .or(fastest.filter(|dim| dims.contains(dim)))
            .and_then(|dim| Vector::along(kernel, dim));
        let mut tile = Tile::new(kernel, vector).loose_in(dims.iter().copied());
        let is_fastest = |dim: usize| Some(dim) == fastest;
        // Cutting the slowest dimensions first leaves each part long contiguous runs.
        let mut cuts = vec![1; kernel.shape.len()];
        let mut uncut = parts;
        for dim in dims
            .iter()
            .copied()
            .sorted_by_key(|&dim| (is_fastest(dim), dim))
        {
            cuts[dim] = uncut.min(kernel.shard[dim]).max(1);
            uncut /= cuts[dim];
        }
        let units = |dim: usize, extent: i64| {
            let covered = vector
                .filter(|it| it.dim == dim)
                .map(|it| it.cover(Interval::new(0, extent)).len() / it.width);
            covered.unwrap_or(extent).max(1)
        };
        let share = |dim: usize| pieces(units(dim, kernel.shard[dim]), cuts[dim]);
        let row: i64 = dims.iter().map(|&dim| share(dim)).product();
        let (team, mut runs) = team_and_runs(
            kernel,
            row,
            vector.map_or(1, |it| it.width),
            across.is_some(),
        );

        let mut spare = team;
        let mut steps = 1;
        let mut strides = Vec::new();
        for dim in dims
            .iter()
            .copied()
            .sorted_by_key(|&dim| (is_fastest(dim), dim))
            .rev()
        {
            let lanes = spare.min(round_up(share(dim)));
            let count = runs.min(pieces(share(dim), lanes));
            (spare, runs, steps) = (
                spare / lanes,
                runs / count,
                steps * pieces(share(dim), lanes * count),
            );
            let spacing = lanes * tile.width(dim);
            tile = tile.repeated(dim, count, spacing);
            strides.push(Stride {
                dim,
                parts: cuts[dim],
                lanes,
                step: count * spacing,
                loops: lanes * count < units(dim, kernel.shape[dim]),
            });
        }
        let axes = spread_dims(kernel, fastest, dims)
            .into_iter()
            .map(|dim| tile.axis(dim, BLOCK))
            .collect();
        let geometry = Geometry {
            team: team as u32,
            teams: (BLOCK / team).max(1) as u32,
            axes,
            parts,
        };
        Self {
            kernel,
            tile,
            strides,
            compensated: steps > PLAIN_STEPS,
            geometry,
        }
    }

    /// The vector, if its lanes are different rows.
    fn rows(&self) -> Option<Vector> {
        self.tile
            .vector
            .filter(|vector| self.strides.iter().all(|stride| stride.dim != vector.dim))
    }

    /// The thread's first anchor, and its team's part of the box.
    fn start<'b>(&self, frame: &Frame<'_, 'b>) -> Anchor<'b> {
        let mut anchor = frame.anchor.clone();
        let mut member = frame.member;
        let mut part = frame.part;
        let has_work = frame.active
            & part.cmp(
                Cmp::Lt,
                self.strides
                    .iter()
                    .map(|stride| stride.parts)
                    .product::<i64>(),
            );
        for &Stride {
            dim, parts, lanes, ..
        } in &self.strides
        {
            let span = anchor.bounds[dim];
            let width = self.tile.width(dim);
            let mut first =
                span.aligned_start(width, self.tile.vector.map_or(0, |vector| vector.phase));
            if parts > 1 {
                // Whole steps of a warp keep its accesses aligned.
                let grain = width * lanes.min(WARP);
                let each = (span.hi - first + (parts * grain - 1)) / (parts * grain) * grain;
                (first, part) = (first + part % parts * each, part / parts);
                anchor.bounds[dim] = Span {
                    lo: span.lo.max(first),
                    hi: span.hi.min(first + each),
                };
            }
            // An idle team must still join the others at shuffles and barriers.
            anchor.bounds[dim] = anchor.bounds[dim].only_if(has_work);
            anchor = anchor
                .with(dim, first)
                .moved(dim, (member & (lanes - 1)) * width);
            member = member / lanes;
        }
        anchor
    }

    fn run(&self, frame: &Frame) {
        let kernel = self.kernel;
        let start = self.start(frame);
        let sweeps = sweeps(kernel);
        let mut totals: Totals = vec![
            vec![Vec::new(); kernel.folds.len()];
            self.rows().map_or(1, |it| it.width as usize)
        ];
        let all = Reads::of(
            kernel,
            &self.tile,
            sweeps.iter().flat_map(|sweep| sweep.roots(kernel)),
        );
        let is_resident = self.strides.iter().all(|stride| !stride.loops);
        let mut resident = is_resident.then(|| Cells::new(frame, &all, start.clone()));
        for sweep in &sweeps {
            let own = match &mut resident {
                Some(cells) => self.visit(frame, cells, sweep, &totals),
                None => self.stream(frame, &start, sweep, &totals),
            };
            let team = Team {
                frame,
                size: self.geometry.team.into(),
            };
            for ((row, &fold), tuple) in
                izip!((0..totals.len()).cartesian_product(&sweep.folds), own)
            {
                totals[row][fold] = team.reduce(&kernel.folds[fold].combiner, tuple);
            }
        }
        frame
            .b
            .if_then(frame.active & frame.member.cmp(Cmp::Eq, 0), || {
                self.store_rows(frame, &totals)
            });
    }

    fn supply<'b>(&self, cells: &mut Cells<'_, 'b>, totals: &Totals<'b>) {
        for (cell, folds) in izip!(0..cells.cells.len(), totals.iter().cycle()) {
            let known = folds
                .iter()
                .enumerate()
                .filter(|(_, tuple)| !tuple.is_empty());
            known.for_each(|(fold, tuple)| cells.set_folded(cell, fold, tuple));
        }
    }

    /// Makes a sweep's stores for one tile, and folds its cells in pairs: a tuple for each row and
    /// each of its folds.
    fn visit<'b>(
        &self,
        frame: &Frame<'_, 'b>,
        cells: &mut Cells<'_, 'b>,
        sweep: &Sweep,
        totals: &Totals<'b>,
    ) -> Vec<Vec<Val<'b>>> {
        self.supply(cells, totals);
        cells.evaluate(sweep.roots(self.kernel));
        cells.store(&sweep.stores);
        let fold = |(row, &fold): (usize, &usize)| {
            let inputs = (row..cells.cells.len())
                .step_by(totals.len())
                .map(|cell| cells.fold_inputs(cell, fold));
            inputs.tree_reduce(|a, b| {
                frame
                    .arithmetic
                    .combine(&self.kernel.folds[fold].combiner, &a, &b)
            })
        };
        (0..totals.len())
            .cartesian_product(&sweep.folds)
            .filter_map(fold)
            .collect()
    }

    /// Likewise for all the tiles of a thread.
    fn stream<'b>(
        &self,
        frame: &Frame<'_, 'b>,
        start: &Anchor<'b>,
        sweep: &Sweep,
        totals: &Totals<'b>,
    ) -> Vec<Vec<Val<'b>>> {
        let reads = Reads::of(self.kernel, &self.tile, sweep.roots(self.kernel));
        let accumulator = |(_, &fold): (_, &usize)| {
            Accumulator::new(&self.kernel.folds[fold].combiner, self.compensated)
        };
        let accumulators = (0..totals.len())
            .cartesian_product(&sweep.folds)
            .map(accumulator)
            .collect_vec();
        let states = |mut flat: &[Val<'b>]| {
            let state = |it: &Accumulator| {
                flat.split_off(..it.len())
                    .expect("each has its values")
                    .to_vec()
            };
            accumulators.iter().map(state).collect_vec()
        };
        let initial = accumulators
            .iter()
            .flat_map(|it| it.initial(frame))
            .collect_vec();
        let last = nest(
            frame,
            &self.strides,
            start.clone(),
            &initial,
            &|anchor, carried| {
                let tuples =
                    self.visit(frame, &mut Cells::new(frame, &reads, anchor), sweep, totals);
                izip!(&accumulators, states(carried), tuples)
                    .flat_map(|(it, state, tuple)| it.add(frame, &state, &tuple))
                    .collect()
            },
        );
        izip!(&accumulators, states(&last))
            .map(|(it, state)| it.finish(state))
            .collect()
    }

    fn store_rows<'b>(&self, frame: &Frame<'_, 'b>, totals: &Totals<'b>) {
        let stores = self
            .kernel
            .stores
            .iter()
            .positions(|store| store.per_row)
            .collect_vec();
        let roots: Vec<ExprId> = store_roots(self.kernel, stores.iter().copied());
        let reads = Reads::of(self.kernel, &Tile::new(self.kernel, self.rows()), roots);
        let mut cells = Cells::new(frame, &reads, frame.anchor.clone());
        self.supply(&mut cells, totals);
        cells.store_moved(&stores, |operand, pointer| {
            match (self.geometry.parts, &self.kernel.operands[operand]) {
                (1, _) => pointer,
                (_, layout) => pointer.offset(
                    Elem::in_memory(layout.dtype),
                    frame.part.resize(Elem::I64, false) * layout.strides[0],
                ),
            }
        });
    }
}

impl Strategy for Reduction<'_> {
    fn geometry(&self) -> Geometry {
        self.geometry.clone()
    }

    fn emit(&self, frame: &Frame) {
        if self.geometry.team == 1 {
            frame.b.if_then(frame.active, || self.run(frame))
        } else {
            self.run(frame)
        }
    }
}

/// The size of a team and the runs of each member, for a row of so many runs of `width` cells.
fn team_and_runs(kernel: &Kernel, row: i64, width: i64, lies_across: bool) -> (i64, i64) {
    let runs =
        (affordable_cells(kernel) / width).clamp(1, if width == 1 { 2 * RUNS } else { RUNS });
    if lies_across {
        return (1, runs);
    }
    let team = round_up(row / runs).max(WARP).min(round_up(row));
    let size = kernel
        .loads()
        .map(|load| kernel.operands[load.operand].dtype.accumulator().size() as i64)
        .sum::<i64>();
    let held = (RESIDENT_BYTES / (width * size.max(4))).min(4 * affordable_cells(kernel) / width);
    if sweeps(kernel).len() > 1 && row <= LARGEST_TEAM * held {
        let team = team.min(LARGEST_TEAM);
        return (team, pieces(row, team));
    }
    (team.min(BLOCK), runs)
}

/// Runs `body` at each of a thread's anchors, passing values from one to the next.
fn nest<'b>(
    frame: &Frame<'_, 'b>,
    strides: &[Stride],
    anchor: Anchor<'b>,
    carried: &[Val<'b>],
    body: &dyn Fn(Anchor<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    match strides {
        [] => body(anchor, carried),
        [inner @ .., Stride { loops: false, .. }] => nest(frame, inner, anchor, carried, body),
        &[ref inner @ .., Stride { dim, step, .. }] => {
            let range = [anchor.index[dim], anchor.bounds[dim].hi, frame.int(step)];
            frame.b.for_loop(range, carried, |index, carried| {
                nest(frame, inner, anchor.with(dim, index), carried, body)
            })
        }
    }
}

/// The running value of a fold in one thread.
enum Accumulator<'a> {
    Plain(&'a Combiner),
    /// A sum of floats, and the sum of the exact errors of its additions.
    Compensated(Elem),
}

impl<'a> Accumulator<'a> {
    fn new(combiner: &'a Combiner, is_long: bool) -> Self {
        let dtype = combiner.identity[0].dtype();
        let is_sum =
            combiner.as_simple() == Some(ScalarOp::Add) && dtype.is_float() && !dtype.is_half();
        if is_sum && is_long {
            Self::Compensated(Elem::in_register(dtype))
        } else {
            Self::Plain(combiner)
        }
    }

    fn len(&self) -> usize {
        if let Self::Plain(combiner) = self {
            combiner.identity.len()
        } else {
            2
        }
    }

    fn initial<'b>(&self, frame: &Frame<'_, 'b>) -> Vec<Val<'b>> {
        match *self {
            Self::Plain(combiner) => frame.arithmetic.identity(combiner),
            Self::Compensated(elem) => vec![frame.b.zero(elem); 2],
        }
    }

    fn add<'b>(&self, frame: &Frame<'_, 'b>, state: &[Val<'b>], tuple: &[Val<'b>]) -> Vec<Val<'b>> {
        if let Self::Plain(combiner) = self {
            return frame.arithmetic.combine(combiner, state, tuple);
        }
        let old = state[0];
        let term = tuple[0];
        let sum = old + term;
        let added = sum - old;
        vec![sum, state[1] + ((old - (sum - added)) + (term - added))]
    }

    fn finish<'b>(&self, state: Vec<Val<'b>>) -> Vec<Val<'b>> {
        match (self, &state[..]) {
            // Once the sum is infinite, the error is a NaN.
            (Self::Compensated(_), &[sum, error]) => {
                vec![error.cmp(Cmp::Eq, error).select(sum + error, sum)]
            }
            _ => state,
        }
    }
}
