//! Kernels whose cells are independent: one vector of cells to a thread.
//!
//! In a stencil, each thread *marches* along the outermost dimension that has neighbours, and keeps
//! the planes that it has read in registers, so that it loads only the leading one at each step. If
//! registers allow, it does so a step early.

use irc_ir::schedule::Kernel;
use irc_runtime::cuda::{Axis, Geometry};
use itertools::{Itertools, izip};

use super::Strategy;
use super::boxes::Boxes;
use super::cells::{Cells, Reads};
use super::footprint::{Chunk, March};
use super::frame::Frame;
use super::thread::{BLOCK, WARP, WIDEST_ACCESS, pieces, round_down};
use super::tile::{Tile, Vector, affordable_cells, contiguous_dim, spread_dims};

/// The registers that planes may take.
const CARRIED_REGISTERS: usize = 48;
/// A march is shortened until there are this many threads: several times what the largest GPU
/// holds, so that little of it idles at the end.
const ENOUGH_THREADS: i64 = 1 << 20;
/// The steps of a march. It starts by loading planes that another has loaded too, so it should not
/// be short.
const SHORTEST_MARCH: i64 = 4;
const LONGEST_MARCH: i64 = 32;

pub(super) struct Parallel<'a> {
    reads: Reads<'a>,
    /// The dimension, and the steps that one thread takes.
    march: Option<(usize, i64)>,
    geometry: Geometry,
}

impl<'a> Parallel<'a> {
    pub fn new(kernel: &'a Kernel, boxes: &Boxes) -> Self {
        let vector = vector(kernel);
        let tile = Tile {
            may_be_cut: vector.is_some_and(|vector| boxes.may_cut(vector)),
            ..Tile::new(kernel, vector)
        };
        let dims = spread_dims(kernel, fastest_dim(kernel), &[]);
        let axes = dims.iter().map(|&dim| tile.axis(dim, BLOCK)).collect_vec();
        let mut outermost_first = dims.iter().skip(1).rev();
        match outermost_first.find_map(|&dim| Some((dim, marching_reads(kernel, &tile, dim)?))) {
            Some((dim, reads)) => Self::marching(kernel, axes, dim, reads),
            None => Self::standing(kernel, axes, tile),
        }
    }

    fn standing(kernel: &'a Kernel, mut axes: Vec<Axis>, mut tile: Tile) -> Self {
        if let [along, across, ..] = &mut axes[..]
            && kernel.shard[along.dim] >= WARP
        {
            across.cells = rows(kernel, along.cells).min(round_down(kernel.shard[across.dim]));
            tile = tile.repeated(across.dim, across.cells, 1);
        }
        Self {
            reads: all_reads(kernel, &tile, None),
            march: None,
            geometry: geometry(axes),
        }
    }

    fn marching(kernel: &Kernel, mut axes: Vec<Axis>, dim: usize, reads: Reads<'a>) -> Self {
        let threads_along = |axis: &Axis| pieces(kernel.shard[axis.dim], axis.cells);
        let threads: i64 = axes.iter().map(threads_along).product();
        let steps = round_down(threads / ENOUGH_THREADS)
            .max(2 * depth(&reads))
            .clamp(SHORTEST_MARCH, LONGEST_MARCH);
        axes.retain(|axis| axis.dim != dim);
        // Rows of a block read each other's cells through its cache, so it should have several.
        if axes.len() > 1 {
            axes[0].lanes = row_lanes(threads_along(&axes[0])) as u32;
        }
        axes.push(Axis {
            cells: steps,
            ..Axis::single(dim)
        });
        Self {
            reads,
            march: Some((dim, steps)),
            geometry: geometry(axes),
        }
    }

