//! Calls, branches and loops.
//!
//! JAX lowers every loop to a `while` that carries its constants and counters as state. Here what
//! never changes leaves the state, and a loop that counts to a bound becomes a `repeat`, whose
//! counters are formulae in the step number.

use std::cmp::Ordering;

use itertools::{Itertools, izip};

use super::{Site, rules};
use crate::stablehlo::text::Region;
use irc_ir::{
    ArrayType, Body, Builder, DType, Graph, Op, Result, Scalar, ScalarOp, Value, ValueId, bail,
    ensure,
};

/// The most steps, and nodes in a step, of a loop that is unrolled.
const MAX_ROUNDS: i128 = 8;
const MAX_ROUND_NODES: usize = 256;

pub fn call(site: &Site) -> Result<Vec<Value>> {
    let Some(callee) = site.op.callee()? else {
        bail!("names no function")
    };
    let function = site.lowering.program.function(callee)?;
    site.lowering
        .region(site.b, &function.body, site.args, site.isolated_scope())
}

/// A serialised program holds each `chlo` op as a composite. irc's own rule for it is shorter than
/// the decomposition.
pub fn composite(site: &Site) -> Result<Vec<Value>> {
    let name = site.attributes.require("name")?.symbol()?;
    match name.strip_prefix("chlo.").and_then(rules::chlo) {
        Some(rule) => rule.apply(site),
        None => call(site),
    }
}

pub fn branch(site: &Site) -> Result<Vec<Value>> {
    let [condition] = site.operands()?;
    let [then, otherwise] = site.regions()?;
    site.b.branch(
        condition,
        &[],
        |_| site.inline(then, &[]),
        |_| site.inline(otherwise, &[]),
    )
}

pub fn case(site: &Site) -> Result<Vec<Value>> {
    let [index] = site.operands()?;
    ensure!(
        site.b.ty(index) == ArrayType::scalar(DType::I32),
        "the index must be a scalar i32, not {}",
        site.b.ty(index)
    );
    // Any index out of range picks the last branch, and as an unsigned number a negative one is
    // large.
    bisect(site, site.b.cast(index, DType::U32)?, 0, &site.op.regions)
}

/// Picks among `branches`, which are numbered from `first`, by halves, so that many of them do not
/// nest deeply.
fn bisect<'a>(
    site: &Site<'a>,
    index: Value,
    first: usize,
    branches: &[Region<'a>],
) -> Result<Vec<Value>> {
    match branches {
        [] => bail!("takes at least 1 branch"),
        [only] => site.inline(only, &[]),
        _ => {
            let b = site.b;
            let (low, high) = branches.split_at(branches.len() / 2);
            let middle = first + low.len();
            let is_low = b.lt(index, b.number(index, middle as f64)?)?;
            b.branch(
                is_low,
                &[],
                |_| bisect(site, index, first, low),
                |_| bisect(site, index, middle, high),
            )
        }
    }
}

pub fn while_loop(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [cond, step] = site.regions()?;
    let state = b.types(site.args);
    let lower = |region| b.body(&state, |params| site.inline(region, params));
    let looped = Loop {
        b,
        inits: site.args,
        cond: lower(cond)?,
        step: lower(step)?,
    };
    ensure!(
        looped.cond.graph.result_types() == [ArrayType::scalar(DType::Bool)],
        "the condition must be a scalar i1"
    );
    ensure!(
        looped.step.graph.result_types() == state,
        "the body must return ({})",
        state.iter().join(", ")
    );
    let roles = (0..state.len()).map(|k| looped.role(k)).collect_vec();
    match looped.count(&roles)? {
        Some(count) if looped.is_hash(count) => looped.unroll(count),
        Some(count) => looped.repeat(count, &roles),
        None => looped.general(&roles),
    }
}

/// What a step does to one member of the state.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Invariant,
    /// Adds this to a scalar integer.
    Counter(i128),
    Varying,
}

struct Loop<'a> {
    b: &'a Builder,
    inits: &'a [Value],
    cond: Body,
    step: Body,
}

/// The op and operands of a binary elementwise function.
fn binary(graph: &Graph, value: ValueId) -> Option<(ScalarOp, ValueId, ValueId)> {
    let node = graph.node(value.node);
    match (&node.op, node.operands.as_slice()) {
        (&Op::Map(op), &[left, right]) => Some((op, left, right)),
        _ => None,
    }
}

