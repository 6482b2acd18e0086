//! Finds loop state whose first value is never seen: a history, of which each step writes one slot
//! and reads none. Filling it beforehand would cost as much memory traffic as the loop's own
//! writes.

use irc_ir::op::{Scatter, Subscript};
use irc_ir::{Graph, Node, Op, ScalarOp, ValueId};
use itertools::Itertools;

use super::fixed_count;
use crate::facts::splat;

/// Whether the node is a `repeat` that overwrites all of its operand `k` without reading it.
pub(super) fn overwrites(graph: &Graph, node: &Node, k: usize) -> bool {
    let Op::Repeat(repeat) = &node.op else {
        return false;
    };
    let body = &*repeat.body;
    let count = fixed_count(graph, node);
    let Some(&after) = k
        .checked_sub(1)
        .and_then(|member| body.results().get(member))
    else {
        return false;
    };
    let before = body.params()[k];
    let write = body.node(after.node);
    let Op::Scatter(Scatter {
        subscripts,
        combiner: None,
        ..
    }) = &write.op
    else {
        return false;
    };
    let Ok(dim) = subscripts
        .iter()
        .positions(|subscript| subscript.takes_index())
        .exactly_one()
    else {
        return false;
    };
    let is_private = body.uses(before).eq([(after.node, 0)])
        && body.uses(after).next().is_none()
        && body
            .results()
            .iter()
            .filter(|&&result| result == before || result == after)
            .count()
            == 1;
    let slots = body.ty(before).shape[dim];
    let update = body.ty(write.operands[1]);
    let is_one_slot = match subscripts[dim] {
        Subscript::Window(along) => update.shape[along] == 1,
        _ => !update.is_empty(),
    };
    is_private && is_one_slot && count >= Some(slots) && is_step(body, write.operands[2], slots)
}

/// Whether every element of `index` is the step number, at least while that is below `slots`.
fn is_step(body: &Graph, index: ValueId, slots: i64) -> bool {
    let node = body.node(index.node);
    let bound = || splat(body, node.operands[1]).map(|bound| bound.to_int() as i64);
    let passes_through = match node.op {
        Op::View(_) => true,
        Op::Map(ScalarOp::Max) => bound().is_some_and(|least| least <= 0),
        Op::Map(ScalarOp::Min) => bound().is_some_and(|last| last >= slots - 1),
        _ => return index == body.params()[0],
    };
    passes_through && is_step(body, node.operands[0], slots)
}
