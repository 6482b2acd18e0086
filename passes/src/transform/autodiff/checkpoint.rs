//! Visits the states of a loop from last to first, in bounded memory, with ordinary loops, scatters
//! and gathers.
//!
//! The steps are cut into segments, those into shorter ones, and so on down to single steps. Each
//! level stacks the state at the start of its segments, and hands them, last first, to the next
//! level, which runs each again. The first level fills its stack during the loop's one true run.

use std::cell::RefCell;

use irc_ir::op::{Gather, Scatter, Subscript};
use irc_ir::{ArrayType, Builder, Graph, Op, Result, Shape, Value};
use itertools::{Itertools, chain, izip};

use super::budget::{Budget, Footprint, Level};
use super::{flagged, spread};
use crate::Warning;

pub(super) struct Loop<'a> {
    pub b: &'a Builder,
    pub body: &'a Graph,
    pub invariants: Vec<Value>,
    /// The state that a backward step reads.
    pub read: Vec<bool>,
    /// The state from which that is computed. Zeros stand in for the rest.
    pub replayed: Vec<bool>,
}

/// A loop that has run forwards.
pub(super) struct Recording<'a> {
    looped: Loop<'a>,
    levels: Vec<Level>,
    segments: Segments,
    stacks: Vec<Value>,
}

/// From a step's number, the state before it and the cotangents after it, to the cotangents before
/// it.
type Backward<'a> = &'a dyn Fn(Value, &[Value], &[Value]) -> Result<Vec<Value>>;

/// Consecutive steps.
#[derive(Clone, Copy)]
struct Span {
    start: Value,
    len: Value,
}

/// A span cut into `count` segments of `stride` steps; the last may be shorter.
#[derive(Clone, Copy)]
struct Segments {
    span: Span,
    stride: Value,
    count: Value,
}

impl<'a> Loop<'a> {
    /// Runs `count` steps, which are `most` at most if that is known, and gives the final state.
    pub fn record(
        self,
        count: Value,
        most: Option<i64>,
        state: &[Value],
        budget: &Budget,
        warnings: &RefCell<Vec<Warning>>,
    ) -> Result<(Vec<Value>, Recording<'a>)> {
        let b = self.b;
        let bytes = |flags| {
            flagged(self.body.result_types(), flags)
                .map(|ty| budget.share_of(&ty))
                .sum()
        };
        let footprint = Footprint {
            step: bytes(&self.read),
            checkpoint: bytes(&self.replayed),
        };
        let (levels, shortfall) = budget.plan(most, footprint);
        warnings
            .borrow_mut()
            .extend(shortfall.map(|message| Warning {
                message,
                loc: b.loc(),
            }));
        let span = Span {
            start: b.index(0)?,
            len: self.arithmetic(Builder::max, i64::max, count, b.index(0)?)?,
        };
        let mut stride = b.index(levels[0].stride)?;
        if let (None, Some(slots)) = (most, levels[0].slots) {
            stride = b.max(stride, self.ceiling(span.len, b.index(slots)?)?)?;
        }
        let segments = self.cut(span, stride)?;
        let (state, stacks) = match levels[0].slots {
            Some(slots) => {
                self.stack(self.saved(&levels), slots, segments, segments.count, state)?
            }
            None => (self.advance(span, state)?, Vec::new()),
        };
        Ok((
            state,
            Recording {
                looped: self,
                levels,
                segments,
                stacks,
            },
        ))
    }

    /// The state that the first of `levels` stacks.
    fn saved(&self, levels: &[Level]) -> &[bool] {
        if levels.len() == 1 {
            &self.read
        } else {
            &self.replayed
        }
    }

    fn advance(&self, span: Span, state: &[Value]) -> Result<Vec<Value>> {
        let step = |number, state: &[Value]| {
            self.b
                .inline(self.body, &[&[number], state, &self.invariants].concat())
        };
        if self.constant(span.len) == Some(1) {
            return step(span.start, state);
        }
        self.b.repeat(span.len, state, |k, state| {
            step(self.offset(span.start, k)?, state)
        })
    }

    /// Runs the first `count` segments, and stacks the state before each. Gives the state after
    /// them, and the stacks.
    fn stack(
        &self,
        saved: &[bool],
        slots: i64,
        segments: Segments,
        count: Value,
        state: &[Value],
    ) -> Result<(Vec<Value>, Vec<Value>)> {
        let b = self.b;
        let empty = |&x| {
            b.zeros(
                &b.ty(x)
                    .with_shape(&chain([slots], b.shape(x)).collect::<Shape>()),
            )
        };
        let initial: Vec<_> = chain(
            state.iter().copied().map(Ok),
            flagged(state, saved).map(empty),
        )
        .try_collect()?;
        let mut results = b.repeat(count, &initial, |k, carried| {
            let (state, stacks) = carried.split_at(state.len());
            let stacks = self.store(stacks, k, flagged(state, saved))?;
            Ok([self.advance(self.segment(segments, k)?, state)?, stacks].concat())
        })?;
        let stacks = results.split_off(state.len());
        Ok((results, stacks))
    }

    /// Takes the segments last first, each from the state that `state_at` gives for its number.
    fn sweep(
        &self,
        levels: &[Level],
        segments: Segments,
        state_at: impl FnOnce(Value) -> Result<Vec<Value>>,
        cotangents: &[Value],
        backward: Backward,
    ) -> Result<Vec<Value>> {
        let last = self.last(segments)?;
        self.b
            .repeat(segments.count, cotangents, |done, cotangents| {
                let k = self.b.sub(last, done)?;
                self.reverse(
                    &levels[1..],
                    self.segment(segments, k)?,
                    &state_at(k)?,
                    cotangents,
                    backward,
                )
            })
    }

