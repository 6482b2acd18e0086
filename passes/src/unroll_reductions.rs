//! The `unroll-reductions` pass: a reduction of a few elements becomes a chain of maps on slices,
//! which fuses like any other and is vectorised along the dimensions that are kept.
//!
//! It follows `propagate-sharding`, because along a split dimension an all-reduce moves less than
//! the slices would.

use irc_ir::op::Reduce;
use irc_ir::{
    Affine, Graph, IndexBox, IndexMap, Mesh, Module, Node, Op, Result, Scalar, Shape, Value,
};
use itertools::{Itertools, izip};

use crate::Context;
use crate::rewrite::Rewriter;
use crate::sharding::expand;
use crate::simplify::products::view_of_product;

const MOST_ELEMENTS: i64 = 9;

pub(crate) fn unroll_reductions(module: &Module, _: &mut Context) -> Result<Module> {
    expand(
        module,
        |graph, node| short(&module.mesh, graph, node),
        unroll,
    )
}

/// The reduction and the box that it folds, if that is small and on one device.
fn short(mesh: &Mesh, graph: &Graph, node: &Node) -> Option<(Reduce, IndexBox)> {
    let Op::Reduce(reduce) = &node.op else {
        return None;
    };
    let ty = graph.ty(node.operands[0]);
    let sharding = graph.sharding(node.operands[0])?;
    let folded = IndexBox::of_shape(&reduce.dims.iter().map(|&dim| ty.shape[dim]).collect_vec());
    let local = reduce
        .dims
        .iter()
        .all(|&dim| mesh.blocks(&sharding.0[dim]) == 1);
    (local && !ty.is_empty() && folded.volume() <= MOST_ELEMENTS).then(|| (reduce.clone(), folded))
}

fn unroll(
    rw: &Rewriter,
    args: &[Value],
    (reduce, folded): (Reduce, IndexBox),
) -> Result<Vec<Value>> {
    let shape = rw.shape(args[0]);
    let kept: Shape = reduce.kept(shape.len()).map(|dim| shape[dim]).collect();
    let mut map = IndexMap::identity(shape.len());
    reduce
        .kept(shape.len())
        .enumerate()
        .for_each(|(k, dim)| map[dim] = Affine::along(k));
    // A sum along a split dimension starts from +0, and so never gives −0. Nor may this one.
    let identity = &reduce.combiner.identity;
    let is_float_zero = |x: &Scalar| x.dtype().is_float() && x.bits() == 0;
    let mut total = Vec::new();
    if identity.iter().any(is_float_zero) {
        total = identity.iter().map(|&x| rw.full(&kept, x)).try_collect()?;
    }
    for point in folded.points() {
        izip!(&reduce.dims, point).for_each(|(&dim, index)| map[dim] = Affine::fixed(index));
        let slices: Vec<Value> = args
            .iter()
            .map(|&x| view_of_product(rw, x, &kept, map.clone()))
            .try_collect()?;
        total = if total.is_empty() {
            slices
        } else {
            rw.combine(&reduce.combiner, &total, &slices)?
        };
    }
    Ok(total)
}
