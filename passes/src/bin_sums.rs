//! The `bin-sums` pass, for reproducible sums: it makes each sum of floats one whose order cannot
//! matter, so that later passes may cut it up as they like.
//!
//! A first pass over the terms finds the largest. That fixes a few *bins*, each a range of binary
//! places below it. A second pass cuts each term into its digits in each bin, and sums those. A bin
//! is so narrow that an `f64` holds any sum of its digits exactly.

use irc_ir::ScalarOp::{Add, Bitcast, IsFinite, Max, Shl, Shr};
use irc_ir::op::{Gather, Reduce, Scatter};
use irc_ir::{Affine, Combiner, DType, IndexBox, IndexMap, Module, Op, Result, Scalar, Value};
use itertools::{Itertools, izip};

use crate::Context;
use crate::histogram::{colliding_dims, histogram_op};
use crate::rewrite::{Rewriter, Site, rewrite, single};

/// Up to this many terms are simply added in a fixed order.
const MOST_PLAIN_TERMS: i64 = 32;

const DIGITS: i32 = f64::MANTISSA_DIGITS as i32;
const FRACTION_BITS: i64 = DIGITS as i64 - 1;
const EXPONENT_BIAS: i64 = f64::MAX_EXP as i64 - 1;

/// Scaled terms are below 2 to this power.
const TOP: i32 = 2;

pub(crate) fn bin_sums(module: &Module, context: &mut Context) -> Result<Module> {
    if !context.options.reproducible_sums {
        return Ok(module.clone());
    }
    let rule = |rw: &Rewriter, site: Site| {
        let Site {
            graph, node, args, ..
        } = site;
        let is_float = || rw.ty(args[0]).dtype.is_float() && !rw.ty(args[0]).is_empty();
        single(match &node.op {
            Op::Reduce(reduce) if reduce.combiner.as_simple() == Some(Add) && is_float() => {
                Some(sum(rw, reduce, args[0])?)
            }
            Op::Scatter(scatter) if histogram_op(graph, node) == Some(Add) && is_float() => {
                Some(scatter_add(rw, scatter, args)?)
            }
            _ => None,
        })
    };
    rewrite(module, &[&rule])
}

fn sum(rw: &Rewriter, reduce: &Reduce, terms: Value) -> Result<Value> {
    let ty = rw.ty(terms);
    let terms = rw.cast(terms, ty.dtype.accumulator())?;
    let count = reduce.dims.iter().map(|&dim| ty.shape[dim]).product();
    if count <= MOST_PLAIN_TERMS {
        return rw.cast(pairwise(rw, reduce, terms)?, ty.dtype);
    }
    let largest = rw.reduce(Max, magnitude(rw, terms)?, &reduce.dims)?;
    let scale = Scale::of(rw, largest)?;
    let kept = reduce.kept(ty.ndim()).collect_vec();
    let down = rw.broadcast_in_dims(scale.down, &ty.shape, &kept)?;
    let sums = digits(rw, terms, down, count)?.into_iter();
    let sums: Vec<_> = sums.map(|bin| rw.sum(bin, &reduce.dims)).try_collect()?;
    rw.cast(scale.total(rw, &sums)?, ty.dtype)
}

fn pairwise(rw: &Rewriter, reduce: &Reduce, terms: Value) -> Result<Value> {
    let shape = rw.shape(terms);
    let kept = reduce.kept(shape.len()).map(|dim| shape[dim]).collect_vec();
    let folded = reduce.dims.iter().map(|&dim| shape[dim]).collect_vec();
    let mut map = IndexMap::identity(shape.len());
    for (position, dim) in reduce.kept(shape.len()).enumerate() {
        map[dim] = Affine::along(position);
    }
    let slices = IndexBox::of_shape(&folded).points().map(|point| {
        izip!(&reduce.dims, point).for_each(|(&dim, index)| map[dim] = Affine::fixed(index));
        rw.view(terms, &kept, map.clone())
    });
    let total = slices.tree_reduce(|a, b| rw.add(a?, b?));
    // A sum starts from +0.
    rw.add(rw.number(terms, 0.0)?, total.expect("there is a term")?)
}

