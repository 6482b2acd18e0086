//! Which values carry a derivative, and which are needed. Both follow single values through loops and branches, so
//! that one loop can hold primals and tangents, and a part of its state can be dead.

use irc_ir::op::Transform;
use irc_ir::{Graph, Node, Op, ScalarOp, ValueId};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::flagged;

/// A set of values of one graph.
pub(super) struct Marks(FxHashSet<ValueId>);

impl Marks {
    fn new(values: &[ValueId], flags: &[bool]) -> Self {
        Self(flagged(values.iter().copied(), flags).collect())
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.0.contains(&value)
    }

    pub fn flags(&self, values: impl IntoIterator<Item = impl std::borrow::Borrow<ValueId>>) -> Vec<bool> {
        values.into_iter().map(|value| self.has(*value.borrow())).collect()
    }
}

/// The values that have a derivative with respect to the flagged parameters.
pub(super) fn active(graph: &Graph, params: &[bool]) -> Marks {
    let mut marks = Marks::new(graph.params(), params);
    for (id, node) in graph.nodes() {
        let results = active_results(node, &marks.flags(&node.operands));
        marks.0.extend(flagged(graph.values(id), &results));
    }
    marks
}

pub(super) fn active_results(node: &Node, operands: &[bool]) -> Vec<bool> {
    use ScalarOp::{Bitcast, Ceil, Floor, Round, Sign};
    let count = node.types.len();
    let through = |body: &Graph, params: &[bool]| active(body, params).flags(body.results());
    let through_loop = |body: &Graph, first: usize| {
        let mut params = operands.to_vec();
        loop {
            let results = through(body, &params);
            if !include(&mut params[first..], &results) {
                return params[first..][..count].to_vec();
            }
        }
    };
    match &node.op {
        _ if !operands.contains(&true) => vec![false; count],
        Op::Map(Sign | Floor | Ceil | Round | Bitcast(_)) | Op::Transform(Transform::StopGradient) => vec![false],
        Op::Repeat(repeat) => through_loop(&repeat.body, 1),
        Op::While(looped) => through_loop(&looped.body, 0),
        Op::If(branch) => either(through(&branch.then, &operands[1..]), &through(&branch.otherwise, &operands[1..])),
        _ => node.types.iter().map(|ty| ty.dtype.is_float()).collect(),
    }
}

/// The values from which the flagged results are computed.
pub(super) fn needed(graph: &Graph, results: &[bool]) -> Marks {
    let mut marks = Marks::new(graph.results(), results);
    for (id, node) in graph.nodes().rev() {
        let operands = needed_operands(node, &marks.flags(graph.values(id)));
        marks.0.extend(flagged(&node.operands, &operands));
    }
    marks
}

pub(super) fn needed_params(graph: &Graph, results: &[bool]) -> Vec<bool> {
    needed(graph, results).flags(graph.params())
}

pub(super) fn needed_operands(node: &Node, results: &[bool]) -> Vec<bool> {
    let through_loop = |body: &Graph, first: usize, mut params: Vec<bool>| {
        include(&mut params[first..], results);
        loop {
            let read = needed_params(body, &params[first..][..results.len()]);
            let state_grew = include(&mut params[first..][..results.len()], &read[first..]);
            include(&mut params, &read);
            if !state_grew {
                return params;
            }
        }
    };
    let count = node.operands.len();
    match &node.op {
        _ if !results.contains(&true) => vec![false; count],
        Op::Repeat(repeat) => through_loop(&repeat.body, 1, (0..count).map(|k| k == 0).collect_vec()),
        Op::While(looped) => through_loop(&looped.body, 0, needed_params(&looped.cond, &[true])),
        Op::If(branch) => {
            let args = either(needed_params(&branch.then, results), &needed_params(&branch.otherwise, results));
            [vec![true], args].concat()
        }
        _ => vec![true; count],
    }
}

/// Sets the flags that are set in `more`, and says whether any was new.
fn include(flags: &mut [bool], more: &[bool]) -> bool {
    izip!(flags, more).filter(|(flag, more)| **more && !**flag).map(|(flag, _)| *flag = true).count() > 0
}

fn either(mut flags: Vec<bool>, more: &[bool]) -> Vec<bool> {
    include(&mut flags, more);
    flags
}

pub(super) fn both(a: &[bool], b: &[bool]) -> Vec<bool> {
    izip!(a, b).map(|(a, b)| a & b).collect()
}
