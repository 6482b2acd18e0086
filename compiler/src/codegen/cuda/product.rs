//! Matrix products, for when cuBLAS is absent or cannot take the strides.
//!
//! A block makes a square of the result. It stages a slab of each factor in shared memory, so that
//! each element that it loads serves a whole side of the square, and each thread keeps a small
//! square of sums in registers.

use irc_ir::schedule::{Expr, ExprId, Kernel, Product};
use irc_runtime::cuda::{Axis, Geometry};
use itertools::{Itertools, iproduct, izip};

use super::Strategy;
use super::cells::{Cells, Reads, store_roots};
use super::frame::{Anchor, Frame};
use super::thread::{BLOCK, Shared, barrier};
use super::tile::{Tile, Vector, spread_dims, stride};
use crate::codegen::mlir::{Elem, Val};

/// The sides of a block's square and of a thread's, and the depth of a slab.
const SIDE: i64 = 64;
const OWN: i64 = 4;
const DEPTH: i64 = 16;
/// The padding spreads a column over the banks, and keeps a thread's part of a row aligned.
const PITCH: i64 = SIDE + OWN;

/// A load, and the dimension of the result that it moves with.
#[derive(Clone, Copy)]
struct Factor {
    load: ExprId,
    dim: usize,
}

pub(super) struct TiledProduct<'a> {
    kernel: &'a Kernel,
    /// First that along which the result is contiguous.
    factors: [Factor; 2],
    /// The reduced dimensions, ending with the one that slabs lie along.
    reduced: Vec<usize>,
}

impl<'a> TiledProduct<'a> {
    pub fn new(
        kernel: &'a Kernel,
        &Product {
            left,
            right,
            m,
            n,
            k,
        }: &Product,
        dims: &[usize],
    ) -> Self {
        let mut factors = [
            Factor {
                load: right,
                dim: n,
            },
            Factor { load: left, dim: m },
        ];
        factors.sort_by_key(|factor| stride(kernel, &kernel.stores[0].access, factor.dim));
        Self {
            kernel,
            factors,
            reduced: dims
                .iter()
                .copied()
                .sorted_by_key(|&dim| dim == k)
                .collect(),
        }
    }

    /// Copies a slab of a factor to shared memory, with zeros outside the box.
    fn stage<'b>(
        &self,
        frame: &Frame<'_, 'b>,
        anchor: &Anchor<'b>,
        Factor { load, dim }: Factor,
        slab: Shared<'b>,
    ) {
        let kernel = self.kernel;
        let k = self.reduced[self.reduced.len() - 1];
        let member = frame.member;
        let Expr::Load(access) = kernel.expr(load) else {
            unreachable!("a factor is a load")
        };
        let tile = Tile::new(kernel, None).loose_in([dim, k]);
        let count = SIDE * DEPTH / BLOCK;
        let (tile, across, deep) = match stride(kernel, access, k) < stride(kernel, access, dim) {
            true => (
                tile.repeated(dim, count, BLOCK / DEPTH),
                member / DEPTH,
                member & (DEPTH - 1),
            ),
            false => (
                tile.repeated(k, count, BLOCK / SIDE),
                member & (SIDE - 1),
                member / SIDE,
            ),
        };
        let reads = Reads::of(kernel, &tile, [load]);
        let mut cells = Cells::new(frame, &reads, anchor.moved(dim, across).moved(k, deep));
        cells.evaluate([load]);
        for (cell, values) in izip!(&cells.cells, &cells.values) {
            slab.store(
                (deep + cell.offset[k]) * PITCH + across + cell.offset[dim],
                values[load],
            );
        }
    }

    /// Adds the products of every slab in the loops over `dims` to `sums`.
    fn accumulate<'b>(
        &self,
        frame: &Frame<'_, 'b>,
        anchor: &Anchor<'b>,
        dims: &[usize],
        sums: &[Val<'b>],
    ) -> Vec<Val<'b>> {
        if let [dim, inner @ ..] = dims {
            let span = anchor.bounds[*dim];
            let step = frame.int(if inner.is_empty() { DEPTH } else { 1 });
            let body = |index, sums: &[Val<'b>]| {
                self.accumulate(frame, &anchor.with(*dim, index), inner, sums)
            };
            return frame.b.for_loop([span.lo, span.hi, step], sums, body);
        }
        let slabs = self
            .factors
            .map(|_| frame.shared(sums[0].elem(), DEPTH * PITCH));
        izip!(self.factors, slabs)
            .for_each(|(factor, slab)| self.stage(frame, anchor, factor, slab));
        barrier(frame.b);
        let corner = corner(frame);
        let sums = (0..DEPTH).fold(sums.to_vec(), |sums, deep| {
            let [fast, slow] =
                [0, 1].map(|side| slabs[side].load(corner[side] + deep * PITCH, OWN as usize));
            let [fast, slow] =
                [fast, slow].map(|row| (0..OWN as usize).map(|lane| row.lane(lane)).collect_vec());
            izip!(iproduct!(slow, fast), sums)
                .map(|((a, b), sum)| a.fma(b, sum))
                .collect()
        });
        barrier(frame.b);
        sums
    }
}

/// Where the thread's square lies in the block's.
fn corner<'b>(frame: &Frame<'_, 'b>) -> [Val<'b>; 2] {
    [frame.member & (SIDE / OWN - 1), frame.member / (SIDE / OWN)].map(|position| position * OWN)
}

impl Strategy for TiledProduct<'_> {
    fn geometry(&self) -> Geometry {
        let sides = self.factors.map(|factor| factor.dim);
        let batches = spread_dims(self.kernel, None, &[&sides[..], &self.reduced].concat())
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
            .chain(batches);
        Geometry {
            team: BLOCK as u32,
            teams: 1,
            axes: axes.collect(),
            parts: 1,
        }
    }

    fn emit(&self, frame: &Frame) {
        let kernel = self.kernel;
        let [fast, slow] = self.factors.map(|factor| factor.dim);
        let zero = frame
            .b
            .zero(Elem::in_register(kernel.dtype(self.factors[0].load)));
        let sums = self.accumulate(
            frame,
            &frame.anchor,
            &self.reduced,
            &[zero; (OWN * OWN) as usize],
        );

        let vector = Vector {
            dim: fast,
            width: OWN,
            phase: 0,
        };
        let tile = Tile::new(kernel, Some(vector))
            .repeated(slow, OWN, 1)
            .loose_in([fast, slow]);
        let reads = Reads::of(kernel, &tile, store_roots(kernel, [0]));
        let corner = corner(frame);
        let mut cells = Cells::new(
            frame,
            &reads,
            frame.anchor.moved(fast, corner[0]).moved(slow, corner[1]),
        );
        sums.iter()
            .enumerate()
            .for_each(|(cell, &sum)| cells.set_folded(cell, 0, &[sum]));
        cells.store(&[0]);
    }
}
