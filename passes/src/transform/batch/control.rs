//! Loops and branches over lanes. Where lanes disagree, all of them run, and each keeps only what
//! it would have made.

use irc_ir::op::{If, Repeat, Transform, While};
use irc_ir::{Graph, Op, Result, ScalarOp, Value};
use itertools::{Itertools, izip};

use super::{Axes, Batched, Batcher};

impl Batcher<'_> {
    pub(super) fn repeat(&self, repeat: &Repeat, args: &[Batched]) -> Result<Vec<Batched>> {
        let b = self.b;
        let mut count = args[0];
        let (state, invariants) = args[1..].split_at(repeat.body.results().len());
        if let Some(active) = self.active.filter(|_| !count.axes.is_empty()) {
            let is_active = self.any_within(active, count.axes)?;
            count = self.select(is_active, count, Batched::uniform(b.index(0)?))?;
        }
        let longest = self.fold(ScalarOp::Max, count, count.axes)?.value;
        self.settle(state, |initial, carry| {
            b.repeat(longest, initial, |number, state| {
                let state = carry.enter(state);
                let args = [&[Batched::uniform(number)], &state[..], invariants].concat();
                let running = Batched {
                    value: b.lt(number, count.value)?,
                    ..count
                };
                carry.leave(&state, &self.step(running, &repeat.body, &args, &state)?)
            })
        })
    }

    pub(super) fn while_loop(&self, looped: &While, args: &[Batched]) -> Result<Vec<Batched>> {
        let b = self.b;
        let (state, invariants) = args.split_at(looped.body.results().len());
        // An idle lane may hold values on which the loop would never end.
        let test = |lanes: &Self, state: &[Batched]| {
            let running = lanes.graph(&looped.cond, &[state, invariants].concat())?[0];
            let Some(active) = self.active else {
                return Ok(running);
            };
            let is_active = self.any_within(active, running.axes)?;
            self.map(ScalarOp::And, &[running, is_active])
        };
        // The condition is carried as the first of the state, so that it is evaluated once a step.
        let carried = [&[test(self, state)?], state].concat();
        let results = self.settle(&carried, |initial, carry| {
            let axes = carry.axes[0];
            let any = |state: &[Value]| {
                let value = state[0];
                let any = self.any_within(Batched { value, axes }, Axes::default())?;
                Ok(any.value)
            };
            b.while_loop(initial, any, |carried| {
                let carried = carry.enter(carried);
                let running = carried[0];
                let state = &carried[1..];
                let next =
                    self.step(running, &looped.body, &[state, invariants].concat(), state)?;
                let holds = test(&self.among(running)?, &next)?;
                let again = self.map(ScalarOp::And, &[running, holds])?;
                carry.leave(&carried, &[&[again], &next[..]].concat())
            })
        })?;
        Ok(results[1..].to_vec())
    }

    pub(super) fn branch(&self, branch: &If, args: &[Batched]) -> Result<Vec<Batched>> {
        let b = self.b;
        let condition = args[0];
        let args = &args[1..];
        if !condition.axes.is_empty() {
            let then = self.masked(condition, &branch.then, args)?;
            let opposite = self.map(ScalarOp::Not, &[condition])?;
            let otherwise = self.masked(opposite, &branch.otherwise, args)?;
            return izip!(then, otherwise)
                .map(|(then, otherwise)| self.select(condition, then, otherwise))
                .collect();
        }
        // Each branch's results need the axes of the other's, so both are built before either is
        // used.
        let mut axes = vec![Axes::default(); branch.then.results().len()];
        let mut build = |graph: &Graph| {
            let mut own = Vec::new();
            let body = b.body(&[], |_| {
                let results = self.graph(graph, args)?;
                own = results.iter().map(|result| result.axes).collect();
                Ok(results.iter().map(|result| result.value).collect())
            })?;
            izip!(&mut axes, &own).for_each(|(all, &own)| *all = *all | own);
            Result::<_>::Ok((body, own))
        };
        let [then, otherwise] =
            [build(&branch.then)?, build(&branch.otherwise)?].map(|(body, own)| {
                let axes = &axes;
                move |_: &[Value]| {
                    let results = izip!(b.inline(&body.graph, &body.captures)?, own, axes);
                    results
                        .map(|(value, own, &axes)| self.expand(Batched { value, axes: own }, axes))
                        .collect()
                }
            });
        let results = b.branch(condition.value, &[], then, otherwise)?;
        Ok(tagged(&results, &axes))
    }

    /// Builds a loop again and again, until its state enters the body with all the axes that it
    /// leaves with.
    fn settle(
        &self,
        state: &[Batched],
        build: impl Fn(&[Value], &mut Carry) -> Result<Vec<Value>>,
    ) -> Result<Vec<Batched>> {
        let mut carry = Carry {
            lanes: *self,
            axes: state.iter().map(|x| x.axes).collect(),
        };
        loop {
            let axes = carry.axes.clone();
            let initial: Vec<_> = izip!(state, &axes)
                .map(|(&x, &axes)| self.expand(x, axes))
                .try_collect()?;
            let results = build(&initial, &mut carry)?;
            if carry.axes == axes {
                return Ok(tagged(&results, &axes));
            }
        }
    }

    /// One step of a loop that runs while any lane is `running`. The other lanes keep their
    /// `state`.
    fn step(
        &self,
        running: Batched,
        body: &Graph,
        args: &[Batched],
        state: &[Batched],
    ) -> Result<Vec<Batched>> {
        if running.axes.is_empty() {
            return self.graph(body, args);
        }
        izip!(self.masked(running, body, args)?, state)
            .map(|(new, &old)| self.select(running, new, old))
            .collect()
    }

    /// Applies `graph` in all lanes, of which only those in `mask` will keep the results.
    fn masked(&self, mask: Batched, graph: &Graph, args: &[Batched]) -> Result<Vec<Batched>> {
        // A discarded lane may have an infinite derivative, which its zero cotangent would turn
        // into NaN.
        let guard = |&x: &Batched| {
            if !self.differentiated || !self.b.ty(x.value).dtype.is_float() {
                return Ok(x);
            }
            let axes = x.axes | mask.axes;
            let x = Batched {
                value: self.expand(x, axes)?,
                axes,
            };
            let frozen = self.op(&Op::Transform(Transform::StopGradient), &[x])?[0];
            self.select(mask, x, frozen)
        };
        self.among(mask)?
            .graph(graph, &args.iter().map(guard).collect::<Result<Vec<_>>>()?)
    }

    /// A batcher whose active lanes are this one's that are in `mask`.
    fn among(&self, mask: Batched) -> Result<Self> {
        if mask.axes.is_empty() {
            return Ok(*self);
        }
        let active = self
            .active
            .map_or(Ok(mask), |active| self.map(ScalarOp::And, &[active, mask]))?;
        Ok(Self {
            active: Some(active),
            ..*self
        })
    }

    /// Whether `mask` holds in any of the lanes that agree along `kept`.
    pub(super) fn any_within(&self, mask: Batched, kept: Axes) -> Result<Batched> {
        self.fold(ScalarOp::Or, mask, mask.axes.without(kept))
    }

    /// Chooses by a condition that is a scalar in each lane.
    fn select(&self, condition: Batched, then: Batched, otherwise: Batched) -> Result<Batched> {
        let shape = self.shape(condition.axes, &self.lane_shape(then));
        let leading = (0..condition.axes.len()).collect_vec();
        let value = self
            .b
            .broadcast_in_dims(condition.value, &shape, &leading)?;
        let condition = Batched { value, ..condition };
        self.map(ScalarOp::Select, &[condition, then, otherwise])
    }

    fn map(&self, op: ScalarOp, args: &[Batched]) -> Result<Batched> {
        Ok(self.op(&Op::Map(op), args)?[0])
    }

    /// Folds the lanes of `x` along `axes`, which are among its own.
    pub(super) fn fold(&self, op: ScalarOp, x: Batched, axes: Axes) -> Result<Batched> {
        let dims = axes.iter().map(|axis| x.axes.dim(axis)).collect_vec();
        Ok(Batched {
            value: self.b.reduce(op, x.value, &dims)?,
            axes: x.axes.without(axes),
        })
    }
}

/// The axes along which each part of a loop's state is so far known to vary.
struct Carry<'a> {
    lanes: Batcher<'a>,
    axes: Vec<Axes>,
}

impl Carry<'_> {
    fn enter(&self, state: &[Value]) -> Vec<Batched> {
        tagged(state, &self.axes)
    }

    /// The body's results. If `next` has new axes, the loop will be built again, and any well-typed
    /// results will do.
    fn leave(&mut self, state: &[Batched], next: &[Batched]) -> Result<Vec<Value>> {
        izip!(&mut self.axes, next).for_each(|(axes, next)| *axes = *axes | next.axes);
        let result = |(old, &new, &axes): (&Batched, &Batched, &Axes)| {
            if old.axes == axes {
                self.lanes.expand(new, axes)
            } else {
                Ok(old.value)
            }
        };
        izip!(state, next, &self.axes).map(result).collect()
    }
}

fn tagged(values: &[Value], axes: &[Axes]) -> Vec<Batched> {
    izip!(values, axes)
        .map(|(&value, &axes)| Batched { value, axes })
        .collect()
}
