//! The `fuse-multiply-add` pass: a product that is only added or subtracted is fused into those
//! ops, with one rounding.
//!
//! This is decided here, on the whole graph, so that the bits do not depend on how kernels are
//! later cut. A product with any other reader is left alone: `a·b − max(a·b)` must reach zero, and
//! a matrix product must stay whole.

use irc_ir::ScalarOp::{Add, Fma, Mul, Neg, Sub};
use irc_ir::{DType, Module, Op, Result, Value};

use crate::Context;
use crate::facts::only_feeds;
use crate::rewrite::{Rewriter, Site, rewrite, single};

/// The most sums that may each repeat one product, whose two factors stay live until the last.
const MOST_REPEATS: usize = 4;

pub(crate) fn fuse_multiply_add(module: &Module, _: &mut Context) -> Result<Module> {
    rewrite(module, &[&fuse_into_sum])
}

fn is_sum(op: &Op) -> bool {
    matches!(op, Op::Map(Add | Sub))
}

fn fuse_into_sum(rw: &Rewriter, Site { graph, node, args }: Site) -> Result<Option<Vec<Value>>> {
    if !is_sum(&node.op)
        || !matches!(node.types[0].dtype, DType::F32 | DType::F64)
        || args[0] == args[1]
    {
        return Ok(None);
    }
    let product = |k: usize| {
        let factors = rw.as_map::<2>(args[k], Mul)?;
        only_feeds(graph, node.operands[k], MOST_REPEATS, is_sum).then_some((k, factors))
    };
    let Some((k, mut factors)) = product(1).or_else(|| product(0)) else {
        return Ok(None);
    };
    let mut addend = args[1 - k];
    if node.op == Op::Map(Sub) {
        let factor = usize::from(rw.splat(factors[1]).is_some());
        let subtracted = if k == 0 {
            &mut addend
        } else {
            &mut factors[factor]
        };
        *subtracted = negate(rw, *subtracted)?;
    }
    single(Some(
        rw.op(Op::Map(Fma), &[factors[0], factors[1], addend])?,
    ))
}

fn negate(rw: &Rewriter, x: Value) -> Result<Value> {
    match rw.splat(x) {
        Some(value) => rw.full(&rw.shape(x), Neg.eval(&[value])),
        None => rw.op(Op::Map(Neg), &[x]),
    }
}
