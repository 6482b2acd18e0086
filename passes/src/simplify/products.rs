//! Keeps matrix products in the one form that `fuse` knows: the sum of a product of two views.
//!
//! A transposition between the sum and the product would have their whole index space walked
//! without blocking.

use irc_ir::op::Reduce;
use irc_ir::{IndexMap, Op, Result, ScalarOp, Value};

use super::movement::view;
use crate::facts::{is_outer_product, rearrangement};
use crate::rewrite::Rewriter;

/// The sum of a transposed outer product, with its factors transposed in its place.
pub(super) fn transpose_factors(rw: &Rewriter, sum: &Reduce, x: Value) -> Result<Option<Value>> {
    let is_sum = sum.combiner.as_simple() == Some(ScalarOp::Add);
    match rearrangement(rw, x) {
        Some((source, map)) if is_sum && is_outer_product(rw, source) => {
            let product = view_of_product(rw, source, &rw.shape(x), map)?;
            rw.op(Op::Reduce(sum.clone()), &[product]).map(Some)
        }
        _ => Ok(None),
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
