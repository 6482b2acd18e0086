//! Rebuilds a graph node by node under a rule, bodies included.
//!
//! The new graph has no two equal nodes, nothing dead, and the shardings of the old one.

mod control;
mod prune;

use std::cell::RefCell;

use irc_ir::op::View;
use irc_ir::{
    ArrayType, Combiner, Graph, HostArray, IndexMap, Module, Node, NodeId, Op, Result, Scalar,
    ScalarOp, Shape, Sharding, SourceLoc, ValueId,
};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use self::control::Signature;
pub(crate) use self::prune::{live_args, live_values};
use crate::facts::{Facts, splat};

pub(crate) type Values = SmallVec<[ValueId; 3]>;

/// A node of the old graph, with its operands in the new one.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    pub args: &'a [ValueId],
}

/// Gives a node's results in the new graph, or `None` to have it copied.
pub(crate) type Rule<'a> = &'a dyn Fn(&mut Rewriter, Site) -> Result<Option<Values>>;

/// What a rule returns for a node with one result.
pub(crate) fn single(value: Option<ValueId>) -> Result<Option<Values>> {
    Ok(value.map(|value| Values::from_slice(&[value])))
}

/// Applies each rule in turn to all of a module.
pub(crate) fn rewrite(module: &Module, rules: &[Rule]) -> Result<Module> {
    Ok(Module {
        graph: apply_rules(&module.graph, rules)?,
        ..module.clone()
    })
}

pub(crate) fn apply_rules(graph: &Graph, rules: &[Rule]) -> Result<Graph> {
    rules.iter().try_fold(graph.clone(), |graph, &rule| {
        prune::prune(&rewrite_graph(&graph, rule)?)
    })
}

fn rewrite_graph(graph: &Graph, rule: Rule) -> Result<Graph> {
    let mut rewriter = Rewriter::new(rule);
    let params: Values = graph
        .params()
        .iter()
        .map(|&param| rewriter.param_like(graph, param))
        .try_collect()?;
    let results = rewriter.inline(graph, &params)?;
    Ok(rewriter.finish(&results))
}

/// The new graph, as far as it is built.
pub(crate) struct Rewriter<'a> {
    rule: Rule<'a>,
    graph: Graph,
    facts: Vec<Facts>,
    made: FxHashMap<(Op, Values), NodeId>,
    loc: SourceLoc,
}

impl<'a> Rewriter<'a> {
    fn new(rule: Rule<'a>) -> Self {
        Self {
            rule,
            graph: Graph::default(),
            facts: Vec::new(),
            made: FxHashMap::default(),
            loc: SourceLoc::default(),
        }
    }

    /// Starts a body under the same rule.
    pub fn nested(&self) -> Self {
        Self::new(self.rule)
    }

    pub fn finish(mut self, results: &[ValueId]) -> Graph {
        self.graph.set_results(results.into());
        self.graph
    }

    /// The place of the node that is being rewritten.
    pub fn loc(&self) -> &SourceLoc {
        &self.loc
    }

    /// The node that makes `value`.
    pub fn def(&self, value: ValueId) -> &Node {
        self.graph.node(value.node)
    }

    pub fn ty(&self, value: ValueId) -> &ArrayType {
        self.graph.ty(value)
    }

    pub fn shape(&self, value: ValueId) -> Shape {
        self.ty(value).shape.clone()
    }

    pub fn facts(&self, value: ValueId) -> Facts {
        self.facts[value.node.index()]
    }

    pub fn splat(&self, value: ValueId) -> Option<Scalar> {
        splat(&self.graph, value)
    }

    /// The operand and the map, if `value` is a view.
    pub fn as_view(&self, value: ValueId) -> Option<(ValueId, &IndexMap)> {
        let node = self.def(value);
        if let Op::View(view) = &node.op {
            Some((node.operands[0], &view.map))
        } else {
            None
        }
    }

    /// The operands, if `value` is a map of `op`.
    pub fn as_map<const N: usize>(&self, value: ValueId, op: ScalarOp) -> Option<[ValueId; N]> {
        let node = self.def(value);
        node.operands[..]
            .try_into()
            .ok()
            .filter(|_| node.op == Op::Map(op))
    }

    /// Gives `value` a sharding, unless it has one.
    pub fn advise(&mut self, value: ValueId, sharding: Option<&Sharding>) {
        if self.graph.sharding(value).is_none() {
            self.graph.set_sharding(value, sharding.cloned());
        }
    }

    /// Adds a parameter with the type, sharding and place of a value of `graph`.
    pub fn param_like(&mut self, graph: &Graph, value: ValueId) -> Result<ValueId> {
        self.loc = graph.node(value.node).loc.clone();
        let param = self
            .append(Op::Param(graph.ty(value).clone()), &[])?
            .result(0);
        self.advise(param, graph.sharding(value));
        Ok(param)
    }

