//! Sums of cotangents, kept in the form of matrix products.
//!
//! An operand of several matrix products gets a term from each. Added up under one sum, their whole
//! index space would be walked without blocking. Summing each alone rounds differently, so it is
//! done only here, where the formula is differentiation's own and not the user's.

use irc_ir::ScalarOp::{Add, Neg, Sub};
use irc_ir::{Builder, IndexMap, Op, Result, Shape, Value};
use itertools::Itertools;

use crate::facts::{is_outer_product, rearrangement};

/// How deep a tree of additions is searched.
const MOST_LEVELS: u32 = 6;

/// The sum of a cotangent over `dims`.
pub(super) fn sum(b: &Builder, x: Value, dims: &[usize]) -> Result<Value> {
    // Each partial sum of halves would be rounded to a half.
    let is_half = b.ty(x).dtype.is_half();
    if dims.is_empty() || is_half || !is_sum_of_outer_products(b, x, MOST_LEVELS) {
        return b.sum(x, dims);
    }
    sum_terms(b, x, &[], dims)
}

fn is_sum_of_outer_products(b: &Builder, x: Value, levels: u32) -> bool {
    let node = b.def(x);
    if !matches!(node.op, Op::Map(Add | Sub | Neg)) && rearrangement(b, x).is_none() {
        return is_outer_product(b, x);
    }
    let is_inside = |&term| is_sum_of_outer_products(b, term, levels - 1);
    levels > 0 && node.operands.iter().all(is_inside)
}

/// The sum of `x` as it is seen through `views`, the first of which is applied first.
fn sum_terms(b: &Builder, x: Value, views: &[(Shape, IndexMap)], dims: &[usize]) -> Result<Value> {
    if let Some((source, map)) = rearrangement(b, x) {
        return sum_terms(b, source, &[&[(b.shape(x), map)], views].concat(), dims);
    }
    let node = b.def(x);
    if let Op::Map(op @ (Add | Sub | Neg)) = node.op {
        let sum = |&term| sum_terms(b, term, views, dims);
        let sums: Vec<Value> = node.operands.iter().map(sum).try_collect()?;
        return b.map(op, &sums);
    }
    let view = |x, (shape, map): &(Shape, IndexMap)| b.view(x, shape, map.clone());
    b.sum(views.iter().try_fold(x, view)?, dims)
}
