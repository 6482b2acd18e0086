//! Parallel kernels that read along one dimension and write along another. A block turns a square
//! of cells round in shared memory, so that both its loads and its stores coalesce.

use irc_ir::schedule::{Expr, ExprId, Kernel};
use irc_runtime::cuda::{Axis, Geometry};
use itertools::{Itertools, izip};

use super::Strategy;
use super::cells::{Cells, Reads};
use super::frame::Frame;
use super::parallel::fastest_dim;
use super::thread::{BLOCK, WARP, barrier};
use super::tile::{Tile, affordable_cells, contiguous_dim, spread_dims, stride};
use crate::codegen::mlir::Elem;

const SIDE: i64 = WARP;
/// The odd pitch puts a column's elements in different banks.
const PITCH: i64 = SIDE + 1;
/// A block covers this many rows of the square at a time.
const ROWS: i64 = BLOCK / SIDE;
/// With a shorter side most threads would idle, and the cache serves the scattered loads well
/// enough.
const SHORTEST_SIDE: i64 = 12;
/// So many squares of `f64` fit in the shared memory that every GPU has.
const MOST_SQUARES: usize = 4;

pub(super) struct Transpose<'a> {
    kernel: &'a Kernel,
    /// The dimensions along which the stores, and the staged loads, are contiguous.
    written: usize,
    read: usize,
    /// The loads that pass through shared memory.
    staged: Vec<ExprId>,
}

impl<'a> Transpose<'a> {
    /// `None` if no load needs it.
    pub fn new(kernel: &'a Kernel) -> Option<Self> {
        let written = fastest_dim(kernel)?;
        let scattered = izip!(0.., &kernel.exprs).filter_map(|(id, (expr, _))| match expr {
            Expr::Load(load)
                if load.shifts.is_empty() && stride(kernel, load, written) >= SHORTEST_SIDE =>
            {
                Some((ExprId(id), load))
            }
            _ => None,
        });
        let read = contiguous_dim(kernel, scattered.clone().map(|(_, load)| load))?;
        let staged = scattered
            .filter(|(_, load)| stride(kernel, load, read) == 1)
            .map(|(id, _)| id);
        let staged = staged.take(MOST_SQUARES).collect_vec();
        let pays = kernel.shard[written].min(kernel.shard[read]) >= SHORTEST_SIDE
            && affordable_cells(kernel) > 1;
        (pays && !staged.is_empty()).then_some(Self {
            kernel,
            written,
            read,
            staged,
        })
    }

    /// A thread's cells when its warp lies across `rows`.
    fn tile(&self, rows: usize) -> Tile {
        Tile::new(self.kernel, None)
            .repeated(rows, SIDE / ROWS, ROWS)
            .loose_in([self.written, self.read])
    }
}

impl Strategy for Transpose<'_> {
    fn geometry(&self) -> Geometry {
        let sides = [self.written, self.read];
        let others = spread_dims(self.kernel, None, &sides)
            .into_iter()
            .map(Axis::single);
        let axes = sides
            .map(|dim| Axis {
                dim,
                cells: SIDE,
                phase: Some(0),
                lanes: 1,
            })
            .into_iter()
            .chain(others);
        Geometry {
            team: BLOCK as u32,
            teams: 1,
            axes: axes.collect(),
            parts: 1,
        }
    }

    fn emit(&self, frame: &Frame) {
        let kernel = self.kernel;
        let arithmetic = frame.arithmetic;
        let column = frame.member & (SIDE - 1);
        let row = frame.member / SIDE;
        let squares = self
            .staged
            .iter()
            .map(|&id| frame.shared(Elem::in_memory(kernel.dtype(id)), SIDE * PITCH));
        let squares = izip!(self.staged.iter().copied(), squares).collect_vec();

        let reads = Reads::among(kernel, &self.tile(self.written), &self.staged, None);
        let mut cells = Cells::new(
            frame,
            &reads,
            frame
                .anchor
                .moved(self.read, column)
                .moved(self.written, row),
        );
        cells.evaluate(self.staged.iter().copied());
        for (&(id, square), (run, values)) in
            squares.iter().cartesian_product(izip!(0.., &cells.values))
        {
            square.store(
                (row + run * ROWS) * PITCH + column,
                arithmetic.encode(kernel.dtype(id), values[id]),
            );
        }
        barrier(frame.b);

        let rest = (0..kernel.exprs.len() as u32)
            .map(ExprId)
            .filter(|id| !self.staged.contains(id))
            .collect_vec();
        let reads = Reads::among(kernel, &self.tile(self.read), &rest, None);
        let mut cells = Cells::new(
            frame,
            &reads,
            frame
                .anchor
                .moved(self.written, column)
                .moved(self.read, row),
        );
        for (run, values) in izip!(0.., &mut cells.values) {
            for &(id, square) in &squares {
                values.set(
                    id,
                    arithmetic.decode(
                        kernel.dtype(id),
                        square.load(column * PITCH + row + run * ROWS, 1),
                    ),
                );
            }
        }
        cells.store(&(0..kernel.stores.len()).collect_vec());
    }
}
