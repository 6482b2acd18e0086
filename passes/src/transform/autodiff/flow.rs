//! Which values carry a derivative, and which are needed. Both follow single values through loops
//! and branches, so that one loop can hold primals and tangents, and a part of its state can be
//! dead.

use std::borrow::Borrow;

use irc_ir::op::Transform;
use irc_ir::{Graph, Node, Op, ScalarOp, ValueId};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::flagged;
use crate::rewrite::{Signature, live_args, live_values};

/// A set of values of one graph.
pub(super) struct Marks(FxHashSet<ValueId>);

impl Marks {
    pub fn has(&self, value: ValueId) -> bool {
        self.0.contains(&value)
    }

    pub fn flags(&self, values: impl IntoIterator<Item = impl Borrow<ValueId>>) -> Vec<bool> {
        values
            .into_iter()
            .map(|value| self.has(*value.borrow()))
            .collect()
    }
}

/// The values that have a derivative with respect to the flagged parameters.
pub(super) fn active(graph: &Graph, params: &[bool]) -> Marks {
    let mut marks = Marks(flagged(graph.params().iter().copied(), params).collect());
    for (id, node) in graph.nodes() {
        let results = active_results(node, &marks.flags(&node.operands));
        marks.0.extend(flagged(graph.values(id), &results));
    }
    marks
}

pub(super) fn active_results(node: &Node, operands: &[bool]) -> Vec<bool> {
    use ScalarOp::{Bitcast, Ceil, Floor, Round, Sign};
    match (&node.op, Signature::of(&node.op)) {
        _ if !operands.contains(&true) => vec![false; node.types.len()],
        (
            Op::Map(Sign | Floor | Ceil | Round | Bitcast(_))
            | Op::Transform(Transform::StopGradient),
            _,
        ) => vec![false],
        (_, Some(signature)) => {
            active_through_bodies(node, signature, &operands[signature.controls..])
        }
        (_, None) => node.types.iter().map(|ty| ty.dtype.is_float()).collect(),
    }
}

fn active_through_bodies(node: &Node, signature: Signature, args: &[bool]) -> Vec<bool> {
    let params = [&vec![false; signature.counters], args].concat();
    let (state, invariants) = args.split_at(signature.state);
    let mut results = state.to_vec();
    results.resize(node.types.len(), false);
    for (body, _) in Signature::bodies(&node.op).filter(|&(_, yields)| yields) {
        let marks = active(body, &params);
        izip!(&mut results, body.results()).for_each(|(flag, &result)| *flag |= marks.has(result));
    }
    if results.starts_with(state) {
        return results;
    }
    active_through_bodies(node, signature, &[&results, invariants].concat())
}

/// The values from which the flagged results are computed.
pub(super) fn needed(graph: &Graph, results: &[bool]) -> Marks {
    Marks(live_values(
        graph,
        &flagged(graph.results().iter().copied(), results).collect_vec(),
    ))
}

/// The operands of a loop or branch from which the flagged results are computed.
pub(super) fn needed_operands(node: &Node, results: &[bool]) -> Vec<bool> {
    let signature = Signature::of(&node.op).expect("it is a loop or branch");
    [
        vec![true; signature.controls],
        live_args(&node.op, signature, results),
    ]
    .concat()
}

pub(super) fn both(a: &[bool], b: &[bool]) -> Vec<bool> {
    izip!(a, b).map(|(a, b)| a & b).collect()
}
