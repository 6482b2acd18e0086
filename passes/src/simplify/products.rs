//! Keeps matrix products in the one form that `fuse` knows: the sum of a product of two views.
//!
//! Differentiation leaves them added up and transposed under one sum, where their whole index space
//! would be walked without blocking.

use irc_ir::op::Reduce;
use irc_ir::{IndexMap, Op, Result, ScalarOp, Value};
use itertools::Itertools;

use super::arithmetic::map;
use super::movement::view;
use crate::rewrite::Rewriter;

/// How deep a tree of additions is searched.
const MOST_LEVELS: u32 = 6;

/// Moves a sum inside the additions and transpositions that stand between it and outer products.
pub(super) fn distribute(rw: &Rewriter, sum: &Reduce, x: Value) -> Result<Option<Value>> {
    if sum.combiner.as_simple() != Some(ScalarOp::Add)
        || !is_sum_of_outer_products(rw, x, MOST_LEVELS)
    {
        return Ok(None);
    }
    let shape = rw.shape(x);
    sum_terms(rw, sum, x, &shape, IndexMap::identity(shape.len())).map(Some)
}

fn is_sum_of_outer_products(rw: &Rewriter, x: Value, levels: u32) -> bool {
    let node = rw.def(x);
    let inside = || {
        levels > 0
            && node
                .operands
                .iter()
                .all(|&term| is_sum_of_outer_products(rw, term, levels - 1))
    };
    match &node.op {
        Op::Map(ScalarOp::Add | ScalarOp::Sub | ScalarOp::Neg) => inside(),
        Op::View(view) => {
            rw.ty(x).len() == rw.ty(node.operands[0]).len() && is_plain(&view.map) && inside()
        }
        _ => is_outer_product(rw, x),
    }
}

fn is_plain(map: &IndexMap) -> bool {
    map.iter().all(|index| index.period.is_none())
}

/// Whether `x` is a product of two broadcast arrays.
fn is_outer_product(rw: &Rewriter, x: Value) -> bool {
    let is_broadcast = |factor| {
        rw.as_view(factor)
            .is_some_and(|(source, _)| (2..rw.ty(x).len()).contains(&rw.ty(source).len()))
    };
    rw.as_map(x, ScalarOp::Mul)
        .is_some_and(|factors: [_; 2]| factors.into_iter().all(is_broadcast))
}

/// The sum of the view of `x` through `through`.
fn sum_terms(
    rw: &Rewriter,
    sum: &Reduce,
    x: Value,
    shape: &[i64],
    through: IndexMap,
) -> Result<Value> {
    let node = rw.def(x);
    match &node.op {
        Op::View(inner) => {
            let through = inner
                .map
                .after(&through, &rw.shape(node.operands[0]))
                .expect("neither map has a period");
            sum_terms(rw, sum, node.operands[0], shape, through)
        }
        &Op::Map(op) if op != ScalarOp::Mul => {
            let sums: Vec<Value> = node
                .operands
                .iter()
                .map(|&x| sum_terms(rw, sum, x, shape, through.clone()))
                .try_collect()?;
            map(rw, op, &sums)
        }
        _ => {
            let product = view_of_product(rw, x, shape, through)?;
            rw.op(Op::Reduce(sum.clone()), &[product])
        }
    }
}

/// A view of `x`. If `x` is a product of views, the view is taken of the factors, so the product is
/// never whole.
pub(crate) fn view_of_product(
    rw: &Rewriter,
    x: Value,
    shape: &[i64],
    through: IndexMap,
) -> Result<Value> {
    match rw.as_map(x, ScalarOp::Mul) {
        Some([a, b]) if rw.as_view(a).or(rw.as_view(b)).is_some() => {
            let factors = [
                view(rw, a, shape, through.clone())?,
                view(rw, b, shape, through)?,
            ];
            rw.op(Op::Map(ScalarOp::Mul), &factors)
        }
        _ => view(rw, x, shape, through),
    }
}
