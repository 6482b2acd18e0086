//! Keeps what one sweep of a row computes at some cost, such as a softmax's exponentials, for the
//! sweeps after it.
//!
//! The row goes to an extra operand, which lies on the stack.

use irc_ir::schedule::{Access, Expr, ExprId, Kernel, Layout, Store};
use irc_ir::{Affine, ScalarOp};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use crate::codegen::analysis::{Dependence, Sweep, needed};
use crate::codegen::specialize::{renumbered, with_exprs};

/// The most stack that the rows of one kernel take.
const MOST_BYTES: usize = 256 << 10;

/// The rows run over `dims`, which have `extents`.
pub(super) fn stash_rows(
    kernel: &mut Kernel,
    sweeps: &mut [Sweep],
    dims: &[usize],
    extents: &[i64],
) {
    let mut first_sweep = vec![None; kernel.exprs.len()];
    for (position, sweep) in sweeps.iter().enumerate().rev() {
        needed(kernel, sweep.roots(kernel))
            .iter()
            .for_each(|id| first_sweep[id.index()] = Some(position));
    }
    let dependence = Dependence::of(kernel);
    let row = dims.iter().copied().collect();
    let mut is_costly = Vec::with_capacity(kernel.exprs.len());
    for (id, (expr, _)) in izip!((0..).map(ExprId), &kernel.exprs) {
        let is_slow =
            matches!(expr, Expr::Apply(op, _) if op.is_library_call() || *op == ScalarOp::Rem);
        is_costly.push(
            dependence[id].meets(row)
                && (is_slow || expr.inputs().iter().any(|it| is_costly[it.index()])),
        );
    }
    let is_reread = |input: ExprId, reader: usize| {
        is_costly[input.index()] && first_sweep[input.index()] < first_sweep[reader]
    };
    let rereads = kernel
        .exprs
        .iter()
        .enumerate()
        .flat_map(|(reader, (expr, _))| {
            expr.inputs()
                .into_iter()
                .filter(move |&input| is_reread(input, reader))
        });
    let mut room = MOST_BYTES;
    let fits = |id: &ExprId| {
        let bytes = extents.iter().fold(kernel.dtype(*id).size(), |bytes, &n| {
            bytes.saturating_mul(n as usize)
        });
        room.checked_sub(bytes).map(|rest| room = rest).is_some()
    };
    let stashed = rereads.unique().filter(fits).collect_vec();

    // The loads go first, so every other expression moves up by their number.
    let mut exprs = Vec::new();
    let mut loads = FxHashMap::default();
    for &value in &stashed {
        let map = dims.iter().map(|&dim| Affine::along(dim)).collect();
        let dtype = kernel.dtype(value);
        let access = Access {
            operand: kernel.operands.len(),
            map,
            shifts: vec![],
            guard: kernel.bounds(),
        };
        kernel.operands.push(Layout::dense(dtype, extents));
        sweeps[first_sweep[value.index()].expect("a sweep computes it")]
            .stores
            .push(kernel.stores.len());
        kernel.stores.push(Store {
            access: access.clone(),
            value,
            combiner: None,
            per_row: false,
        });
        loads.insert(value, ExprId(exprs.len() as u32));
        exprs.push((Expr::Load(access), dtype));
    }
    let moved = (stashed.len() as u32..)
        .take(kernel.exprs.len())
        .map(ExprId)
        .collect_vec();
    for (reader, (expr, dtype)) in kernel.exprs.iter().enumerate() {
        let mut places = moved.clone();
        for input in expr
            .inputs()
            .into_iter()
            .filter(|&input| is_reread(input, reader))
        {
            places[input.index()] = loads.get(&input).copied().unwrap_or(moved[input.index()]);
        }
        exprs.push((renumbered(expr, &places), *dtype));
    }
    *kernel = with_exprs(kernel, exprs, &moved);
}
