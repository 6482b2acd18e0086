//! The FFT of a transposed array is the transpose of an FFT along other dimensions.
//!
//! StableHLO transforms only trailing dimensions, so JAX moves the others there and back. Once the
//! first transposition is past the FFT, the two cancel.

use irc_ir::routine::Fft;
use irc_ir::{Affine, Op, Result, Value};
use itertools::Itertools;

use super::FftCall;
use crate::rewrite::Rewriter;

/// The results of `op`, if it is an FFT whose operands are transposed alike.
pub(crate) fn of_transposed(rw: &Rewriter, op: &Op, args: &[Value]) -> Result<Option<Vec<Value>>> {
    let Some(call) = FftCall::of(op) else {
        return Ok(None);
    };
    let varying = args.iter().filter(|&&x| rw.splat(x).is_none());
    let orders = varying.map(|&x| source_order(rw, x));
    let Ok(Some(order)) = { orders }.all_equal_value() else {
        return Ok(None);
    };
    if !(0..call.lanes.len()).all(|lane| order[lane] == lane) {
        return Ok(None);
    }
    let source = |&x: &Value| match rw.splat(x) {
        Some(value) => rw.full(
            &order.iter().map(|&dim| rw.shape(x)[dim]).collect_vec(),
            value,
        ),
        None => Ok(rw.def(x).operands[0]),
    };
    let sources: Vec<_> = args.iter().map(source).try_collect()?;
    let axes = (0..order.len()).sorted_by_key(|&k| order[k]).collect_vec();
    let fft = Fft {
        kind: call.fft.kind,
        dims: call.fft.dims.iter().map(|&dim| axes[dim]).collect(),
    };
    let results = call.with(fft).apply(rw, &sources)?;
    let transposed = results.into_iter().map(|x| rw.transpose(x, &axes));
    transposed.try_collect().map(Some)
}

/// If `x` is a transposition, the dimension of `x` that each of its source's has become.
fn source_order(rw: &Rewriter, x: Value) -> Option<Vec<usize>> {
    let (source, map) = rw.as_view(x)?;
    let plain = |index: &Affine| index.dim.filter(|&dim| *index == Affine::along(dim));
    let order: Vec<_> = map.iter().map(plain).collect::<Option<_>>()?;
    let shape = rw.shape(x);
    let is_permutation = order.len() == shape.len() && order.iter().all_unique();
    let is_whole = order.iter().map(|&dim| shape[dim]).eq(rw.shape(source));
    (is_permutation && is_whole).then_some(order)
}
