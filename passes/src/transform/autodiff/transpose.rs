//! Reverse mode: runs a linearised graph's primal part forwards, then its linear part backwards,
//! transposed.
//!
//! A loop or branch holds both parts. Forwards it runs with zeros for its tangents, which nothing
//! reads. Backwards each step or arm is transposed in the same way, and so recomputes its own
//! primals. Their effects are then off the chain of tokens, and so do not happen again.

use std::cell::RefCell;

use irc_ir::op::{If, Repeat};
use irc_ir::{Body, Builder, Error, Graph, Node, NodeId, Op, Result, ScalarOp, Value, ValueId};
use itertools::{Itertools, chain, izip};
use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::checkpoint::{Loop, Recording};
use super::cotangent::Cotangent;
use super::flow::{self, Marks, both};
use super::{flagged, spread};
use crate::Warning;
use crate::rewrite::prune;

#[derive(Clone, Copy)]
pub(super) enum Argument {
    Known(Value),
    /// A tangent, and what its cotangent is to be added to.
    Linear(Option<Value>),
}

pub(super) struct Transposed {
    /// The graph's results, with zeros for the linear ones.
    pub results: Vec<Value>,
    /// One for each parameter.
    pub cotangents: Vec<Option<Value>>,
}

#[derive(Clone, Copy)]
pub(super) struct Transposer<'a> {
    pub b: &'a Builder,
    /// For the checkpoints of each loop.
    pub budget: &'a Budget,
    pub warnings: &'a RefCell<Vec<Warning>>,
}

impl Transposer<'_> {
    /// `seeds` has a cotangent, or `None`, for each result.
    pub fn graph(
        self,
        graph: &Graph,
        args: &[Argument],
        seeds: &[Option<Value>],
    ) -> Result<Transposed> {
        let b = self.b;
        let loc = self.b.loc();
        let live = graph.live_nodes();
        let mut pullback = Pullback::new(self, graph, args, seeds);
        let nodes = graph
            .nodes()
            .filter(|(id, node)| live[id.index()] && !matches!(node.op, Op::Param(_)));
        let nodes = nodes.collect_vec();
        for &(id, node) in &nodes {
            b.set_loc(&node.loc);
            pullback
                .forward(id, node)
                .map_err(|error| error.at(&node.loc))?;
        }
        for &(id, node) in nodes.iter().rev() {
            b.set_loc(&node.loc);
            pullback
                .backward(id, node)
                .map_err(|error| error.at(&node.loc))?;
        }
        b.set_loc(&loc);
        Ok(Transposed {
            results: pullback.values(graph.results())?,
            cotangents: pullback.take_all(graph.params())?,
        })
    }

    /// The cotangents of the `wanted` parameters of `graph`, as arrays.
    fn pull(
        self,
        graph: &Graph,
        args: &[Argument],
        seeds: &[Option<Value>],
        wanted: &[bool],
    ) -> Result<Vec<Value>> {
        let pulled = self.graph(graph, args, seeds)?;
        let cotangents = izip!(pulled.cotangents, graph.param_types());
        flagged(cotangents, wanted)
            .map(|(cotangent, ty)| cotangent.map_or_else(|| self.b.zeros(&ty), Ok))
            .collect()
    }
}

/// The transposition of one graph, under way.
pub(super) struct Pullback<'a> {
    pub b: &'a Builder,
    pub graph: &'a Graph,
    transposer: Transposer<'a>,
    linear: Marks,
    /// What the results that have cotangents are computed from.
    needed: Marks,
    known: FxHashMap<ValueId, Value>,
    cotangents: FxHashMap<ValueId, Cotangent<'a>>,
    loops: FxHashMap<NodeId, ReversedLoop<'a>>,
}

/// What the forward run of a loop leaves for its backward run.
struct ReversedLoop<'a> {
    /// The operands whose cotangents are the state of the backward run.
    carried: Vec<bool>,
    /// From the step number, the state before that step and the carried cotangents, to the next of
    /// those.
    adjoint: Body,
    recording: Recording<'a>,
}

impl<'a> Pullback<'a> {
    fn new(
        transposer: Transposer<'a>,
        graph: &'a Graph,
        args: &[Argument],
        seeds: &[Option<Value>],
    ) -> Self {
        let is_linear = |arg| matches!(arg, &Argument::Linear(_));
        let linear = flow::active(graph, &args.iter().map(is_linear).collect_vec());
        let seeded = seeds.iter().map(Option::is_some).collect_vec();
        let needed = flow::needed(graph, &both(&seeded, &linear.flags(graph.results())));
        let mut pullback = Self {
            b: transposer.b,
            graph,
            transposer,
            linear,
            needed,
            known: FxHashMap::default(),
            cotangents: FxHashMap::default(),
            loops: FxHashMap::default(),
        };
        for (&param, &arg) in izip!(graph.params(), args) {
            match arg {
                Argument::Known(value) => drop(pullback.known.insert(param, value)),
                Argument::Linear(sum) => pullback.add_value(param, sum),
            }
        }
        izip!(graph.results(), seeds).for_each(|(&result, &seed)| pullback.add_value(result, seed));
        pullback
    }

