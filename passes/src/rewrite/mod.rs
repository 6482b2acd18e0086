//! Rebuilds a graph node by node under a rule, bodies included.
//!
//! The new graph has no two equal nodes, nothing dead, and the shardings of the old one.

mod control;
mod prune;

use std::cell::RefCell;
use std::ops::Deref;

use irc_ir::{
    Builder, Graph, IndexMap, Module, Node, NodeId, Op, Result, ScalarOp, Value, ValueId,
};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use self::control::Signature;
pub(crate) use self::prune::{live_args, live_values, prune};
use crate::facts::Facts;

/// A node of the old graph, with its operands in the new one.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub graph: &'a Graph,
    pub id: NodeId,
    pub node: &'a Node,
    pub args: &'a [Value],
}

/// Gives a node's results in the new graph, or `None` to have it copied.
pub(crate) type Rule<'a> = &'a dyn Fn(&Rewriter, Site) -> Result<Option<Vec<Value>>>;

/// What a rule returns for a node with one result.
pub(crate) fn single(value: Option<Value>) -> Result<Option<Vec<Value>>> {
    Ok(value.map(|value| vec![value]))
}

/// Applies each rule in turn to all of a module.
pub(crate) fn rewrite(module: &Module, rules: &[Rule]) -> Result<Module> {
    Ok(module.with_graph(apply_rules(&module.graph, rules)?))
}

pub(crate) fn apply_rules(graph: &Graph, rules: &[Rule]) -> Result<Graph> {
    let apply = |graph: &Graph, rule| prune(&rewrite_graph(graph, rule)?);
    let first = apply(graph, rules[0])?;
    rules[1..]
        .iter()
        .try_fold(first, |graph, &rule| apply(&graph, rule))
}

fn rewrite_graph(graph: &Graph, rule: Rule) -> Result<Graph> {
    let rewriter = Rewriter::new(rule);
    let results = rewriter.apply(graph, &rewriter.params_like(graph)?)?;
    rewriter.finish(&results)
}

/// The [`Builder`] of the new graph, with the rule and what rules ask of values.
pub(crate) struct Rewriter<'a> {
    builder: Builder,
    rule: Rule<'a>,
    /// For each value, as far as they have been asked for.
    facts: RefCell<Vec<Facts>>,
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<'a> Rewriter<'a> {
    fn new(rule: Rule<'a>) -> Self {
        Self {
            builder: Builder::merging(),
            rule,
            facts: RefCell::default(),
        }
    }

    /// Starts a body under the same rule.
    pub fn nested(&self) -> Self {
        Self::new(self.rule)
    }

    pub fn finish(self, results: &[Value]) -> Result<Graph> {
        self.builder.finish(results)
    }

    pub fn facts(&self, value: Value) -> Facts {
        let mut facts = self.facts.borrow_mut();
        for new in self.values_after(facts.len()) {
            let of_new = Facts::of_value(self, new, &facts);
            facts.push(of_new);
        }
        facts[value.index()]
    }

    /// The operand and the map, if `value` is a view.
    pub fn as_view(&self, value: Value) -> Option<(Value, IndexMap)> {
        let node = self.def(value);
        let Op::View(view) = &node.op else {
            return None;
        };
        Some((node.operands[0], view.map.clone()))
    }

    /// The operands, if `value` is a map of `op`.
    pub fn as_map<const N: usize>(&self, value: Value, op: ScalarOp) -> Option<[Value; N]> {
        let node = self.def(value);
        let operands = node.operands[..].try_into().ok();
        operands.filter(|_| node.op == Op::Map(op))
    }

    /// The op with its bodies rewritten, each on its own.
    pub fn rewrite_bodies(&self, op: &Op) -> Result<Op> {
        let mut op = op.clone();
        for body in op.bodies_mut() {
            *body = rewrite_graph(body, self.rule)?;
        }
        Ok(op)
    }

    /// The results of `graph` on `args`, under the rule.
    pub fn apply(&self, graph: &Graph, args: &[Value]) -> Result<Vec<Value>> {
        let known = izip!(graph.params().iter().copied(), args.iter().copied());
        self.replay(graph, known, graph.results(), self.rule)
    }

    /// Copies the nodes of `graph` that lead from the `known` values to the `wanted` ones, bodies
    /// as they are.
    pub fn import(
        &self,
        graph: &Graph,
        known: impl IntoIterator<Item = (ValueId, Value)>,
        wanted: &[ValueId],
    ) -> Result<Vec<Value>> {
        self.replay(graph, known, wanted, &|rewriter, site| {
            rewriter.node(site.node.op.clone(), site.args).map(Some)
        })
    }

    fn replay(
        &self,
        graph: &Graph,
        known: impl IntoIterator<Item = (ValueId, Value)>,
        wanted: &[ValueId],
        rule: Rule,
    ) -> Result<Vec<Value>> {
        let mut made: FxHashMap<_, _> = known.into_iter().collect();
        let unknown = cone(wanted, |value| {
            (!made.contains_key(&value)).then(|| graph.node(value.node).operands.clone())
        });
        let loc = self.loc();
        for id in unknown.into_iter().map(|value| value.node).dedup() {
            let node = graph.node(id);
            let args: SmallVec<[_; 3]> = node.operands.iter().map(|value| made[value]).collect();
            let args = &args[..];
            self.set_loc(&node.loc);
            let results = match rule(
                self,
                Site {
                    graph,
                    id,
                    node,
                    args,
                },
            )? {
                Some(results) => results,
                None => self.node(self.rewrite_bodies(&node.op)?, args)?,
            };
            for (old, new) in izip!(graph.values(id), results) {
                self.advise(new, graph.sharding(old));
                made.entry(old).or_insert(new);
            }
        }
        self.set_loc(&loc);
        Ok(wanted.iter().map(|value| made[value]).collect())
    }
}

/// The values that are reached from `roots` and for which `operands` has an answer, in order.
fn cone<V: Copy + Ord + std::hash::Hash>(
    roots: &[V],
    mut operands: impl FnMut(V) -> Option<SmallVec<[V; 3]>>,
) -> Vec<V> {
    let mut stack = roots.to_vec();
    let mut seen = FxHashSet::default();
    let mut entered = Vec::new();
    while let Some(value) = stack.pop() {
        if seen.insert(value)
            && let Some(operands) = operands(value)
        {
            entered.push(value);
            stack.extend(operands);
        }
    }
    entered.sort_unstable();
    entered
}
