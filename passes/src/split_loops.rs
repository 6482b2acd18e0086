//! The `split-loops` pass: a loop that makes a call every `k`th step becomes a loop over periods,
//! with an inner loop for the steps between.
//!
//! The inner loop has no branch, so it gets deep halos and time tiles, and a GPU does not stop at
//! each step for the host to read the condition. The pass needs constants to be inside the bodies
//! that use them, and leaves the branches that it has decided to `simplify`.

use irc_ir::ScalarOp::{self, Add, Eq, Ne, Rem};
use irc_ir::{Graph, Module, Node, Op, Result, Scalar, Value, ValueId};
use itertools::{chain, izip};

use crate::Context;
use crate::facts::splat;
use crate::rewrite::{Rewriter, Site, rewrite};

pub(crate) fn split_loops(module: &Module, _: &mut Context) -> Result<Module> {
    if !module.graph.contains(&is_call) {
        return Ok(module.clone());
    }
    rewrite(module, &[&split_loop])
}

fn is_call(_: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Call(_))
}

/// A condition that has one value at the steps `first`, `first + period`, and so on, which are its
/// *events*, and the other value at the rest.
struct Periodic {
    condition: ValueId,
    at_events: bool,
    first: i64,
    period: i64,
}

impl Periodic {
    /// That of the first branch in a loop's body that has a call and such a condition.
    fn find(body: &Graph) -> Option<Self> {
        let has_call = |node: &Node| node.op.bodies().iter().any(|arm| arm.contains(&is_call));
        body.nodes()
            .filter(|(_, node)| matches!(node.op, Op::If(_)) && has_call(node))
            .find_map(|(_, branch)| Self::of(body, branch.operands[0]))
    }

    /// Matches `(step + shift) % period == remainder`, or `!=`, with or without the shift.
    fn of(body: &Graph, condition: ValueId) -> Option<Self> {
        let equal = with_constant(body, condition, Eq);
        let (cyclic, remainder) = equal.or_else(|| with_constant(body, condition, Ne))?;
        let (shifted, period) = with_constant(body, cyclic, Rem)?;
        let (step, shift) = with_constant(body, shifted, Add).unwrap_or((shifted, 0));
        // The remainder of a negative number is negative, as is a sum that overflows.
        let is_periodic = step == body.params()[0]
            && (0..=i64::from(i32::MAX)).contains(&shift)
            && period > 1
            && (0..period).contains(&remainder);
        is_periodic.then(|| Self {
            condition,
            at_events: equal.is_some(),
            first: (remainder - shift).rem_euclid(period),
            period,
        })
    }
}

/// `(x, c)`, if `value` is `op(x, c)` for an integer constant `c`.
fn with_constant(graph: &Graph, value: ValueId, op: ScalarOp) -> Option<(ValueId, i64)> {
    let node = graph.node(value.node);
    let &[a, b] = &node.operands[..] else {
        return None;
    };
    let integer = |value| splat(graph, value).filter(|c| c.dtype().is_integer());
    let as_written = integer(b).map(|c| (a, c));
    let swapped = integer(a).map(|c| (b, c)).filter(|_| op.commutes());
    let (x, c) = as_written.or(swapped).filter(|_| node.op == Op::Map(op))?;
    Some((x, c.to_int() as i64))
}

fn split_loop(rw: &Rewriter, Site { node, args, .. }: Site) -> Result<Option<Vec<Value>>> {
    if !matches!(node.op, Op::Repeat(_)) {
        return Ok(None);
    }
    let op = rw.rewrite_bodies(&node.op)?;
    let body = op.bodies()[0];
    let Some(periodic) = Periodic::find(body) else {
        return rw.node(op, args).map(Some);
    };
    let (state, invariants) = args[1..].split_at(node.types.len());
    let steps = Steps {
        rw,
        body,
        invariants,
        periodic,
    };
    steps.in_periods(args[0], state).map(Some)
}

/// The steps of a loop that has a periodic condition.
struct Steps<'a> {
    rw: &'a Rewriter<'a>,
    body: &'a Graph,
    invariants: &'a [Value],
    periodic: Periodic,
}

impl Steps<'_> {
    /// Runs `count` steps: up to and through each event in turn, and then those that are left.
    fn in_periods(&self, count: Value, state: &[Value]) -> Result<Vec<Value>> {
        let rw = self.rw;
        let zero = rw.index(0)?;
        let one = rw.index(1)?;
        let first = rw.index(self.periodic.first)?;
        let period = rw.index(self.periodic.period)?;
        let gap = rw.index(self.periodic.period - 1)?;

        let has_events = rw.gt(count, first)?;
        let later_events = rw.div(rw.sub(rw.sub(count, one)?, first)?, period)?;
        let events = rw.select(has_events, rw.add(later_events, one)?, zero)?;
        let event = |number| rw.add(first, rw.mul(number, period)?);
        let state = rw.repeat(events, state, |number, state| {
            let event = event(number)?;
            let before = rw.select(rw.eq(number, zero)?, first, gap)?;
            let state = self.between(rw.sub(event, before)?, before, state)?;
            self.step(event, &state, true)
        })?;

        let done = rw.select(has_events, rw.add(event(later_events)?, one)?, zero)?;
        self.between(done, rw.sub(count, done)?, &state)
    }

    /// Runs `count` steps from `start`, none of which is an event.
    fn between(&self, start: Value, count: Value, state: &[Value]) -> Result<Vec<Value>> {
        self.rw.repeat(count, state, |number, state| {
            self.step(self.rw.add(start, number)?, state, false)
        })
    }

    fn step(&self, number: Value, state: &[Value], is_event: bool) -> Result<Vec<Value>> {
        let holds = is_event == self.periodic.at_events;
        let decided = (
            self.periodic.condition,
            self.rw.constant(Scalar::from(holds))?,
        );
        let args = [&[number], state, self.invariants].concat();
        let known = chain(izip!(self.body.params().iter().copied(), args), [decided]);
        self.rw.import(self.body, known, self.body.results())
    }
}
