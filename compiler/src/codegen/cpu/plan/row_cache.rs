//! Keeps what one sweep of a row computes at some cost, such as a softmax's exponentials, for the
//! sweeps after it.
//!
//! The row goes to an extra stored operand, which lies on the stack, and which later sweeps load.

use irc_ir::Affine;
use irc_ir::schedule::analysis::{Dependence, Sweep, needed};
use irc_ir::schedule::{Access, Expr, ExprId, Kernel, KernelBuilder, Layout, OpCost, Store};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// The most stack that the rows of one kernel take.
const MOST_BYTES: usize = 256 << 10;

/// The rows run over `dims`, which have `extents`.
pub(super) fn cache_rows(
    kernel: &mut Kernel,
    sweeps: &mut [Sweep],
    dims: &[usize],
    extents: &[i64],
) {
    let mut first_sweep = vec![None; kernel.exprs.len()];
    for (position, sweep) in sweeps.iter().enumerate().rev() {
        for id in needed(kernel, sweep.roots(kernel)) {
            first_sweep[id.index()] = Some(position);
        }
    }
    let is_costly = costly_along(kernel, dims);
    let is_reread = |input: ExprId, reader: ExprId| {
        is_costly[input.index()] && first_sweep[input.index()] < first_sweep[reader.index()]
    };
    let rereads = kernel.expr_ids().flat_map(|reader| {
        let inputs = kernel.expr(reader).inputs().into_iter();
        inputs.filter(move |&input| is_reread(input, reader))
    });
    let mut room = MOST_BYTES;
    let fits = |id: &ExprId| {
        let size = kernel.dtype(*id).size();
        let bytes = extents
            .iter()
            .fold(size, |bytes, &n| bytes.saturating_mul(n as usize));
        room.checked_sub(bytes).map(|rest| room = rest).is_some()
    };
    let cached = rereads.unique().filter(fits).collect_vec();

    let mut accesses = Vec::new();
    for &value in &cached {
        let row = kernel
            .operands
            .push_stored(Layout::dense(kernel.dtype(value), extents));
        let map = dims.iter().map(|&dim| Affine::along(dim)).collect();
        let access = Access::new(row, map, kernel.bounds());
        let sweep = first_sweep[value.index()].expect("a sweep computes it");
        sweeps[sweep].stores.push(kernel.stores.len());
        kernel.stores.push(Store {
            access: access.clone(),
            value,
            combiner: None,
            per_row: false,
        });
        accesses.push((value, access));
    }
    let mut builder = KernelBuilder::like(kernel);
    let load = |(value, access)| {
        (
            value,
            builder.intern(Expr::Load(access), kernel.dtype(value)),
        )
    };
    let loads: FxHashMap<_, _> = accesses.into_iter().map(load).collect();
    let mut moved: Vec<ExprId> = Vec::new();
    for reader in kernel.expr_ids() {
        let expr = kernel
            .expr(reader)
            .map_inputs(|input| match loads.get(&input) {
                Some(&load) if is_reread(input, reader) => load,
                _ => moved[input.index()],
            });
        builder.set_loc(kernel.source.of(reader));
        moved.push(builder.intern(expr, kernel.dtype(reader)));
    }
    builder.copy_roots(kernel, &moved);
    *kernel = builder.finish();
}

/// For each expression, whether it takes a call of a routine at each point of a row.
fn costly_along(kernel: &Kernel, dims: &[usize]) -> Vec<bool> {
    let dependence = Dependence::of(kernel);
    let row = dims.iter().copied().collect();
    let mut is_costly: Vec<bool> = Vec::with_capacity(kernel.exprs.len());
    for id in kernel.expr_ids() {
        let expr = kernel.expr(id);
        let calls = matches!(expr, Expr::Apply(op, _) if OpCost::of(*op) == OpCost::ROUTINE);
        let reads_costly = expr.inputs().iter().any(|input| is_costly[input.index()]);
        is_costly.push(dependence[id].intersects(row) && (calls || reads_costly));
    }
    is_costly
}
