//! Sorts of rows that are split between devices, with shapes and messages that do not depend on the
//! data.
//!
//! A full sort is Leighton's columnsort, with a halo in place of its last four steps. For `p`
//! blocks:
//!
//! 1. Each block is sorted, and dealt out like cards among all the blocks.
//! 2. Each is sorted again. As they now hold near-equal samples of the row, interleaving them would
//!    leave every element within `p²` of its place.
//! 3. Each takes its stretch of that interleaving and `p²` more at both ends, sorts it, and keeps
//!    the middle.
//!
//! So a device receives about two blocks, however many devices there are.

use irc_ir::{Affine, Builder, IndexBox, IndexMap, Interval, Result, Shape, Sharding, Value};

use super::ranking::{Padding, Records};
use super::{placed, with_last};

/// The most blocks that a row of `extent` may have, if a block is to be no shorter than its halo.
pub(super) fn most_blocks(extent: i64) -> i64 {
    (1..)
        .take_while(|&p: &i64| p.pow(3) <= extent)
        .last()
        .unwrap_or(1)
}

/// Rows that are cut into blocks of one length, a block to a device. Some devices may have none.
pub(super) struct Blocks<'a> {
    b: &'a Builder,
    /// Of the rows before they are cut.
    shape: Shape,
    sharding: Sharding,
    count: i64,
}

impl<'a> Blocks<'a> {
    pub fn new(b: &'a Builder, shape: &[i64], sharding: &Sharding, count: i64) -> Self {
        Self {
            b,
            shape: shape.into(),
            sharding: sharding.clone(),
            count,
        }
    }

    /// The first `wanted` values in order, on every device. A block has at least that many.
    pub fn first_few(&self, records: &Records, wanted: i64) -> Result<Value> {
        let b = self.b;
        let length = self.share(1);
        let blocks = self.cut(records, length)?;
        let best = blocks.sorted(b, wanted, &self.sharding_with(1))?;

        let mut whole = self.sharding.clone();
        whole.0[self.dim()].clear();
        let candidates = best.map(b, |x, _| {
            let row = self.reshape(x, &[self.count * wanted])?;
            placed(b, row, &whole)
        })?;
        Ok(candidates.sorted(b, wanted, &whole)?.values())
    }

    /// The first `wanted` values in order, split as the rows are. There are from two to
    /// [`most_blocks`].
    pub fn sort(&self, records: &Records, wanted: i64) -> Result<Value> {
        let b = self.b;
        let p = self.count;
        let hand = self.share(p);
        let length = p * hand;
        let by_block = self.sharding_with(1);

        let blocks = self.cut(records, length)?;
        let ranking = self.reshape(blocks.ranking(b, length, &by_block)?, &[p, hand, p])?;
        let dealing = self.swapped(ranking, self.dim() + 1)?;
        let hands = blocks.gathered(b, self.reshape(dealing, &[p, length])?, &by_block)?;

        // Hands arrive in the order of their blocks, so ties are still in order of place.
        let samples = hands.map(b, |x, _| self.reshape(self.all_to_all(x)?, &[p, length]))?;
        let samples = samples.sorted(b, length, &by_block)?;

        let stretches = samples.map(b, |x, padding| self.stretches(x, padding))?;
        let ranking = (stretches.without_ties(b)?).ranking(b, p * p + length, &by_block)?;
        let middle = Interval::new(p * p, p * p + length);
        let middle = b.slice(
            ranking,
            &b.ty(ranking).bounds().with(self.dim() + 1, middle),
        )?;
        let sorted = stretches.gathered(b, middle, &by_block)?.values();

        let row = self.reshape(sorted, &[p * length])?;
        b.slice(row, &IndexBox::of_shape(&self.shape_with(&[wanted])))
    }

    /// The dimension of the blocks' numbers.
    fn dim(&self) -> usize {
        self.shape.len() - 1
    }

    /// How long each of so many equal parts of a block must be, for the blocks to hold a row.
    fn share(&self, parts: i64) -> i64 {
        (self.shape[self.dim()] as u64).div_ceil((self.count * parts) as u64) as i64
    }

    fn shape_with(&self, extents: &[i64]) -> Shape {
        with_last(&self.shape, 1, extents)
    }

    /// For blocks that have this many dimensions of their own.
    fn sharding_with(&self, inner: usize) -> Sharding {
        let mut sharding = self.sharding.clone();
        sharding.0.resize(self.shape.len() + inner, Vec::new());
        sharding
    }

    /// Gives each row other `extents`, the first of which is split.
    fn reshape(&self, x: Value, extents: &[i64]) -> Result<Value> {
        let inner = self.b.ty(x).ndim() - self.shape.len();
        let x = placed(self.b, x, &self.sharding_with(inner))?;
        let reshaped = self.b.reshape(x, &self.shape_with(extents))?;
        placed(self.b, reshaped, &self.sharding_with(extents.len() - 1))
    }

    /// `x` with `dim` and the next in each other's places.
    fn swapped(&self, x: Value, dim: usize) -> Result<Value> {
        let mut axes: Vec<_> = (0..self.b.ty(x).ndim()).collect();
        axes.swap(dim, dim + 1);
        self.b.transpose(x, &axes)
    }

    /// Pads the rows at their ends, and cuts them.
    fn cut<'r>(&self, records: &Records<'r>, length: i64) -> Result<Records<'r>> {
        let b = self.b;
        let mut widths = vec![(0, 0); self.shape.len()];
        widths[self.dim()].1 = self.count * length - self.shape[self.dim()];
        records.numbered(b)?.map(b, |x, padding| {
            let padded = match widths[self.dim()] {
                (_, 0) => x,
                _ => b.pad(x, &widths, b.constant(padding.after)?)?,
            };
            self.reshape(padded, &[self.count, length])
        })
    }

    /// Part `j` of block `i` becomes part `i` of block `j`. The parts are a dimension.
    fn all_to_all(&self, x: Value) -> Result<Value> {
        let p = self.count;
        self.swapped(self.reshape(x, &[p, p, self.share(p)])?, self.dim())
    }

    /// For each block, its part of every block of `x`, with the `p` elements on both sides of that.
    fn stretches(&self, x: Value, padding: Padding) -> Result<Value> {
        let b = self.b;
        let p = self.count;
        let hand = self.share(p);
        let dim = self.dim();
        let parts = self.all_to_all(x)?;

        // The `p` elements from `start` of the parts of all blocks but one, from `first`.
        let edges = |first: i64, start: i64| {
            let map = IndexMap::identity(dim + 3)
                .with(dim, Affine::along(dim).shifted(first))
                .with(dim + 2, Affine::along(dim + 2).shifted(start));
            b.view(parts, &self.shape_with(&[p - 1, p, p]), map)
        };
        let filled = |scalar| b.full(&self.shape_with(&[1, p, p]), scalar);
        let before = b.concat(&[filled(padding.before)?, edges(0, hand - p)?], dim)?;
        let after = b.concat(&[edges(1, 0)?, filled(padding.after)?], dim)?;
        let stretches = b.concat(&[before, parts, after], dim + 2)?;
        self.reshape(stretches, &[p, p * (hand + 2 * p)])
    }
}
