//! What stays the same throughout a call of a kernel: its plan, and its arguments but for the box.

use irc_ir::schedule::{OperandId, PerOperand};
use rustc_hash::FxHashMap;

use super::machine::Machine;
use super::plan::{Lanes, Plan};
use crate::codegen::arithmetic::Arithmetic;
use crate::codegen::mlir::{Elem, Span, Val};

#[derive(Clone)]
pub(super) struct Frame<'a, 'b> {
    pub plan: &'a Plan<'a>,
    pub machine: &'a Machine,
    pub arithmetic: Arithmetic<'a, 'b>,
    pub step: Val<'b>,
    /// For each operand, the address of its global index 0.
    pub origins: PerOperand<Val<'b>>,
    /// What the device holds of each `(operand, dimension)` that is shifted.
    pub held: FxHashMap<(OperandId, usize), Span<'b>>,
    /// The type that the indices of lanes are compared in.
    pub lane_index: Elem,
}

impl<'a, 'b> Frame<'a, 'b> {
    /// Loads the arguments from the kernel's `words`.
    pub fn new(plan: &'a Plan<'a>, machine: &'a Machine, words: Val<'b>) -> Self {
        let b = words.b;
        let kernel = plan.original;
        let step = word(words, kernel.step_word(), Elem::I64);
        let origins =
            plan.kernel
                .operands
                .map(|operand, layout| match kernel.operands.get(operand) {
                    Some(_) => word(words, kernel.address_word(operand), Elem::PTR),
                    // A cached row.
                    None => b.stack(layout.bytes() as i64),
                });
        let held = |(operand, dim)| {
            (
                (operand, dim),
                span(words, kernel.bounds_word(operand, dim)),
            )
        };
        Self {
            plan,
            machine,
            arithmetic: Arithmetic { b, maths: machine },
            step,
            origins,
            held: kernel.bounded().into_iter().map(held).collect(),
            lane_index: lane_index(plan, machine),
        }
    }

    /// A loop's index, as its body should have it.
    ///
    /// An address on x86 has a scaled index for free, so LLVM's strength reduction gains nothing, and
    /// would take a third of the compile. Its own switch would turn it off for GPUs too, so the index
    /// is hidden from it instead. In a strand LLVM has to see the index, to unroll and fold.
    pub fn loop_index(&self, index: Val<'b>) -> Val<'b> {
        match cfg!(target_arch = "x86_64") && !self.plan.has_fixed_box {
            true => index.hidden(),
            false => index,
        }
    }

    /// The same call under a plan that differs only in its vectors.
    pub fn with_plan(&self, plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            lane_index: lane_index(plan, self.machine),
            ..self.clone()
        }
    }
}

fn lane_index(plan: &Plan, machine: &Machine) -> Elem {
    let is_narrow = |lanes: Lanes| {
        plan.kernel.shape[lanes.dim] < 1 << 30 && 8 * lanes.count > machine.vector_bytes
    };
    if plan.lanes.is_some_and(is_narrow) {
        Elem::I32
    } else {
        Elem::I64
    }
}

/// The range in the word at `position` and the next.
pub(super) fn span(words: Val<'_>, position: usize) -> Span<'_> {
    Span {
        lo: word(words, position, Elem::I64),
        hi: word(words, position + 1, Elem::I64),
    }
}

fn word(words: Val<'_>, position: usize, elem: Elem) -> Val<'_> {
    word_address(words, position).load(elem, 8)
}

pub(super) fn word_address(words: Val<'_>, position: usize) -> Val<'_> {
    words.offset(Elem::I64, words.b.i64(position as i64))
}
