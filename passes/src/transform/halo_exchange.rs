//! `halo_exchange`, as overlays of faces on an array whose dimensions are cut into (block, cell).
//!
//! Only the faces are read and written, so it runs in place; its adjoint follows by transposition.

use irc_ir::op::HaloExchange;
use irc_ir::{Affine, Builder, IndexMap, Interval, Result, Shape, Sharding, Value};
use itertools::izip;

/// A dimension that has ghosts, in the array that is cut.
struct Ghosted {
    /// The dimension of the blocks, unless there is only one.
    blocks: Option<usize>,
    cells: usize,
    extent: i64,
    periodic: bool,
}

pub(super) fn halo_exchange(b: &Builder, exchange: &HaloExchange, x: Value) -> Result<Value> {
    let whole = b.shape(x);
    let x = b.shard(x, exchange.sharding.clone())?;
    let mut shape = Shape::new();
    let mut sharding = Sharding::default();
    let mut ghosted = Vec::new();
    for (&n, axes, &blocks, &extent, &periodic) in izip!(
        &whole,
        &exchange.sharding.0,
        &exchange.blocks,
        &exchange.extents,
        &exchange.periodic
    ) {
        let dim = shape.len();
        let cut = extent > 0 && blocks > 1;
        sharding.0.push(axes.clone());
        if cut {
            shape.extend([blocks, n / blocks]);
            sharding.0.push(Vec::new());
        } else {
            shape.push(n);
        }
        if cut || (extent > 0 && periodic) {
            ghosted.push(Ghosted {
                blocks: cut.then_some(dim),
                cells: shape.len() - 1,
                extent,
                periodic,
            });
        }
    }
    let cut = b.shard(b.reshape(x, &shape)?, sharding.clone())?;
    let filled = ghosted.iter().try_fold(cut, |x, dim| dim.fill(b, x))?;
    b.shard(
        b.reshape(b.shard(filled, sharding)?, &whole)?,
        exchange.sharding.clone(),
    )
}

impl Ghosted {
    fn fill(&self, b: &Builder, x: Value) -> Result<Value> {
        let ty = b.ty(x);
        let h = self.extent;
        let n = ty.shape[self.cells];
        let mut parts = vec![(ty.bounds(), x)];
        // The first ghost, the first cell that it copies, and the side of the neighbour that owns
        // that cell.
        for (ghost, source, side) in [(0, n - 2 * h, -1), (n - h, h, 1)] {
            let mut place = ty
                .bounds()
                .with(self.cells, Interval::new(ghost, ghost + h));
            let mut map =
                IndexMap::identity(ty.ndim()).with(self.cells, Affine::new(self.cells, 1, source));
            match self.blocks {
                Some(dim) if self.periodic => {
                    map[dim] = Affine::new(dim, 1, side).wrapped(ty.shape[dim])
                }
                Some(dim) => {
                    place[dim] = place[dim].intersect(place[dim].shift(-side));
                    map[dim] = Affine::new(dim, 1, place[dim].lo + side);
                }
                None => {}
            }
            let face = b.view(x, &place.shape(), map)?;
            parts.push((place, face));
        }
        b.overlay(&ty.shape, parts)
    }
}
