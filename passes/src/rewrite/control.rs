//! What loops and branches have in common, and the rewriting of their bodies with free values moved
//! inside.

use std::ops::Range;
use std::sync::Arc;

use irc_ir::op::{If, Repeat, While};
use irc_ir::{Builder, Graph, Op, Result, Value};
use itertools::{Itertools, chain};
use rustc_hash::FxHashMap;

use super::{Rewriter, cone};

/// How the operands of a loop or branch line up with its bodies' parameters. Both lists end with
/// the state, of which a branch has none, and then the invariants.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    /// The operands before the state: a count or a condition.
    pub controls: usize,
    /// The parameters before the state: a step number.
    pub counters: usize,
    pub state: usize,
}

impl Signature {
    pub fn of(op: &Op) -> Option<Self> {
        match op {
            Op::Repeat(op) => Some(Self {
                controls: 1,
                counters: 1,
                state: op.body.results().len(),
            }),
            Op::While(op) => Some(Self {
                controls: 0,
                counters: 0,
                state: op.body.results().len(),
            }),
            Op::If(_) => Some(Self {
                controls: 1,
                counters: 0,
                state: 0,
            }),
            _ => None,
        }
    }

    pub fn state_params(self) -> Range<usize> {
        self.counters..self.counters + self.state
    }

    pub fn state_operands(self) -> Range<usize> {
        self.controls..self.controls + self.state
    }

    /// The bodies of `op`, each with whether its results are the node's. Those of a `while`'s
    /// condition are not.
    pub fn bodies(op: &Op) -> impl Iterator<Item = (&Graph, bool)> {
        op.bodies()
            .into_iter()
            .enumerate()
            .map(move |(k, body)| (body, k > 0 || !matches!(op, Op::While(_))))
    }

    /// `op` with what `make` gives for each of its [`bodies`](Self::bodies).
    pub fn map_bodies(op: &Op, mut make: impl FnMut(&Graph, bool) -> Result<Graph>) -> Result<Op> {
        let mut make = |body, yields| make(body, yields).map(Arc::new);
        Ok(match op {
            Op::Repeat(op) => Op::Repeat(Repeat {
                body: make(&op.body, true)?,
            }),
            Op::While(op) => Op::While(While {
                cond: make(&op.cond, false)?,
                body: make(&op.body, true)?,
            }),
            Op::If(op) => Op::If(If {
                then: make(&op.then, true)?,
                otherwise: make(&op.otherwise, true)?,
            }),
            _ => op.clone(),
        })
    }
}

impl Rewriter<'_> {
    /// Rewrites the bodies of a loop or branch, and gives the new op and its operands. Invariants
    /// that cost nothing once fused are made again inside, where the rule sees them. State that is
    /// not `carried` becomes invariant, and is left out of the results.
    pub fn enter(
        &self,
        op: &Op,
        signature: Signature,
        args: &[Value],
        carried: &[bool],
    ) -> Result<(Op, Vec<Value>)> {
        let is_carried = |k: usize| carried.get(k).copied().unwrap_or(false);
        let (controls, args) = args.split_at(signature.controls);
        let (state, invariants): (Vec<_>, Vec<_>) = (0..args.len()).partition(|&k| is_carried(k));
        let wanted = invariants.iter().map(|&k| args[k]).collect_vec();
        let operands = |value| self.def(value).operands.clone();
        let sunk = cone(&wanted, |value| self.sinks(value).then(|| operands(value)));
        let passed = chain(wanted, sunk.iter().copied().flat_map(operands))
            .filter(|&value| !self.sinks(value))
            .unique()
            .collect_vec();

        let op = Signature::map_bodies(op, |body, yields| {
            let inner = self.nested();
            let counters = 0..signature.counters;
            let mut varying = FxHashMap::default();
            for k in chain(counters, state.iter().map(|k| signature.counters + k)) {
                varying.insert(k, inner.param_like(body, body.params()[k])?);
            }
            let remade = inner.remake(self, &passed, &sunk)?;
            let param = |k| match varying.get(&k) {
                Some(&param) => param,
                None => remade[&args[k - signature.counters]],
            };
            let params = (0..body.params().len()).map(param).collect_vec();
            let mut results = inner.apply(body, &params)?;
            if yields && signature.state > 0 {
                results = state.iter().map(|&k| results[k]).collect();
            }
            inner.finish(&results)
        })?;
        let state = state.iter().map(|&k| args[k]);
        let operands = chain!(controls.iter().copied(), state, passed).collect();
        Ok((op, operands))
    }

    /// Brings values of the enclosing graph inside: the `passed` ones as parameters, and the `sunk`
    /// ones, which are computed from those, as copies.
    fn remake(
        &self,
        outer: &Builder,
        passed: &[Value],
        sunk: &[Value],
    ) -> Result<FxHashMap<Value, Value>> {
        let mut inside = FxHashMap::default();
        for &value in passed {
            inside.insert(value, self.invariant(outer, value)?);
        }
        for &value in sunk {
            let node = outer.def(value);
            let operands = node.operands.iter().map(|old| inside[old]).collect_vec();
            self.set_loc(&node.loc);
            let copy = self.op(node.op.clone(), &operands)?;
            self.advise(copy, outer.sharding(value).as_ref());
            inside.insert(value, copy);
        }
        Ok(inside)
    }

    /// Adds a parameter for a value of the enclosing graph, whose sharding it need not share.
    pub fn invariant(&self, outer: &Builder, value: Value) -> Result<Value> {
        self.set_loc(&outer.def(value).loc);
        self.param(outer.ty(value))
    }

    /// A transposition or a small slice stays outside: inside, it would be fetched from afar at
    /// every step.
    fn sinks(&self, value: Value) -> bool {
        let node = self.def(value);
        match &node.op {
            _ if self.facts(value).is_free() => true,
            Op::Constant(_) => true,
            Op::View(view) => {
                let size = node.types[0].len();
                let source = self.ty(node.operands[0]).len();
                size > source
                    || (2 * size >= source
                        && view.map.iter().filter_map(|index| index.dim).is_sorted())
            }
            _ => false,
        }
    }
}