/// Each element has bins of its own, so that a small one is as accurate as a large one.
fn scatter_add(rw: &Rewriter, scatter: &Scatter, args: &[Value]) -> Result<Value> {
    let (array, updates, indices) = (args[0], args[1], &args[2..]);
    let ty = rw.ty(array);
    let shape = rw.shape(updates);
    let histogram = |op, blank: Scalar, terms: Value| {
        let scatter = Scatter {
            combiner: Some(Combiner::simple(op, blank.dtype())),
            ..scatter.clone()
        };
        let blank = rw.full(&ty.shape, blank)?;
        rw.op(Op::Scatter(scatter), &[&[blank, terms], indices].concat())
    };
    let magnitudes = magnitude(rw, updates)?;
    let largest = histogram(Max, Scalar::lowest(rw.ty(magnitudes).dtype), magnitudes)?;
    let scale = Scale::of(rw, largest)?;
    let gather = Gather {
        shape: shape.clone(),
        subscripts: scatter.subscripts.clone(),
    };
    let down = rw.op(Op::Gather(gather), &[&[scale.down], indices].concat())?;
    let colliding = colliding_dims(scatter, &shape);
    let count = colliding.iter().map(|&dim| shape[dim]).product();
    // Adding −0 leaves alone the elements that no update reaches.
    let sums = digits(rw, updates, down, count)?.into_iter();
    let sums: Vec<_> = sums
        .map(|bin| histogram(Add, Scalar::from_f64(DType::F64, -0.0), bin))
        .try_collect()?;
    let total = rw.add(rw.cast(array, DType::F64)?, scale.total(rw, &sums)?)?;
    rw.cast(total, ty.dtype)
}

/// Integers that are in the order of the terms' absolute values, with NaNs last.
fn magnitude(rw: &Rewriter, terms: Value) -> Result<Value> {
    let integer = match rw.ty(terms).dtype {
        DType::F64 => DType::I64,
        _ => DType::I32,
    };
    let bits = rw.map(Bitcast(integer), &[terms])?;
    rw.and(bits, rw.constant(Scalar::highest(integer))?)
}

/// The digits of `terms` times `down` in each bin, from the top. There are enough bins that `count`
/// terms lose less than half a unit in the last place of the largest.
fn digits(rw: &Rewriter, terms: Value, down: Value, count: i64) -> Result<Vec<Value>> {
    let precision = match rw.ty(terms).dtype {
        DType::F64 => DIGITS,
        _ => f32::MANTISSA_DIGITS as i32,
    };
    let carries = (count as u64).next_power_of_two().ilog2() as i32;
    let headroom = (carries - 1).max(1);
    let mut rest = rw.mul(rw.cast(terms, DType::F64)?, down)?;
    let mut top = TOP;
    let mut bins = Vec::new();
    while top + carries > -precision {
        // Adding this rounds away all that lies below the bin.
        let shifter = rw.number(rest, 1.5 * 2f64.powi(top + headroom))?;
        let bin = rw.sub(rw.add(rest, shifter)?, shifter)?;
        rest = rw.sub(rest, bin)?;
        bins.push(bin);
        top -= DIGITS - headroom;
    }
    Ok(bins)
}

/// The power of two that brings the largest term near 1, and its reciprocal. Both are normal.
struct Scale {
    down: Value,
    up: Value,
}

impl Scale {
    /// `largest` is a [`magnitude`].
    fn of(rw: &Rewriter, largest: Value) -> Result<Self> {
        let bits = match rw.ty(largest).dtype {
            DType::I64 => largest,
            _ => {
                let wide = rw.cast(rw.map(Bitcast(DType::F32), &[largest])?, DType::F64)?;
                magnitude(rw, wide)?
            }
        };
        let exponent = rw.map(Shr, &[bits, rw.index(FRACTION_BITS)?])?;
        let exponent = rw.max(exponent, rw.index(1)?)?;
        let exponent = rw.min(exponent, rw.index(2 * EXPONENT_BIAS - 1)?)?;
        let power = |exponent| {
            let bits = rw.map(Shl, &[exponent, rw.index(FRACTION_BITS)?])?;
            rw.map(Bitcast(DType::F64), &[bits])
        };
        Ok(Self {
            down: power(rw.sub(rw.index(2 * EXPONENT_BIAS)?, exponent)?)?,
            up: power(exponent)?,
        })
    }

    /// The total of the bins' `sums`. Infinities and NaNs add up in the top bin, and spoil the rest.
    fn total(&self, rw: &Rewriter, sums: &[Value]) -> Result<Value> {
        let top = sums[0];
        let total = sums[1..]
            .iter()
            .try_fold(top, |total, &sum| rw.add(total, sum))?;
        rw.select(rw.map(IsFinite, &[top])?, rw.mul(total, self.up)?, top)
    }
}
