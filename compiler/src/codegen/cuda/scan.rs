//! Running folds. Up to a warp of threads walks each row if rows are contiguous, and one thread if
//! not.

use irc_ir::schedule::Kernel;
use irc_runtime::cuda::Geometry;
use itertools::Itertools;

use super::Strategy;
use super::cells::{Cells, Reads, store_roots};
use super::frame::Frame;
use super::team::Team;
use super::thread::{BLOCK, WARP, pieces, round_up};
use super::tile::{Tile, Vector, affordable_cells, contiguous_dim, spread_dims};
use crate::codegen::mlir::Val;

/// The runs that a lone thread loads at once, to keep memory busy.
const RUNS: i64 = 4;

pub(super) struct Scan<'a> {
    kernel: &'a Kernel,
    dim: usize,
    reverse: bool,
    tile: Tile,
    /// The consecutive indices of `dim` that a thread has.
    length: i64,
    geometry: Geometry,
}

impl<'a> Scan<'a> {
    pub fn new(kernel: &'a Kernel, dim: usize, reverse: bool) -> Self {
        let fastest = contiguous_dim(kernel, kernel.accesses());
        let vector = fastest.and_then(|fastest| Vector::along(kernel, fastest));
        let tile = Tile::new(kernel, vector).loose_in([dim]);
        let width = tile.width(dim);
        let units = pieces(kernel.shape[dim], tile.width(dim));
        let (team, runs) = match fastest == Some(dim) {
            true => (round_up(units).min(WARP), 1),
            false => (
                1,
                (affordable_cells(kernel) / vector.map_or(1, |it| it.width))
                    .min(units)
                    .clamp(1, RUNS),
            ),
        };
        let axes = spread_dims(kernel, fastest, &[dim])
            .into_iter()
            .map(|dim| tile.axis(dim, BLOCK))
            .collect();
        let geometry = Geometry {
            team: team as u32,
            teams: (BLOCK / team) as u32,
            axes,
            parts: 1,
        };
        Self {
            kernel,
            dim,
            reverse,
            tile: tile.repeated(dim, runs, width),
            length: runs * width,
            geometry,
        }
    }

    /// Gives the cells of one of the tile's rows their running values, and returns the carry for
    /// the next step.
    fn advance<'b>(
        &self,
        frame: &Frame<'_, 'b>,
        cells: &mut Cells<'_, 'b>,
        row: &[usize],
        carry: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        let combiner = &self.kernel.folds[0].combiner;
        let combine = |left: Vec<Val<'b>>, right: Vec<Val<'b>>| {
            frame.arithmetic.combine(combiner, &left, &right)
        };
        let inputs = row
            .iter()
            .map(|&cell| cells.fold_inputs(cell, 0))
            .collect_vec();
        let (mut running, next) = match i64::from(self.geometry.team) {
            1 => (carry.to_vec(), None),
            size => {
                let own = inputs
                    .iter()
                    .cloned()
                    .reduce(combine)
                    .expect("a row has cells");
                let [before, total] = Team { frame, size }.scan(combiner, carry, own);
                (before, Some(total))
            }
        };
        for (&cell, input) in row.iter().zip(inputs) {
            running = combine(running, input);
            cells.set_folded(cell, 0, &running);
        }
        next.unwrap_or(running)
    }
}

impl Strategy for Scan<'_> {
    fn geometry(&self) -> Geometry {
        self.geometry.clone()
    }

    fn emit(&self, frame: &Frame) {
        let kernel = self.kernel;
        let dim = self.dim;
        let team = i64::from(self.geometry.team);
        let fold = &kernel.folds[0];
        let stores = (0..kernel.stores.len()).collect_vec();
        let reads = Reads::of(
            kernel,
            &self.tile,
            [fold.inputs.clone(), store_roots(kernel, stores.clone())].concat(),
        );
        let count = self.tile.cells().len();
        let row_count = count / self.length as usize;
        let mut rows = (0..row_count)
            .map(|row| (row..count).step_by(row_count).collect_vec())
            .collect_vec();
        if self.reverse {
            rows.iter_mut().for_each(|row| row.reverse());
        }

        // An idle team takes as many steps as the others in its warp, to join them at shuffles.
        let mut anchor = frame.anchor.clone();
        let span = anchor.bounds[dim];
        let step = team * self.length;
        anchor.bounds[dim] = span.only_if(frame.active);
        let first = span.aligned_start(
            self.tile.width(dim),
            self.tile.vector.map_or(0, |vector| vector.phase),
        );
        let covered = (span.hi - first + (step - 1)) / step * step;
        let own = frame.member.resize(frame.index, false) * self.length;

        let initial = rows
            .iter()
            .flat_map(|_| frame.arithmetic.identity(&fold.combiner))
            .collect_vec();
        frame.b.for_loop(
            [frame.int(0), covered, frame.int(step)],
            &initial,
            |done, carries| {
                let offset = if self.reverse {
                    covered - self.length - (done + own)
                } else {
                    done + own
                };
                let mut cells = Cells::new(frame, &reads, anchor.with(dim, first + offset));
                cells.evaluate(fold.inputs.iter().copied());
                let carries = rows.iter().zip(carries.chunks(fold.inputs.len()));
                let carries = carries
                    .flat_map(|(row, carry)| self.advance(frame, &mut cells, row, carry))
                    .collect();
                cells.store(&stores);
                carries
            },
        );
    }
}
