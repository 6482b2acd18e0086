//! Drops the selects of zero padding.
//!
//! A pad is `select(inside, load, 0)` at each offset that a stencil reads. But a thread already has
//! zero in place of an element that it does not load, and it loads none that lies beyond all that
//! the kernel reads of an array.

use irc_ir::schedule::{Access, Expr, ExprId, Kernel, KernelBuilder};
use irc_ir::{DType, IndexBox, ScalarOp};
use itertools::izip;

/// A kernel that does the same on a GPU, though not by the rules of [`Access::guard`].
pub(super) fn without_zero_padding(kernel: &Kernel) -> Kernel {
    let mut builder = KernelBuilder::like(kernel);
    let mut moved: Vec<ExprId> = Vec::with_capacity(kernel.exprs.len());
    for (id, (expr, dtype)) in izip!(kernel.expr_ids(), &kernel.exprs) {
        builder.set_loc(kernel.source.of(id));
        moved.push(match padded_load(kernel, expr) {
            Some(load) => moved[load.index()],
            None => builder.intern(expr.map_inputs(|input| moved[input.index()]), *dtype),
        });
    }
    builder.copy_roots(kernel, &moved);
    builder.finish_live().0
}

/// The load of a select that changes nothing.
fn padded_load(kernel: &Kernel, expr: &Expr) -> Option<ExprId> {
    let Expr::Apply(ScalarOp::Select, args) = expr else {
        return None;
    };
    let (Expr::Load(load), Expr::Constant(fill)) = (kernel.expr(args[1]), kernel.expr(args[2]))
    else {
        return None;
    };
    let guard = load.guard.intersect(&kernel.bounds());
    let changes_nothing = fill.bits() == 0
        && region_of(kernel, args[0])? == guard
        && may_be_loaded(kernel, load)? == guard;
    changes_nothing.then_some(args[1])
}

/// Where a condition holds, if that is a box.
fn region_of(kernel: &Kernel, condition: ExprId) -> Option<IndexBox> {
    let mut region = kernel.bounds();
    let mut terms = vec![condition];
    while let Some(term) = terms.pop() {
        match kernel.expr(term) {
            &Expr::Within { dim, range } => region[dim] = region[dim].intersect(range),
            // A chain of tests, and not a tree that may have very many paths.
            Expr::Apply(ScalarOp::And, args)
                if terms.len() <= 1 && kernel.dtype(term) == DType::Bool =>
            {
                terms.extend(args);
            }
            _ => return None,
        }
    }
    Some(region)
}

/// A box outside which no load of the kernel reads the element that `load` names.
fn may_be_loaded(kernel: &Kernel, load: &Access) -> Option<IndexBox> {
    let mut read: Option<IndexBox> = None;
    for other in kernel.loads().filter(|other| other.operand == load.operand) {
        if !other.shifts.is_empty() || other.map.iter().any(|index| index.period.is_some()) {
            return None;
        }
        let image = other.map.image(&other.guard);
        read = Some(read.map_or(image.clone(), |read| read.hull(&image)));
    }
    let mut points = kernel.bounds();
    for (index, &range) in izip!(load.map.iter(), read?.iter()) {
        if let Some(dim) = index.dim {
            points[dim] = points[dim].intersect(index.preimage(range));
        }
    }
    Some(points)
}