impl Loop<'_> {
    fn is_invariant(&self, k: usize) -> bool {
        self.step.graph.results()[k] == self.step.graph.params()[k]
    }

    /// The value of a scalar of `body`, if it is a constant, or is one outside the loop.
    fn constant(&self, body: &Body, value: ValueId) -> Option<Scalar> {
        if let Op::Constant(array) = &body.graph.node(value.node).op {
            return array.splat();
        }
        match body
            .graph
            .params()
            .iter()
            .position(|&param| param == value)?
        {
            k if k >= self.inits.len() => self.b.splat(body.captures[k - self.inits.len()]),
            k => self.b.splat(self.inits[k]).filter(|_| self.is_invariant(k)),
        }
    }

    fn role(&self, k: usize) -> Role {
        let graph = &self.step.graph;
        let before = graph.params()[k];
        let ty = self.b.ty(self.inits[k]);
        let amount = |value| self.constant(&self.step, value).map(Scalar::to_int);
        let stride = match binary(graph, graph.results()[k])
            .filter(|_| ty.ndim() == 0 && ty.dtype.is_integer())
        {
            Some((ScalarOp::Add, x, other) | (ScalarOp::Add, other, x)) if x == before => {
                amount(other)
            }
            Some((ScalarOp::Sub, x, other)) if x == before => amount(other).map(|amount| -amount),
            _ => None,
        };
        if self.is_invariant(k) {
            Role::Invariant
        } else {
            stride.map_or(Role::Varying, Role::Counter)
        }
    }

    /// The number of steps, if the condition only compares a counter with a bound that the loop
    /// does not change.
    fn count(&self, roles: &[Role]) -> Result<Option<Value>> {
        let graph = &self.cond.graph;
        let test = binary(graph, graph.results()[0]).filter(|_| graph.first_effect().is_none());
        let Some((op, left, right)) = test else {
            return Ok(None);
        };
        let (order, is_strict) = match op {
            ScalarOp::Lt | ScalarOp::Le => (Ordering::Less, op == ScalarOp::Lt),
            ScalarOp::Gt | ScalarOp::Ge => (Ordering::Greater, op == ScalarOp::Gt),
            _ => return Ok(None),
        };
        for (counter, bound, order) in [(left, right, order), (right, left, order.reverse())] {
            let k = graph.params().iter().position(|&param| param == counter);
            if let Some((k, &Role::Counter(stride))) = k.and_then(|k| Some((k, roles.get(k)?)))
                && 0.cmp(&stride) == order
                && let Some(bound) = self.hoist(bound, roles)?
            {
                return steps(self.b, self.inits[k], stride, bound, is_strict);
            }
        }
        Ok(None)
    }

    /// Computes a value of the condition before the loop, if it is the same at every step.
    fn hoist(&self, value: ValueId, roles: &[Role]) -> Result<Option<Value>> {
        let mut graph = self.cond.graph.clone();
        graph.set_results(vec![value]);
        let live = graph.live_nodes();
        if izip!(graph.params(), roles)
            .any(|(param, &role)| live[param.node.index()] && role != Role::Invariant)
        {
            return Ok(None);
        }
        Ok(self
            .b
            .inline(&graph, &[self.inits, &self.cond.captures].concat())?
            .pop())
    }

    /// Appends `body` applied to the whole state, and keeps its effects and the results at
    /// `wanted`.
    fn run(&self, body: &Body, state: &[Value], wanted: &[usize]) -> Result<Vec<Value>> {
        let mut graph = body.graph.clone();
        graph.set_results(wanted.iter().map(|&k| body.graph.results()[k]).collect());
        self.b
            .inline_with_effects(&graph, &[state, &body.captures].concat())
    }

    fn inits_at(&self, carried: &[usize]) -> Vec<Value> {
        carried.iter().map(|&k| self.inits[k]).collect()
    }

    /// The whole state, given the members at `carried`; the others are as they began.
    fn state(&self, carried: &[usize], values: &[Value]) -> Vec<Value> {
        let mut state = self.inits.to_vec();
        izip!(carried, values).for_each(|(&k, &value)| state[k] = value);
        state
    }

    /// Whether it is a few short rounds of shifts and xors. For the CPU, JAX rolls its random
    /// numbers' rounds into such a loop, each step of which would be a pass over memory.
    fn is_hash(&self, count: Value) -> bool {
        let graph = &self.step.graph;
        let ops = || graph.nodes().map(|(_, node)| &node.op);
        let is_plain = |op: &Op| {
            matches!(
                op,
                Op::Param(_) | Op::Constant(_) | Op::Map(_) | Op::View(_)
            )
        };
        self.b
            .splat(count)
            .is_some_and(|count| count.to_int() <= MAX_ROUNDS)
            && graph.node_count() <= MAX_ROUND_NODES
            && ops().all(is_plain)
            && [ScalarOp::Shl, ScalarOp::Xor]
                .iter()
                .all(|&wanted| ops().contains(&Op::Map(wanted)))
    }

    fn unroll(&self, count: Value) -> Result<Vec<Value>> {
        let steps = self.b.splat(count).map_or(0, Scalar::to_int);
        let all = (0..self.inits.len()).collect_vec();
        (0..steps).try_fold(self.inits.to_vec(), |state, _| {
            self.run(&self.step, &state, &all)
        })
    }

    fn general(&self, roles: &[Role]) -> Result<Vec<Value>> {
        let carried = roles
            .iter()
            .positions(|&role| role != Role::Invariant)
            .collect_vec();
        let last = self.b.while_loop(
            &self.inits_at(&carried),
            |values| Ok(self.run(&self.cond, &self.state(&carried, values), &[0])?[0]),
            |values| self.run(&self.step, &self.state(&carried, values), &carried),
        )?;
        Ok(self.state(&carried, &last))
    }

    fn repeat(&self, count: Value, roles: &[Role]) -> Result<Vec<Value>> {
        let carried = roles
            .iter()
            .positions(|&role| role == Role::Varying)
            .collect_vec();
        let state_after = |steps: Value, values: &[Value]| -> Result<Vec<Value>> {
            let advance = |(value, &role)| match role {
                Role::Counter(stride) => counter_after(self.b, value, stride, steps),
                _ => Ok(value),
            };
            izip!(self.state(&carried, values), roles)
                .map(advance)
                .collect()
        };
        let step = |number, values: &[Value]| {
            self.run(&self.step, &state_after(number, values)?, &carried)
        };
        state_after(
            count,
            &self.b.repeat(count, &self.inits_at(&carried), step)?,
        )
    }
}

