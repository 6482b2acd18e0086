//! A call of a kernel that is kept for later.

use std::sync::Arc;

use irc_ir::schedule::{ExprId, OperandId, PerOperand};
use irc_ir::{IndexBox, Interval};

use super::code::{Function, Words, narrow};
use crate::backend::{Address, Addressing, Dispatch};

#[derive(Clone)]
pub(super) struct Job {
    pub function: Arc<Function>,
    pub words: Words,
    pub addressing: Arc<PerOperand<Addressing>>,
    /// The values of the kernel's run-time indices, if they are known and the same at all its
    /// points.
    pub shifts: Vec<(ExprId, i64)>,
}

impl Job {
    pub fn new(function: &Arc<Function>, dispatch: Dispatch) -> Self {
        Self {
            function: function.clone(),
            words: dispatch.words.into(),
            addressing: dispatch.addressing.clone(),
            shifts: Vec::new(),
        }
    }

    pub fn region(&self) -> IndexBox {
        self.function.region(&self.words)
    }

    /// Where the operand's buffer starts.
    pub fn buffer(&self, operand: OperandId) -> Address {
        Address(self.words[self.function.kernel.address_word(operand)] as u64)
            .offset(-self.addressing[operand].offset)
    }

    /// The indices that the device holds, along a dimension that the kernel indexes at run time.
    pub fn bounds(&self, operand: OperandId, dim: usize) -> Interval {
        let word = self.function.kernel.bounds_word(operand, dim);
        Interval::new(self.words[word], self.words[word + 1])
    }

    /// A job whose points are independent, cut along its first dimension into at most `count` that
    /// are worth a call.
    pub fn slabs(&self, count: i64) -> impl Iterator<Item = Job> {
        let outer = self.region().first().copied();
        let count = count.min(outer.map_or(1, |range| range.len() / 8)).max(1);
        (0..count).map(move |index| {
            let mut slab = self.clone();
            outer
                .into_iter()
                .for_each(|range| narrow(&mut slab.words, 0, range.piece(index, count)));
            slab
        })
    }
}