    fn append(&mut self, op: Op, operands: &[ValueId]) -> Result<NodeId> {
        let id = self.graph.add(op, operands, &self.loc)?;
        self.facts
            .push(Facts::of_node(&self.graph, id, &self.facts));
        Ok(id)
    }

    /// Adds a node as it is, unless an equal one is there.
    pub fn node(&mut self, op: Op, operands: &[ValueId]) -> Result<Values> {
        let mut key = (op, Values::from(operands));
        if matches!(key.0, Op::Map(op) if commutes(op)) {
            key.1.sort();
        }
        let id = match self.made.get(&key) {
            Some(&id) => id,
            None => {
                let id = self.append(key.0.clone(), operands)?;
                self.made.insert(key, id);
                id
            }
        };
        Ok(self.graph.values(id).collect())
    }

    /// [`node`](Self::node), for one result.
    pub fn op(&mut self, op: Op, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.node(op, operands)?[0])
    }

    /// A view as it is, or `x` itself if that changes nothing.
    pub fn plain_view(&mut self, x: ValueId, shape: &[i64], map: IndexMap) -> Result<ValueId> {
        if map.is_identity() && *self.ty(x).shape == *shape {
            return Ok(x);
        }
        self.op(
            Op::View(View {
                shape: shape.into(),
                map,
            }),
            &[x],
        )
    }

    /// A scalar constant, broadcast.
    pub fn full(&mut self, shape: &[i64], value: Scalar) -> Result<ValueId> {
        let scalar = self.op(Op::Constant(HostArray::from(value).into()), &[])?;
        self.plain_view(scalar, shape, IndexMap::default())
    }

    /// A combiner applied elementwise to two tuples of arrays.
    pub fn combine(
        &mut self,
        combiner: &Combiner,
        left: &[ValueId],
        right: &[ValueId],
    ) -> Result<Values> {
        let shape = self.shape(left[0]);
        let this = RefCell::new(self);
        let constant = |value| this.borrow_mut().full(&shape, value);
        combiner
            .run(left, right, constant, |op, args| {
                this.borrow_mut().op(Op::Map(op), args)
            })
            .map(Values::from)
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
    pub fn inline(&mut self, graph: &Graph, args: &[ValueId]) -> Result<Values> {
        self.replay(
            graph,
            izip!(graph.params().iter().copied(), args.iter().copied()),
            graph.results(),
            self.rule,
        )
    }

    /// Copies the nodes of `graph` that lead from the `known` values to the `wanted` ones, bodies
    /// as they are.
    pub fn import(
        &mut self,
        graph: &Graph,
        known: impl IntoIterator<Item = (ValueId, ValueId)>,
        wanted: &[ValueId],
    ) -> Result<Values> {
        self.replay(graph, known, wanted, &|rewriter, site| {
            rewriter.node(site.node.op.clone(), site.args).map(Some)
        })
    }

    fn replay(
        &mut self,
        graph: &Graph,
        known: impl IntoIterator<Item = (ValueId, ValueId)>,
        wanted: &[ValueId],
        rule: Rule,
    ) -> Result<Values> {
        let mut made: FxHashMap<_, _> = known.into_iter().collect();
        let loc = self.loc.clone();
        for id in cone(graph, wanted, |value| !made.contains_key(&value)) {
            let node = graph.node(id);
            let args: Values = node.operands.iter().map(|operand| made[operand]).collect();
            self.loc = node.loc.clone();
            let results = match rule(
                self,
                Site {
                    graph,
                    node,
                    args: &args,
                },
            )? {
                Some(results) => results,
                None => self.node(self.rewrite_bodies(&node.op)?, &args)?,
            };
            for (old, new) in izip!(graph.values(id), results) {
                self.advise(new, graph.sharding(old));
                made.entry(old).or_insert(new);
            }
        }
        self.loc = loc;
        Ok(wanted.iter().map(|value| made[value]).collect())
    }
}

/// The nodes reached from `roots` by following operands through the values that `enters` accepts,
/// in graph order.
fn cone(graph: &Graph, roots: &[ValueId], mut enters: impl FnMut(ValueId) -> bool) -> Vec<NodeId> {
    let mut stack = roots.to_vec();
    let mut seen = FxHashSet::default();
    while let Some(value) = stack.pop() {
        if enters(value) && seen.insert(value.node) {
            stack.extend(&graph.node(value.node).operands);
        }
    }
    seen.into_iter().sorted_unstable().collect()
}

pub(crate) fn commutes(op: ScalarOp) -> bool {
    use ScalarOp::*;
    matches!(op, Add | Mul | Min | Max | And | Or | Xor | Eq | Ne)
}
