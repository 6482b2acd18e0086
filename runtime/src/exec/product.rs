//! Hands a kernel that is a matrix product to the backend's library.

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
    let (m, n, k) = (product.m, product.n, product.k);
    let kept = (0..region.len()).filter(|dim| ![m, n].contains(dim) && !reduced.contains(dim));
    let batch = kept.max_by_key(|&dim| region[dim].len());

    let mut firsts = region.clone();
    for dim in [m, n, k].into_iter().chain(batch) {
        firsts[dim] = Interval::new(region[dim].lo, region[dim].lo + 1);
    }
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
            batch: batch.map_or(1, |dim| region[dim].len()),
            m: region[m].len(),
            n: region[n].len(),
            k: region[k].len(),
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