/// `start + stride · steps`, wrapping as repeated addition would.
fn counter_after(b: &Builder, start: Value, stride: i128, steps: Value) -> Result<Value> {
    let dtype = b.ty(start).dtype;
    let mut moved = b.cast(steps, dtype)?;
    if stride != 1 {
        moved = b.mul(moved, b.constant(Scalar::from_int(dtype, stride))?)?;
    }
    if b.splat(start) == Some(Scalar::zero(dtype)) {
        Ok(moved)
    } else {
        b.add(start, moved)
    }
}

/// How many strides take a counter from `start` to `bound` (past it unless `is_strict`); `None` if
/// it could wrap.
fn steps(
    b: &Builder,
    start: Value,
    stride: i128,
    bound: Value,
    is_strict: bool,
) -> Result<Option<Value>> {
    let (lowest, highest) = b.ty(start).dtype.integer_range();
    // The greatest distance beyond the bound at which the counter can stop.
    let overshoot = stride.abs() - i128::from(is_strict);
    let known = |value| b.splat(value).map(Scalar::to_int);
    let fits = |bound: i128| (lowest..=highest).contains(&(bound + overshoot * stride.signum()));
    if overshoot > 0 && !known(bound).is_some_and(fits) || stride.abs() > i32::MAX.into() {
        return Ok(None);
    }
    if let (Some(start), Some(bound)) = (known(start), known(bound)) {
        let count = ((bound - start) * stride.signum() + overshoot)
            .div_euclid(stride.abs())
            .max(0);
        return i64::try_from(count)
            .ok()
            .map(|count| b.index(count))
            .transpose();
    }
    let (low, high) = if stride > 0 {
        (start, bound)
    } else {
        (bound, start)
    };
    let runs = if is_strict {
        b.lt(low, high)?
    } else {
        b.le(low, high)?
    };
    // As a u64 the distance is exact whenever the loop runs at all.
    let unsigned = |value: i128| b.constant(Scalar::from_int(DType::U64, value));
    let mut count = b.sub(b.cast(high, DType::U64)?, b.cast(low, DType::U64)?)?;
    if overshoot > 0 {
        count = b.div(b.add(count, unsigned(overshoot)?)?, unsigned(stride.abs())?)?;
    }
    b.select(runs, b.to_index(count)?, b.index(0)?).map(Some)
}
