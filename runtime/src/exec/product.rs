//! Hands a kernel that is a matrix product to the backend's library.

use irc_ir::schedule::analysis::stride;
use irc_ir::schedule::{Access, Expr, Kernel, Walk};
use irc_ir::{IndexBox, Interval, Result};

use crate::backend::{Address, Backend, DeviceId, Gemm, Strided};

/// Returns false, having done nothing, if the kernel itself must run.
pub(super) fn multiply(
    backend: &mut dyn Backend,
    device: DeviceId,
    kernel: &Kernel,
    region: &IndexBox,
    words: &[i64],
) -> Result<bool> {
    let (Some(product), Walk::Reduce { dims: reduced, .. }) = (&kernel.product, &kernel.walk)
    else {
        return Ok(false);
    };
    let (Expr::Load(left), Expr::Load(right)) =
        (kernel.expr(product.left), kernel.expr(product.right))
    else {
        return Ok(false);
    };
    if region.is_empty() {
        return Ok(false);
    }
    let accesses = [left, right, &kernel.stores[0].access];
    // Whether `outer` carries on in memory where `inner` ends, as the batch of an image does after
    // its rows.
    let continues = |outer: usize, inner: usize| {
        let length = region[inner].len();
        let is_run = |it: &&Access| stride(kernel, it, outer) == length * stride(kernel, it, inner);
        reduced.contains(&outer) == reduced.contains(&inner) && accesses.iter().all(is_run)
    };
    // Such dimensions are taken as one: fewer and larger products are quicker.
    let mut firsts = region.clone();
    let [(m, rows), (n, columns), (k, depth)] =
        [product.m, product.n, product.k].map(|dim| take_run(&mut firsts, dim, continues));
    let kept = (0..region.len()).filter(|dim| ![m, n].contains(dim) && !reduced.contains(dim));
    let batch = kept.max_by_key(|&dim| firsts[dim].len());
    let count = batch.map_or(1, |dim| take(&mut firsts, dim));

    for first in firsts.points() {
        let matrices = |access: &Access, row, column| {
            let layout = &kernel.operands[access.operand];
            let origin = Address(words[kernel.address_word(access.operand)] as u64);
            let strides = [batch, Some(row), Some(column)]
                .map(|dim| dim.map_or(0, |dim| layout.stride_along(&access.map, dim)));
            Strided {
                start: origin.offset(layout.offset(&access.map.apply(&first))),
                strides: strides.into_iter().collect(),
            }
        };
        let gemm = Gemm {
            dtype: kernel.dtype(product.left),
            batch: count,
            m: rows,
            n: columns,
            k: depth,
            a: matrices(left, m, k),
            b: matrices(right, k, n),
            c: matrices(&kernel.stores[0].access, m, n),
            accumulate: reduced.iter().any(|&dim| first[dim] != region[dim].lo),
        };
        // All have the same strides, so only the first can be refused.
        if !backend.gemm(device, &gemm)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// [Takes](take) `dim`, and the dimensions that continue it either way. Returns the innermost, and
/// the length of them all.
fn take_run(
    region: &mut IndexBox,
    dim: usize,
    continues: impl Fn(usize, usize) -> bool,
) -> (usize, i64) {
    let mut length = take(region, dim);
    let mut take_next = |is_next: &dyn Fn(usize) -> bool| {
        let next = (0..region.len()).find(|&other| region[other].len() > 1 && is_next(other))?;
        length *= take(region, next);
        Some(next)
    };
    let [mut inner, mut outer] = [dim; 2];
    while let Some(next) = take_next(&|other| continues(inner, other)) {
        inner = next;
    }
    while let Some(next) = take_next(&|other| continues(other, outer)) {
        outer = next;
    }
    (inner, length)
}

/// Leaves a box its first index along `dim`, and returns how many it had.
fn take(region: &mut IndexBox, dim: usize) -> i64 {
    let range = region[dim];
    region[dim] = Interval::new(range.lo, range.lo + 1);
    range.len()
}
