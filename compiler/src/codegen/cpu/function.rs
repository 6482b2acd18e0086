//! The function of one kernel: reads its argument words, and starts the walk over its box.

use irc_ir::schedule::{Kernel, Walk};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::nest::{Loop, Nest};
use super::plan::{Merge, Plan};
use super::point::{Point, Span};
use super::{reduce, scan};
use crate::codegen::analysis::store_inputs;
use crate::codegen::arithmetic::Arithmetic;
use crate::codegen::mlir::{Builder, Cmp, Elem, Val};

/// A case of MLIR's `AtomicOrdering`.
const SEQUENTIALLY_CONSISTENT: i64 = 7;

/// What stays the same throughout a call.
pub(super) struct Frame<'a, 'b> {
    pub plan: &'a Plan<'a>,
    pub machine: &'a Machine,
    pub arithmetic: Arithmetic<'a, 'b>,
    pub step: Val<'b>,
    /// For each operand, the address of its global index 0.
    pub origins: Vec<Val<'b>>,
    /// What the device holds of each `(operand, dimension)` that is shifted.
    pub held: FxHashMap<(usize, usize), Span<'b>>,
    /// The type that the indices of lanes are compared in.
    pub lane_index: Elem,
}

pub(super) fn emit<'b>(b: &'b Builder<'b>, machine: &Machine, plan: &Plan) {
    b.function(&plan.id.to_string(), &[Elem::PTR.into()], |args| {
        let kernel = plan.original;
        let word = |position: usize, elem: Elem| {
            args[0]
                .offset(Elem::I64, b.i64(position as i64))
                .load(elem, 8)
        };
        let span = |first: usize| Span {
            lo: word(first, Elem::I64),
            hi: word(first + 1, Elem::I64),
        };
        let first_bound = kernel.address_word(kernel.operands.len());
        let is_narrow = |dim: usize, count: usize| {
            plan.kernel.shape[dim] < 1 << 30 && 8 * count > machine.vector_bytes
        };
        let origins =
            (0..kernel.operands.len()).map(|operand| word(kernel.address_word(operand), Elem::PTR));
        let stashes = plan.kernel.operands[kernel.operands.len()..]
            .iter()
            .map(|layout| b.stack(layout.bytes() as i64));
        let frame = Frame {
            plan,
            machine,
            arithmetic: Arithmetic { b, maths: machine },
            step: word(kernel.step_word(), Elem::I64),
            origins: origins.chain(stashes).collect(),
            held: kernel
                .bounded()
                .into_iter()
                .zip((first_bound..).step_by(2))
                .map(|(key, at)| (key, span(at)))
                .collect(),
            lane_index: if plan.lanes.is_some_and(|it| is_narrow(it.dim, it.count)) {
                Elem::I32
            } else {
                Elem::I64
            },
        };
        let mut spans = (0..kernel.shape.len())
            .map(|dim| span(2 * dim))
            .collect_vec();
        plan.merges
            .iter()
            .for_each(|&merge| merge_spans(&mut spans, merge));
        walk(Point::new(&frame, spans));
        if !plan.tuning.streamed.is_empty() {
            // Nothing weaker orders streaming stores before whatever tells another thread that the
            // box is done.
            b.effect(
                "llvm.fence",
                &[],
                &[("ordering", b.int_attr(Elem::I64, SEQUENTIALLY_CONSISTENT))],
            );
        }
    });
}

fn merge_spans(
    spans: &mut [Span],
    Merge {
        outer,
        inner,
        extent,
    }: Merge,
) {
    let rows = spans[outer];
    let row = spans[inner];
    let covers = (row.hi - row.lo).cmp(Cmp::Eq, extent);
    spans[inner] = Span {
        lo: covers.select(rows.lo * extent, row.lo),
        hi: covers.select(rows.hi * extent, row.hi),
    };
    spans[outer] = Span {
        lo: (!covers).select(rows.lo, 0),
        hi: (!covers).select(rows.hi, 1),
    };
}

fn walk(point: Point) {
    let kernel = &point.frame.plan.kernel;
    match kernel.walk {
        // Loops in the domain's order keep an ordered walk's promise.
        Walk::Parallel | Walk::Ordered { .. } => {
            let nest = Nest {
                roots: &|kernel: &Kernel| kernel.stores.iter().flat_map(store_inputs).collect(),
                body: &|mut point, _| {
                    point
                        .frame
                        .plan
                        .tuning
                        .lookahead
                        .into_iter()
                        .for_each(|ahead| point.prefetch(ahead));
                    point.store(&(0..point.kernel.stores.len()).collect_vec());
                    vec![]
                },
            };
            let innermost = point
                .frame
                .plan
                .lanes
                .and_then(|lanes| Some(vec![lanes.dim, lanes.turned?]))
                .unwrap_or_default();
            let loops = [
                Loop::all_but(kernel, &innermost),
                innermost.iter().copied().map(Loop::over).collect(),
            ]
            .concat();
            nest.run(point, &loops, &[]);
        }
        Walk::Reduce { ref dims, .. } => reduce::walk(point, dims),
        Walk::Scan { dim, reverse } => scan::walk(point, dim, reverse),
    }
}
