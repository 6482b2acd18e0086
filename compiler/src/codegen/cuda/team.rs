//! Folds across the threads of a team: by shuffles within a warp, and through shared memory between
//! warps.
//!
//! The order depends on the team's size alone, so results repeat bit for bit. Every thread of the
//! block must take part.

use irc_ir::Combiner;
use itertools::{Itertools, izip};

use super::frame::Frame;
use super::thread::{Lane, WARP, barrier, shuffle};
use crate::codegen::mlir::{Cmp, Elem, Val};

/// The threads that share a row: a power of two.
#[derive(Clone, Copy)]
pub(super) struct Team<'a, 'b> {
    pub frame: &'a Frame<'a, 'b>,
    pub size: i64,
}

impl<'b> Team<'_, 'b> {
    /// The fold of all members' tuples, for each of them. It must not be in a loop, as it leaves
    /// shared memory in use.
    pub fn reduce(self, combiner: &Combiner, mine: Vec<Val<'b>>) -> Vec<Val<'b>> {
        let Frame {
            b,
            arithmetic,
            thread,
            member,
            ..
        } = *self.frame;
        let in_warp = self.butterfly(combiner, mine, self.size.min(WARP));
        let warps = self.size / WARP;
        if warps <= 1 {
            return in_warp;
        }
        // No block has more warps than a warp has lanes.
        let slots = combiner
            .dtypes()
            .map(|dtype| (dtype, self.frame.shared(Elem::in_memory(dtype), WARP)))
            .collect_vec();
        b.if_then((thread & (WARP - 1)).cmp(Cmp::Eq, 0), || {
            for (&(dtype, slots), &value) in izip!(&slots, &in_warp) {
                slots.store(thread / WARP, arithmetic.encode(dtype, value));
            }
        });
        barrier(b);
        let slot = (thread - member) / WARP + (member & (warps - 1));
        let of_warps = slots
            .iter()
            .map(|&(dtype, slots)| arithmetic.decode(dtype, slots.load(slot, 1)));
        self.butterfly(combiner, of_warps.collect(), warps)
    }

    fn butterfly(self, combiner: &Combiner, mine: Vec<Val<'b>>, lanes: i64) -> Vec<Val<'b>> {
        (0..lanes.ilog2()).fold(mine, |mine, bit| {
            self.frame
                .arithmetic
                .combine(combiner, &mine, &take(&mine, Lane::Xor(1 << bit)))
        })
    }

    /// Folds the members' tuples onto `carry`, in order. Gives the value before this member's, and
    /// that after the last. The team is no larger than a warp.
    pub fn scan(
        self,
        combiner: &Combiner,
        carry: &[Val<'b>],
        mine: Vec<Val<'b>>,
    ) -> [Vec<Val<'b>>; 2] {
        let Frame {
            arithmetic,
            thread,
            member,
            ..
        } = *self.frame;
        let if_past = |lanes: i64, then: Vec<Val<'b>>, otherwise: &[Val<'b>]| {
            izip!(then, otherwise)
                .map(|(then, &otherwise)| member.cmp(Cmp::Ge, lanes).select(then, otherwise))
                .collect_vec()
        };
        let running = (0..self.size.ilog2()).fold(mine, |mine, bit| {
            if_past(
                1 << bit,
                arithmetic.combine(combiner, &take(&mine, Lane::Below(1 << bit)), &mine),
                &mine,
            )
        });
        let running = arithmetic.combine(combiner, carry, &running);
        let last = (thread | (self.size - 1)) & (WARP - 1);
        [
            if_past(1, take(&running, Lane::Below(1)), carry),
            take(&running, Lane::Numbered(last)),
        ]
    }
}

fn take<'b>(tuple: &[Val<'b>], source: Lane<'b>) -> Vec<Val<'b>> {
    tuple.iter().map(|&value| shuffle(value, source)).collect()
}