    fn march(&self, frame: &Frame, dim: usize, steps: i64, stores: &[usize]) {
        let footprint = &self.reads.footprint;
        let mut anchor = frame.anchor.clone();
        anchor.bounds[dim].hi = anchor.bounds[dim].hi.min(anchor.index[dim] + steps);

        let carried = footprint.carried();
        let mut start = Cells::new(frame, &self.reads, anchor.clone());
        start.load(
            &footprint
                .chunks
                .iter()
                .filter(|chunk| carried.contains(&chunk[0]))
                .collect_vec(),
        );
        let is_leading = |chunk: &&Chunk| {
            let leads = |&element: &usize| {
                footprint.elements[element]
                    .successor_of
                    .is_some_and(|next| chunk.contains(&next))
            };
            !carried.contains(&chunk[0]) && carried.iter().any(leads)
        };
        let leading = footprint.chunks.iter().filter(is_leading).collect_vec();
        let planes = start.elements.iter().flatten().copied().collect_vec();

        frame.b.for_loop(
            [anchor.index[dim], anchor.bounds[dim].hi, frame.int(1)],
            &planes,
            |index, planes| {
                let mut cells = Cells::new(frame, &self.reads, anchor.with(dim, index));
                izip!(&carried, planes)
                    .for_each(|(&element, &value)| cells.elements[element] = Some(value));
                cells.load(&leading);
                cells.store(stores);
                let next =
                    |&element: &usize| cells.elements[footprint.elements[element].successor_of?];
                carried
                    .iter()
                    .map(next)
                    .collect::<Option<_>>()
                    .expect("a leading element is read by some cell")
            },
        );
    }
}

impl Strategy for Parallel<'_> {
    fn geometry(&self) -> Geometry {
        self.geometry.clone()
    }

    fn emit(&self, frame: &Frame) {
        let stores = (0..frame.kernel.stores.len()).collect_vec();
        frame.b.if_then(frame.active, || match self.march {
            Some((dim, steps)) => self.march(frame, dim, steps, &stores),
            None => Cells::new(frame, &self.reads, frame.anchor.clone()).store(&stores),
        });
    }
}

fn geometry(axes: Vec<Axis>) -> Geometry {
    Geometry {
        team: 1,
        teams: BLOCK as u32,
        axes,
        parts: 1,
    }
}

fn all_reads<'a>(kernel: &'a Kernel, tile: &Tile, march: Option<March>) -> Reads<'a> {
    Reads::among(kernel, tile, &kernel.expr_ids().collect_vec(), march)
}

/// What a march along `dim` reads, if it has planes to keep and the registers to keep them in.
fn marching_reads<'a>(kernel: &'a Kernel, tile: &Tile, dim: usize) -> Option<Reads<'a>> {
    let reads = |loads_ahead| {
        let reads = all_reads(kernel, tile, Some(March { dim, loads_ahead }));
        let registers = reads.footprint.registers(&reads.footprint.carried());
        (1..=CARRIED_REGISTERS)
            .contains(&registers)
            .then_some(reads)
    };
    if kernel.shard[dim] < SHORTEST_MARCH {
        return None;
    }
    let plain = reads(false)?;
    Some(reads(true).unwrap_or(plain))
}

/// The dimension along which adjacent threads lie. Scattered stores cost more than scattered loads.
pub(super) fn fastest_dim(kernel: &Kernel) -> Option<usize> {
    contiguous_dim(kernel, kernel.stores.iter().map(|store| &store.access))
}

pub(super) fn vector(kernel: &Kernel) -> Option<Vector> {
    Vector::along(kernel, fastest_dim(kernel)?)
}

/// The rows that a thread with `width` cells of each should take, to have as many bytes on their
/// way as with a full vector.
fn rows(kernel: &Kernel, width: i64) -> i64 {
    let size = kernel
        .operands
        .iter()
        .map(|layout| layout.dtype.size() as i64)
        .fold(4, i64::max);
    round_down((WIDEST_ACCESS / size).min(affordable_cells(kernel)) / width)
}

/// The most steps for which an element stays in registers.
fn depth(reads: &Reads) -> i64 {
    let elements = &reads.footprint.elements;
    let steps = |first: usize| {
        std::iter::successors(elements[first].successor_of, |&it| {
            elements[it].successor_of
        })
        .count()
    };
    (0..elements.len()).map(steps).max().unwrap_or(0) as i64
}

/// A warp along each row, or part of one if whole warps would leave many threads of a short row
/// idle.
fn row_lanes(threads: i64) -> i64 {
    let wastes_little = |&lanes: &i64| 3 * (pieces(threads, lanes) * lanes - threads) <= threads;
    [WARP, WARP / 2]
        .into_iter()
        .find(wastes_little)
        .unwrap_or(WARP / 4)
}
