//! A scatter whose updates move only a few cells, as a stencil: each element looks at every update
//! that might land on it, and takes those that do.
//!
//! It looks at them in row-major order, as the scatter applies them, so the bits are the same.

use std::cmp::Reverse;

use irc_ir::op::{Scatter, Subscript};
use irc_ir::schedule::Neighbourhood;
use irc_ir::{
    Affine, DType, IndexBox, IndexMap, Interval, Mesh, NodeId, Op, Result, Scalar, Shape, Value,
};
use itertools::{Itertools, izip};

use super::blocks;
use super::cone::{Cone, Scope};
use crate::histogram::is_dense;
use crate::rewrite::Rewriter;

/// The most updates that an element looks at: two cells each way, in three dimensions.
const MOST_TERMS: usize = 125;

pub(super) struct Stencil {
    scatter: Scatter,
    /// For each dimension of the array, the one of the updates that goes along it.
    along: Vec<usize>,
    /// How far an update may move, along each dimension of the array. For any one element, those
    /// of earlier updates come first.
    moves: Vec<Shape>,
}

impl Stencil {
    /// `None` unless the node is such a scatter, and updates may move along a split dimension.
    pub fn of(mesh: &Mesh, scope: &Scope, id: NodeId) -> Option<Self> {
        let graph = scope.graph;
        let node = graph.node(id);
        let Op::Scatter(scatter) = &node.op else {
            return None;
        };
        let [array, updates] = [0, 1].map(|k| graph.ty(node.operands[k]));
        // On one device a dense scatter is a histogram, which has another order.
        if array.is_empty() || is_dense(updates.len(), array.len()) {
            return None;
        }
        let mut cone = Cone::new(scope, &updates.shape);
        let mut indices = node.operands[2..].iter();
        let mut along = Vec::new();
        let mut offsets = Vec::new();
        let mut is_split = false;
        for (dim, &subscript) in scatter.subscripts.iter().enumerate() {
            let (walked, moves) = match subscript {
                Subscript::Aligned(walked) => (walked, vec![0]),
                Subscript::Window(_) => return None,
                Subscript::Indexed => {
                    let near = cone.neighbourhood(*indices.next()?)?;
                    is_split |= blocks(mesh, graph, id.result(0), dim) > 1
                        || blocks(mesh, graph, node.operands[1], near.dim) > 1;
                    let moves = moves(near, updates.shape[near.dim], array.shape[dim])?;
                    (near.dim, moves)
                }
            };
            along.push(walked);
            offsets.push(moves);
        }
        let mut counts = offsets.iter().map(Vec::len);
        let terms = counts.try_fold(1, usize::checked_mul)?;
        let is_one_to_one = along.iter().all_unique()
            && (0..updates.ndim()).all(|dim| along.contains(&dim) || updates.shape[dim] == 1);
        if !is_split || !is_one_to_one || terms > MOST_TERMS {
            return None;
        }
        // An earlier update has further to go.
        let major_first = (0..along.len())
            .sorted_by_key(|&dim| along[dim])
            .collect_vec();
        let order = |by: &Shape| Reverse(major_first.iter().map(|&dim| by[dim]).collect_vec());
        let moves = offsets.into_iter().multi_cartesian_product();
        Some(Self {
            scatter: scatter.clone(),
            moves: moves.map(Shape::from).sorted_by_key(order).collect(),
            along,
        })
    }

    /// `args` are the scatter's.
    pub fn build(&self, rw: &Rewriter, args: &[Value]) -> Result<Value> {
        let (mut array, updates) = (args[0], args[1]);
        let domain = rw.shape(updates);
        let shape = rw.shape(array);
        let indexed = self
            .scatter
            .subscripts
            .iter()
            .positions(|it| it.takes_index());
        let distance = |(dim, &index): (usize, &Value)| {
            let own = rw.iota(DType::I64, &domain, self.along[dim])?;
            Ok((dim, rw.sub(index, own)?))
        };
        let distances: Vec<_> = izip!(indexed, &args[2..])
            .map(distance)
            .collect::<Result<_>>()?;
        for by in &self.moves {
            let mut lands = rw.full(&domain, true.into())?;
            for &(dim, distance) in &distances {
                lands = rw.and(lands, rw.eq(distance, rw.index(by[dim])?)?)?;
            }
            let mut updated = self.moved(rw, updates, by, &shape)?;
            if let Some(combiner) = &self.scatter.combiner {
                updated = rw.combine(combiner, &[array], &[updated])?[0];
            }
            array = rw.select(self.moved(rw, lands, by, &shape)?, updated, array)?;
        }
        Ok(array)
    }

    /// An array of `shape` with each element of `x` where it would land, and zeros elsewhere.
    fn moved(&self, rw: &Rewriter, x: Value, by: &[i64], shape: &[i64]) -> Result<Value> {
        let ty = rw.ty(x);
        let sources = self.along.iter().map(|&walked| ty.shape[walked]);
        let reached = IndexBox::at(by, &sources.collect_vec());
        let place = reached.intersect(&IndexBox::of_shape(shape));
        let mut map: IndexMap = (0..ty.ndim()).map(|_| Affine::fixed(0)).collect();
        for (dim, &walked) in self.along.iter().enumerate() {
            map[walked] = Affine::new(dim, 1, place[dim].lo - by[dim]);
        }
        let blank = rw.full(shape, Scalar::zero(ty.dtype))?;
        rw.update(blank, rw.view(x, &place.shape(), map)?, &place.start())
    }
}

/// The distances from one of so many `points` to its index, where that lies within `extent`.
fn moves(near: Neighbourhood, points: i64, extent: i64) -> Option<Vec<i64>> {
    let possible = Interval::new(1 - points, extent);
    let is_few = near.offsets.len() <= MOST_TERMS as i64;
    if near.scale != 1 || !is_few {
        return None;
    }
    let offsets = near.offsets.lo..near.offsets.hi;
    let mut moves = match near.period {
        None => offsets.collect_vec(),
        Some(period) if points.max(extent) <= period => {
            let images = |offset: i64| [0, -period].map(|by| offset.rem_euclid(period) + by);
            offsets.flat_map(images).unique().collect()
        }
        Some(_) => return None,
    };
    moves.retain(|&by| possible.contains(by));
    Some(moves)
}
