//! The tangents of reductions and scans that are not sums.

use irc_ir::op::{Reduce, Scan};
use irc_ir::{Builder, IndexBox, Interval, Result, Shape, Value};
use itertools::{Itertools, izip};

use super::linearize::{Dual, Mode, linearize};

/// The tangent of a minimum or maximum: the mean of those of the elements that equal it.
pub(super) fn mean_over_ties(
    b: &Builder,
    x: Dual,
    extreme: Value,
    sum: impl Fn(Value) -> Result<Value>,
) -> Result<Value> {
    let ties = b.cast(b.eq(x.primal, extreme)?, b.ty(extreme).dtype)?;
    b.div(sum(b.mul(x.dense(b)?, ties)?)?, sum(ties)?)
}

/// The tangents of a fold that `expand` spells out in elementwise ops. Nothing is divided, so a
/// product may hold zeros.
pub(super) fn by_parts(
    b: &Builder,
    mode: Mode,
    args: &[Dual],
    expand: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
) -> Result<Vec<Option<Value>>> {
    let types = args.iter().map(|arg| b.ty(arg.primal)).collect_vec();
    let expanded = b.body(&types, |params| expand(params.to_vec()))?;
    Ok(linearize(b, mode, &expanded.graph, args)?
        .into_iter()
        .map(|result| result.tangent)
        .collect())
}

pub(super) fn reduce_in_halves(
    b: &Builder,
    reduce: &Reduce,
    mut x: Vec<Value>,
) -> Result<Vec<Value>> {
    let shape = b.shape(x[0]);
    let kept: Shape = reduce.kept(shape.len()).map(|dim| shape[dim]).collect();
    if shape.contains(&0) {
        return reduce
            .combiner
            .identity
            .iter()
            .map(|&identity| b.full(&kept, identity))
            .collect();
    }
    for &dim in &reduce.dims {
        let mut n = shape[dim];
        while n > 1 {
            let part = |lo, hi| slices(b, &x, dim, lo, hi);
            let half = n / 2;
            let merged = b.combine(&reduce.combiner, &part(0, half)?, &part(half, 2 * half)?)?;
            x = if n % 2 == 0 {
                merged
            } else {
                joined(b, &merged, &part(n - 1, n)?, dim)?
            };
            n -= half;
        }
    }
    x.into_iter().map(|x| b.reshape(x, &kept)).collect()
}

pub(super) fn scan_by_doubling(b: &Builder, scan: &Scan, x: Vec<Value>) -> Result<Vec<Value>> {
    let dim = scan.dim;
    let n = b.shape(x[0])[scan.dim];
    let reversed = scan.reverse.then_some(dim).into_iter().collect_vec();
    let oriented = |x: Vec<Value>| {
        x.into_iter()
            .map(|x| b.reverse(x, &reversed))
            .collect::<Result<Vec<_>>>()
    };
    let mut x = oriented(x)?;
    for gap in (0..).map(|k| 1 << k).take_while(|&gap| gap < n) {
        let part = |lo, hi| slices(b, &x, dim, lo, hi);
        x = joined(
            b,
            &part(0, gap)?,
            &b.combine(&scan.combiner, &part(0, n - gap)?, &part(gap, n)?)?,
            dim,
        )?;
    }
    oriented(x)
}

fn slices(b: &Builder, x: &[Value], dim: usize, lo: i64, hi: i64) -> Result<Vec<Value>> {
    let window = IndexBox::of_shape(&b.shape(x[0])).with(dim, Interval::new(lo, hi));
    x.iter().map(|&x| b.slice(x, &window)).collect()
}

fn joined(b: &Builder, first: &[Value], second: &[Value], dim: usize) -> Result<Vec<Value>> {
    izip!(first, second)
        .map(|(&first, &second)| b.concat(&[first, second], dim))
        .collect()
}
