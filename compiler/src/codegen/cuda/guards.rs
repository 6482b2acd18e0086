//! Widens guards to whole vectors where memory is known to hold what the extra lanes would read.
//!
//! A stencil with walls guards its loads to `1..n-1`. That would send a thread at each end of every
//! row down the element-by-element path, with its whole warp waiting.

use irc_ir::Interval;
use irc_ir::schedule::{Action, Expr, Kernel, KernelId, PerOperand, Placement, Schedule, Walk};
use itertools::Itertools;

use super::parallel;
use super::tile::Vector;

/// The schedule's kernels, with the guards of parallel ones widened.
pub(super) fn widened(schedule: &Schedule) -> Vec<Kernel> {
    let mut kernels = schedule.kernels.clone();
    for (kernel, rows) in kernels.iter_mut().zip(whole_rows(schedule)) {
        if let (Walk::Parallel, Some(vector)) = (&kernel.walk, parallel::vector(kernel)) {
            widen(kernel, vector, &rows);
        }
    }
    kernels
}

/// For each kernel and each of its operands, how many elements of each row every launch finds on
/// every device.
fn whole_rows(schedule: &Schedule) -> Vec<PerOperand<i64>> {
    let mut rows = schedule
        .kernels
        .iter()
        .map(|kernel| kernel.operands.map(|_, _| i64::from(i32::MAX)))
        .collect_vec();
    for step in schedule.main.all_steps() {
        let Action::Launch(launch) = &step.action else {
            continue;
        };
        let KernelId(kernel) = launch.kernel;
        for operand in rows[kernel].ids() {
            let row = &mut rows[kernel][operand];
            let array = launch.operand(operand);
            let whole = match &schedule.array(array).placement {
                Placement::Owned(partition) => partition
                    .0
                    .last()
                    .filter(|cut| !cut.is_split())
                    .map(|cut| cut.extent),
                Placement::Excerpt(..) | Placement::Fetched(_) => None,
            };
            *row = whole.unwrap_or(0).min(*row);
        }
    }
    rows
}

fn widen(kernel: &mut Kernel, vector: Vector, rows: &PerOperand<i64>) {
    let dim = vector.dim;
    let domain = kernel.bounds()[vector.dim];
    for (expr, _) in &mut kernel.exprs {
        let Expr::Load(access) = expr else { continue };
        let Some((last, others)) = access.map.split_last() else {
            continue;
        };
        let is_plain =
            access.shifts.is_empty() && others.iter().all(|index| index.dim != Some(dim));
        if is_plain && last.dim == Some(dim) && !access.guard.is_empty() {
            let readable = last
                .preimage(Interval::new(0, rows[access.operand]))
                .intersect(domain);
            let wider = vector.cover(access.guard[dim]).intersect(readable);
            if wider.covers(access.guard[dim]) {
                access.guard[dim] = wider;
            }
        }
    }
}
