//! Drops what no result depends on: nodes, loop state, results of branches, and invariants.

use irc_ir::{Graph, Op, Result, ValueId};
use itertools::{Itertools, chain, izip, repeat_n};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Signature;

type Values = SmallVec<[ValueId; 3]>;

/// Keeps the parameters and results of `graph` itself.
pub(crate) fn prune(graph: &Graph) -> Result<Graph> {
    Liveness::default().copy(graph, graph.params(), graph.results())
}

/// The values of `graph` from which `results` are computed.
pub(crate) fn live_values(graph: &Graph, results: &[ValueId]) -> FxHashSet<ValueId> {
    Liveness::default().values(graph, results)
}

/// For the state and the invariants of a loop or branch, whether the flagged results are computed
/// from it.
pub(crate) fn live_args(op: &Op, signature: Signature, results: &[bool]) -> Vec<bool> {
    Liveness::default().kept(op, signature, results.into()).args
}

/// What stays of a loop or branch.
#[derive(Clone)]
struct Kept {
    results: Vec<bool>,
    /// For the state and the invariants.
    args: Vec<bool>,
}

impl Kept {
    /// The members of `list` that stay, where `first` others precede the state.
    fn among(&self, list: &[ValueId], first: usize) -> Values {
        select(
            list.iter().copied(),
            chain(repeat_n(&true, first), &self.args),
        )
    }
}

fn select<'a>(
    values: impl Iterator<Item = ValueId>,
    mask: impl IntoIterator<Item = &'a bool>,
) -> Values {
    izip!(values, mask)
        .filter_map(|(value, &keep)| keep.then_some(value))
        .collect()
}

fn wanted(body: &Graph, yields: bool, results: &[bool]) -> Values {
    if yields {
        select(body.results().iter().copied(), results)
    } else {
        body.results().into()
    }
}

/// Remembers what stays of each op for each set of wanted results. Each loop is searched more than
/// once, which would otherwise take time exponential in their nesting.
#[derive(Default)]
struct Liveness(FxHashMap<(*const Op, Vec<bool>), Kept>);

impl Liveness {
    /// State stays if it is wanted, or feeds the condition or state that stays.
    fn kept(&mut self, op: &Op, signature: Signature, results: Vec<bool>) -> Kept {
        let key = (std::ptr::from_ref(op), results.clone());
        if let Some(kept) = self.0.get(&key) {
            return kept.clone();
        }
        let mut args = vec![false; op.bodies()[0].params().len() - signature.counters];
        args[..signature.state].copy_from_slice(&results[..signature.state]);
        for (body, yields) in Signature::bodies(op) {
            let live = self.values(body, &wanted(body, yields, &results));
            izip!(&mut args, &body.params()[signature.counters..])
                .for_each(|(arg, param)| *arg |= live.contains(param));
        }
        let state = &args[..signature.state];
        let kept = if results.starts_with(state) {
            Kept { results, args }
        } else {
            self.kept(op, signature, state.into())
        };
        self.0.insert(key, kept.clone());
        kept
    }

    fn values(&mut self, graph: &Graph, results: &[ValueId]) -> FxHashSet<ValueId> {
        let mut live: FxHashSet<_> = results.iter().copied().collect();
        for (id, node) in graph.nodes().rev() {
            let results = graph.values(id).map(|value| live.contains(&value));
            match Signature::of(&node.op) {
                _ if !graph.values(id).any(|value| live.contains(&value)) => {}
                None => live.extend(&node.operands),
                Some(signature) => {
                    let kept = self.kept(&node.op, signature, results.collect());
                    live.extend(kept.among(&node.operands, signature.controls));
                }
            }
        }
        live
    }

    fn copy(&mut self, graph: &Graph, params: &[ValueId], results: &[ValueId]) -> Result<Graph> {
        let live = self.values(graph, results);
        let mut copy = Graph::default();
        let mut made = FxHashMap::default();
        let others = graph
            .nodes()
            .filter(|(_, node)| !matches!(node.op, Op::Param(_)))
            .map(|(id, _)| id);
        let others = others.filter(|&id| graph.values(id).any(|value| live.contains(&value)));
        for id in chain(params.iter().map(|param| param.node), others) {
            let node = graph.node(id);
            let mut op = node.op.clone();
            let mut operands = node.operands.clone();
            let mut values: Values = graph.values(id).collect();
            if let Some(signature) = Signature::of(&node.op) {
                let is_live = values.iter().map(|value| live.contains(value)).collect();
                let kept = self.kept(&node.op, signature, is_live);
                op = Signature::map_bodies(&node.op, |body, yields| {
                    let params = kept.among(body.params(), signature.counters);
                    self.copy(body, &params, &wanted(body, yields, &kept.results))
                })?;
                operands = kept.among(&node.operands, signature.controls);
                values = select(graph.values(id), &kept.results);
            }
            let operands: Values = operands.iter().map(|operand| made[operand]).collect();
            let new = copy.add(op, &operands, &node.loc)?;
            for (k, old) in values.into_iter().enumerate() {
                copy.set_sharding(new.result(k), graph.sharding(old).cloned());
                made.insert(old, new.result(k));
            }
        }
        copy.set_results(results.iter().map(|result| made[result]).collect_vec());
        Ok(copy)
    }
}
