//! Finds out where point sources, receivers and histories really fall. A job that may touch any
//! element depends on every tile, and would end a sweep; one that is known to touch a few is placed
//! among them.

use irc_ir::schedule::analysis::{Dependence, Dims};
use irc_ir::schedule::{Access, Expr, ExprId, PerOperand, Walk};
use irc_ir::{Interval, Scalar, ScalarOp};
use itertools::Itertools;

use super::chain::Chain;
use crate::backend::Address;
use crate::cpu::code::narrow;
use crate::cpu::job::Job;

/// The same work as at most `most` jobs, in order, each with the values of its run-time indices if
/// they can be known before the `pending` jobs have run.
pub(super) fn localise(job: Job, pending: &Chain, most: i64) -> Vec<Job> {
    let kernel = &job.function.kernel;
    let region = job.region();
    let shifts = kernel
        .accesses()
        .flat_map(|access| &access.shifts)
        .map(|&(_, shift)| shift)
        .unique()
        .collect_vec();
    let is_receiver = |access: &&Access| {
        region.volume() <= most && kernel.operands[access.operand].len > 8 * region.volume()
    };
    let is_lone = |dim: usize| {
        kernel
            .loads()
            .filter(is_receiver)
            .any(|access| access.guard[dim].len() == 1)
    };
    let varying = if shifts.is_empty() {
        Dims::default()
    } else {
        Dependence::of(kernel).union(shifts.iter().copied())
    };
    let mut dims = (0..region.len())
        .filter(|&dim| is_lone(dim) || varying.contains(dim))
        .collect_vec();
    match &kernel.walk {
        Walk::Parallel => {}
        // Parts run one after another, which must keep the order of the points.
        Walk::Ordered { dims: ordered, .. } => {
            dims.extend(ordered.iter().filter(|_| !shifts.is_empty()))
        }
        Walk::Reduce { .. } | Walk::Scan { .. } | Walk::Pipeline(_) => return vec![job],
    }
    let mut firsts = region.clone();
    (0..region.len())
        .filter(|dim| !dims.contains(dim))
        .for_each(|dim| firsts[dim].hi = firsts[dim].lo + 1);
    if firsts.volume() > most || (shifts.is_empty() && firsts.volume() == 1) {
        return vec![job];
    }
    let is_written = |buffer| {
        pending.writes(buffer)
            || kernel
                .stores
                .iter()
                .any(|store| job.buffer(store.access.operand) == buffer)
    };
    let settled = kernel
        .operands
        .map(|operand, _| !shifts.is_empty() && !is_written(job.buffer(operand)));
    let count = shifts.iter().max().map_or(0, |last| last.index() + 1);
    let parts = firsts.points().map(|index| {
        let values = evaluate(&job, &index, count, &settled);
        let mut part = job.clone();
        for &dim in &dims {
            narrow(
                &mut part.words,
                dim,
                Interval::new(index[dim], index[dim] + 1),
            );
        }
        part.shifts = shifts
            .iter()
            .map(|&shift| Some((shift, values[shift.index()]?.to_int() as i64)))
            .collect::<Option<_>>()?;
        Some(part)
    });
    parts
        .collect::<Option<_>>()
        .unwrap_or_else(|| vec![job.clone()])
}

/// The kernel's first `count` expressions at one point, where they are sure to be what the kernel
/// will compute.
fn evaluate(
    job: &Job,
    index: &[i64],
    count: usize,
    settled: &PerOperand<bool>,
) -> Vec<Option<Scalar>> {
    let kernel = &job.function.kernel;
    let mut values: Vec<Option<Scalar>> = Vec::with_capacity(count);
    for (expr, _) in &kernel.exprs[..count] {
        let value = |id: &ExprId| values[id.index()];
        let result = match expr {
            Expr::Constant(constant) => Some(*constant),
            Expr::Step => Some(job.words[kernel.step_word()].into()),
            Expr::Index(affine) => Some(affine.apply(index).into()),
            Expr::Within { dim, range } => Some(range.contains(index[*dim]).into()),
            Expr::Load(access) if settled[access.operand] && access.guard.contains(index) => {
                load(job, access, index, &values)
            }
            Expr::Apply(ScalarOp::Select, args) => value(&args[0])
                .and_then(|holds| value(&args[if holds.bits() != 0 { 1 } else { 2 }])),
            // A maths library's last bit, and a NaN's payload, may differ from the interpreter's.
            Expr::Apply(op, args)
                if !op.is_library_call() && !matches!(op, ScalarOp::Bitcast(_)) =>
            {
                args.iter()
                    .map(value)
                    .collect::<Option<Vec<_>>>()
                    .map(|args| op.eval(&args))
            }
            Expr::Apply(..) | Expr::Load(_) | Expr::Neighbour { .. } | Expr::Folded { .. } => None,
        };
        values.push(result);
    }
    values
}

fn load(job: &Job, access: &Access, index: &[i64], values: &[Option<Scalar>]) -> Option<Scalar> {
    let kernel = &job.function.kernel;
    let mut place = access.map.apply(index);
    let layout = &kernel.operands[access.operand];
    for &(dim, shift) in &access.shifts {
        place[dim] = place[dim].wrapping_add(values[shift.index()]?.to_int() as i64);
        if !job.bounds(access.operand, dim).contains(place[dim]) {
            return Some(Scalar::zero(layout.dtype));
        }
    }
    let address = Address(job.words[kernel.address_word(access.operand)] as u64)
        .offset(layout.offset(&place));
    let mut bytes = [0; 8];
    // SAFETY: the kernel itself would make this load, and no thread is at work while a job is
    // queued.
    unsafe {
        std::ptr::copy_nonoverlapping(
            address.0 as *const u8,
            bytes.as_mut_ptr(),
            layout.dtype.size(),
        )
    };
    Some(Scalar::from_bits(layout.dtype, u64::from_le_bytes(bytes)))
}
