//! What a point of a kernel costs a core. Blocks, threads and time tiles are chosen by it.

use irc_ir::ScalarOp;
use irc_ir::schedule::{Access, CACHE_LINE, Expr, ExprId, Kernel, OpCost, OperandId};

pub(super) fn weigh(kernel: &Kernel) -> i64 {
    let is_boundary = |id: ExprId| matches!(kernel.expr(id), Expr::Within { .. });
    // A load is made only at the points within its guard.
    let by_share = |load: &Access, instructions: f64| {
        let share = load.guard.volume() as f64 / kernel.bounds().volume().max(1) as f64;
        instructions * share.min(1.0)
    };
    let instructions = |expr: &Expr| match expr {
        Expr::Constant(_) | Expr::Step | Expr::Within { .. } => 0.0,
        // Most points run code from which these are folded away.
        Expr::Apply(ScalarOp::Select, args) if is_boundary(args[0]) => 0.0,
        Expr::Apply(op, _) => f64::from(OpCost::of(*op).time),
        Expr::Load(load) if !load.shifts.is_empty() => by_share(load, 16.0),
        Expr::Load(load) => by_share(load, 2.0),
        Expr::Index(_) | Expr::Neighbour { .. } | Expr::Folded { .. } => 1.0,
    };
    let exprs: f64 = (kernel.exprs.iter())
        .map(|(expr, dtype)| instructions(expr) * dtype.size() as f64)
        .sum();
    let stores = kernel
        .stores
        .iter()
        .map(|store| 4 * kernel.dtype(store.value).size() as i64);
    let steps = kernel.recurrence_ops().map(|op| {
        let size = kernel.dtype(kernel.folds[0].initial[0]).size() as i64;
        i64::from(OpCost::of(op).time) * size
    });
    exprs.round() as i64 + steps.chain(stores).sum::<i64>()
}

/// A strided access also fetches the elements between its own.
pub(super) fn footprint(kernel: &Kernel) -> usize {
    let of_operand = |operand: OperandId| {
        let accesses = kernel.accesses().filter(|it| it.operand == operand);
        let steps = accesses.filter_map(|access| Some(access.map.last()?.scale.unsigned_abs()));
        let step = steps.max().unwrap_or(1).max(1) as usize;
        CACHE_LINE.min(step.saturating_mul(kernel.operands[operand].dtype.size()))
    };
    kernel.operands.ids().map(of_operand).sum()
}