    /// Takes the steps of `span`, which is not empty, last first, given the state at its start.
    fn reverse(
        &self,
        levels: &[Level],
        span: Span,
        state: &[Value],
        cotangents: &[Value],
        backward: Backward,
    ) -> Result<Vec<Value>> {
        let Some(level) = levels.first() else {
            return backward(span.start, state, cotangents);
        };
        let segments = self.cut(span, self.b.index(level.stride)?)?;
        let saved = self.saved(levels);
        let Some(slots) = level.slots else {
            let from_start = |k| {
                self.advance(
                    Span {
                        len: self.b.mul(k, segments.stride)?,
                        ..span
                    },
                    state,
                )
            };
            return self.sweep(levels, segments, from_start, cotangents, backward);
        };
        // Nothing reads the state after the last segment, so that one is not run.
        let last = self.last(segments)?;
        let (state, stacks) = self.stack(saved, slots, segments, last, state)?;
        let stacks = self.store(&stacks, last, flagged(&state, saved))?;
        self.sweep(
            levels,
            segments,
            |k| self.load(&stacks, k, saved),
            cotangents,
            backward,
        )
    }

    fn store<'v>(
        &self,
        stacks: &[Value],
        slot: Value,
        state: impl Iterator<Item = &'v Value>,
    ) -> Result<Vec<Value>> {
        let store = |(&stack, &x): (&Value, &Value)| {
            let ty = self.b.ty(x);
            let scatter = Scatter {
                subscripts: slot_subscripts(&ty),
                combiner: None,
                unique: true,
            };
            self.b.op(
                Op::Scatter(scatter),
                &[stack, x, self.b.broadcast(slot, &ty.shape)?],
            )
        };
        izip!(stacks, state).map(store).collect()
    }

    fn load(&self, stacks: &[Value], slot: Value, saved: &[bool]) -> Result<Vec<Value>> {
        let load = |(stack, ty): (Option<&Value>, ArrayType)| {
            let Some(&stack) = stack else {
                return self.b.zeros(&ty);
            };
            let gather = Gather {
                shape: ty.shape.clone(),
                subscripts: slot_subscripts(&ty),
            };
            self.b.op(
                Op::Gather(gather),
                &[stack, self.b.broadcast(slot, &ty.shape)?],
            )
        };
        izip!(spread(stacks, saved), self.body.result_types())
            .map(load)
            .collect()
    }
}

/// Step numbers. They are folded where they are constants, so that the loops' counts are constants
/// too.
impl Loop<'_> {
    fn constant(&self, value: Value) -> Option<i64> {
        self.b.splat(value).map(|value| value.to_int() as i64)
    }

    fn arithmetic(
        &self,
        build: fn(&Builder, Value, Value) -> Result<Value>,
        fold: fn(i64, i64) -> i64,
        x: Value,
        y: Value,
    ) -> Result<Value> {
        match self.constant(x).zip(self.constant(y)) {
            Some((x, y)) => self.b.index(fold(x, y)),
            None => build(self.b, x, y),
        }
    }

    fn offset(&self, start: Value, k: Value) -> Result<Value> {
        if self.constant(start) == Some(0) {
            Ok(k)
        } else {
            self.b.add(start, k)
        }
    }

    fn ceiling(&self, len: Value, stride: Value) -> Result<Value> {
        if self.constant(stride) == Some(1) {
            return Ok(len);
        }
        let build =
            |b: &Builder, len, stride| b.div(b.add(len, b.sub(stride, b.index(1)?)?)?, stride);
        self.arithmetic(
            build,
            |len, stride| len / stride + i64::from(len % stride > 0),
            len,
            stride,
        )
    }

    fn cut(&self, span: Span, stride: Value) -> Result<Segments> {
        Ok(Segments {
            span,
            stride,
            count: self.ceiling(span.len, stride)?,
        })
    }

    fn last(&self, segments: Segments) -> Result<Value> {
        self.arithmetic(
            Builder::sub,
            i64::wrapping_sub,
            segments.count,
            self.b.index(1)?,
        )
    }

    fn segment(&self, Segments { span, stride, .. }: Segments, k: Value) -> Result<Span> {
        let b = self.b;
        let (skipped, even) = match self.constant(stride) {
            Some(1) => (k, true),
            fixed => (
                b.mul(k, stride)?,
                fixed
                    .zip(self.constant(span.len))
                    .is_some_and(|(step, len)| len % step == 0),
            ),
        };
        let len = if even {
            stride
        } else {
            b.min(stride, b.sub(span.len, skipped)?)?
        };
        Ok(Span {
            start: self.offset(span.start, skipped)?,
            len,
        })
    }
}

impl Recording<'_> {
    /// Applies `backward` for each step, from the last to the first.
    pub fn reverse(&self, cotangents: &[Value], backward: Backward) -> Result<Vec<Value>> {
        let state_at = |k| {
            self.looped
                .load(&self.stacks, k, self.looped.saved(&self.levels))
        };
        self.looped
            .sweep(&self.levels, self.segments, state_at, cotangents, backward)
    }
}

/// One slot of a stack of arrays of `ty`.
fn slot_subscripts(ty: &ArrayType) -> Vec<Subscript> {
    chain([Subscript::Indexed], (0..ty.ndim()).map(Subscript::Aligned)).collect()
}