    pub fn is_linear(&self, id: ValueId) -> bool {
        self.linear.has(id)
    }

    /// A primal, or zeros for a tangent.
    pub fn value(&self, id: ValueId) -> Result<Value> {
        if self.is_linear(id) {
            self.b.zeros(self.graph.ty(id))
        } else {
            Ok(self.known[&id])
        }
    }

    pub fn values(&self, ids: &[ValueId]) -> Result<Vec<Value>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    /// Adds to the cotangent of `id`, unless that is known: a tangent that was zero all along.
    pub fn add(&mut self, id: ValueId, cotangent: Cotangent<'a>) {
        if self.is_linear(id) {
            let mut sum = self.take(id);
            sum.add(cotangent);
            self.cotangents.insert(id, sum);
        }
    }

    pub fn add_value(&mut self, id: ValueId, cotangent: Option<Value>) {
        if let Some(cotangent) = cotangent {
            self.add(id, Cotangent::new(self.b, cotangent));
        }
    }

    pub fn take(&mut self, id: ValueId) -> Cotangent<'a> {
        self.cotangents
            .remove(&id)
            .unwrap_or_else(|| Cotangent::zero(self.b, self.graph.ty(id).clone()))
    }

    fn take_all(&mut self, ids: &[ValueId]) -> Result<Vec<Option<Value>>> {
        let cotangents = ids.iter().map(|&id| self.take(id));
        cotangents
            .map(|cotangent| {
                (!cotangent.is_zero())
                    .then(|| cotangent.build())
                    .transpose()
            })
            .collect()
    }

    /// Which results of a node may get a cotangent.
    fn pulled(&self, id: NodeId) -> Vec<bool> {
        both(
            &self.linear.flags(self.graph.values(id)),
            &self.needed.flags(self.graph.values(id)),
        )
    }

    fn forward(&mut self, id: NodeId, node: &'a Node) -> Result<()> {
        let results = match &node.op {
            Op::Repeat(repeat) if self.pulled(id).contains(&true) => {
                self.record(id, node, repeat)?
            }
            _ if self.graph.values(id).all(|result| self.is_linear(result)) => return Ok(()),
            _ => self.b.copy(node, &self.values(&node.operands)?)?,
        };
        self.known.extend(izip!(self.graph.values(id), results));
        Ok(())
    }

    fn backward(&mut self, id: NodeId, node: &Node) -> Result<()> {
        let is_zero = |result| self.cotangents.get(&result).is_none_or(Cotangent::is_zero);
        if self.graph.values(id).all(is_zero) {
            return Ok(());
        }
        match &node.op {
            Op::Repeat(_) => self.replay(id, node),
            Op::If(branch) => self.branch(id, node, branch),
            Op::Call(call) => self.call(id, node, call),
            Op::While(_) => Err(Error::unsupported(
                "reverse mode (vjp) cannot differentiate through a while loop",
            )
            .with_help("use repeat, whose count may be found at run time, or forward mode (jvp)")),
            _ => {
                let cotangent = self.take(id.result(0));
                self.linear_op(node, cotangent)
            }
        }
    }

    fn branch(&mut self, id: NodeId, node: &Node, branch: &If) -> Result<()> {
        let operands = &node.operands[1..];
        let wanted = both(
            &self.linear.flags(operands),
            &flow::needed_operands(node, &self.pulled(id))[1..],
        );
        let seeds = self.take_all(&self.graph.values(id).collect_vec())?;
        let argument = |&id| {
            if self.is_linear(id) {
                Argument::Linear(None)
            } else {
                Argument::Known(self.known[&id])
            }
        };
        let args = operands.iter().map(argument).collect_vec();
        let arm = |graph| self.transposer.pull(graph, &args, &seeds, &wanted);
        let condition = self.value(node.operands[0])?;
        let pulled = self.recomputing(node, || {
            let then = |_: &[Value]| arm(&branch.then);
            self.b
                .branch(condition, &[], then, |_| arm(&branch.otherwise))
        })?;
        izip!(flagged(operands, &wanted), pulled)
            .for_each(|(&operand, pulled)| self.add_value(operand, Some(pulled)));
        Ok(())
    }

    /// Runs a loop forwards, keeping what its adjoint reads.
    fn record(&mut self, id: NodeId, node: &'a Node, repeat: &'a Repeat) -> Result<Vec<Value>> {
        let b = self.b;
        let count = node.types.len();
        let operands = self.values(&node.operands)?;
        // The state that starts as a zero tangent is linear if it becomes so.
        let mut linear = self.linear.flags(&node.operands);
        linear[1..=count].copy_from_slice(&self.linear.flags(self.graph.values(id)));
        let carried = both(&linear, &flow::needed_operands(node, &self.pulled(id)));
        let adjoint = self.adjoint_step(&repeat.body, &operands, &linear, &carried)?;
        let needed = flow::needed(&adjoint.graph, &vec![true; adjoint.graph.results().len()]);
        let read = needed.flags(&adjoint.graph.params()[1..=count]);
        let replayed = flow::needed_operands(node, &read)[1..=count].to_vec();
        let looped = Loop {
            b,
            body: &repeat.body,
            invariants: operands[count + 1..].to_vec(),
            read,
            replayed,
        };
        let Transposer {
            budget, warnings, ..
        } = self.transposer;
        let most = self.upper_bound(node.operands[0]);
        let (results, recording) =
            looped.record(operands[0], most, &operands[1..=count], budget, warnings)?;
        self.loops.insert(
            id,
            ReversedLoop {
                carried,
                adjoint,
                recording,
            },
        );
        Ok(results)
    }

    fn adjoint_step(
        &self,
        body: &Graph,
        operands: &[Value],
        linear: &[bool],
        carried: &[bool],
    ) -> Result<Body> {
        let b = self.b;
        let count = body.results().len();
        let params = chain(&operands[..=count], flagged(operands, carried))
            .map(|&value| b.ty(value))
            .collect_vec();
        b.body(&params, |params| {
            let (varying, cotangents) = params.split_at(count + 1);
            let mut sums = spread(cotangents.iter().copied(), carried).collect_vec();
            // The state's cotangents are those of the step's results, while an invariant's is
            // summed over the steps.
            let seeds = sums[1..=count].iter_mut().map(Option::take).collect_vec();
            let argument = |(&value, sum, &linear)| {
                if linear {
                    Argument::Linear(sum)
                } else {
                    Argument::Known(value)
                }
            };
            let args = izip!(chain(varying, &operands[count + 1..]), sums, linear)
                .map(argument)
                .collect_vec();
            self.transposer.pull(body, &args, &seeds, carried)
        })
    }

    /// Runs a recorded loop backwards.
    fn replay(&mut self, id: NodeId, node: &Node) -> Result<()> {
        let ReversedLoop {
            carried,
            adjoint,
            recording,
        } = self
            .loops
            .remove(&id)
            .expect("recorded on the way forwards");
        let mut ends = node.operands.clone();
        izip!(&mut ends[1..], self.graph.values(id)).for_each(|(end, result)| *end = result);
        let last: Vec<_> = flagged(ends, &carried)
            .map(|end| self.take(end).build())
            .try_collect()?;
        let backward = |number, state: &[Value], cotangents: &[Value]| {
            let args = [&[number], state, cotangents, &adjoint.captures].concat();
            self.b.inline(&adjoint.graph, &args)
        };
        let first = self.recomputing(node, || recording.reverse(&last, &backward))?;
        izip!(flagged(&node.operands, &carried), first)
            .for_each(|(&operand, sum)| self.add_value(operand, Some(sum)));
        Ok(())
    }

    /// What `build` gives, which computes parts of a loop or branch again. It must not need the
    /// result of an effect, since that would have to happen twice.
    fn recomputing(
        &self,
        node: &Node,
        build: impl FnOnce() -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if !node.op.has_effect() {
            return build();
        }
        let body = self.b.body(&[], |_| build())?;
        let needed = prune(&body.graph)?;
        if let Some(loc) = needed.first_effect() {
            let message = "reverse mode (vjp) would have to repeat this effect to get its result";
            let help = "move it out of the loop or branch, or make it a pure callback";
            return Err(Error::unsupported(message).at(loc).with_help(help));
        }
        self.b.inline(&needed, &body.captures)
    }

    /// The most that a count can be, if that is plain: the loops that checkpointing makes run a
    /// minimum of two counts.
    fn upper_bound(&self, count: ValueId) -> Option<i64> {
        let node = self.graph.node(count.node);
        match node.op {
            Op::Map(ScalarOp::Min) => node
                .operands
                .iter()
                .filter_map(|&arg| self.upper_bound(arg))
                .min(),
            _ => self
                .b
                .splat(self.known[&count])
                .map(|count| count.to_int() as i64),
        }
    }
}
