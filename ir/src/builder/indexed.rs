//! Reads and writes at run-time indices, with the clamping that makes them total, and searches for
//! an extreme.

use itertools::{Itertools, izip};

use super::points::Points;
use super::{Builder, Value};
use crate::op::{Gather, Reduce, Scatter, Subscript};
use crate::{Combiner, DType, IndexBox, Op, Result, Scalar, ScalarOp, Shape, Term, ensure};

impl Builder {
    /// Integers of any dtype as `i64`. A `u64` saturates, so that a huge index stays out of range.
    pub fn to_index(&self, x: Value) -> Result<Value> {
        let dtype = self.ty(x).dtype;
        ensure!(
            dtype.is_integer(),
            "an index must be an integer, not {dtype}"
        );
        if dtype != DType::U64 {
            return self.cast(x, DType::I64);
        }
        self.cast(
            self.min(x, self.constant(Scalar::from_int(dtype, i64::MAX.into()))?)?,
            DType::I64,
        )
    }

    /// Integers of any dtype as `i64`, clamped to `0..=last`.
    pub fn clamp_index(&self, x: Value, last: i64) -> Result<Value> {
        self.min(
            self.max(self.to_index(x)?, self.index(0)?)?,
            self.index(last)?,
        )
    }

    /// NumPy's `take` with clamped indices, whose shape replaces `dim`.
    pub fn take(&self, x: Value, indices: Value, dim: usize) -> Result<Value> {
        let ty = self.ty(x);
        ensure!(ty.shape[dim] > 0, "axis {dim} of {ty} is empty");
        let indices = self.clamp_index(indices, ty.shape[dim] - 1)?;
        self.gather_at(x, self.along(x, indices, dim)?)
    }

    /// `x` plus the adjoint of [`take`](Self::take) applied to `updates`, which broadcast. Indices
    /// out of range are dropped. Halves accumulate in `f32`.
    pub fn scatter_add(
        &self,
        x: Value,
        indices: Value,
        updates: Value,
        dim: usize,
    ) -> Result<Value> {
        let points = self.along(x, self.to_index(indices)?, dim)?;
        self.scatter_at(x, updates, points, Some(ScalarOp::Add))
    }

    /// The points that `indices` address along `dim` of `x`.
    fn along(&self, x: Value, indices: Value, dim: usize) -> Result<Points> {
        let from = self.shape(x);
        let inserted = self.shape(indices);
        let shape: Shape = [&from[..dim], &inserted, &from[dim + 1..]].concat().into();
        let after = (dim + inserted.len()..shape.len()).map(Subscript::Aligned);
        let subscripts = (0..dim)
            .map(Subscript::Aligned)
            .chain([Subscript::Indexed])
            .chain(after)
            .collect();
        let indices =
            self.broadcast_in_dims(indices, &shape, &(dim..dim + inserted.len()).collect_vec())?;
        Ok(Points {
            shape,
            subscripts,
            indices: vec![indices],
        })
    }

    /// The window of `sizes` at `starts`, one integer scalar a dimension, clamped so that the
    /// window fits.
    pub fn dynamic_slice(&self, x: Value, starts: &[Value], sizes: &[i64]) -> Result<Value> {
        let (fixed, subscripts, indices) = self.window(x, starts, sizes)?;
        let x = self.slice(x, &fixed)?;
        if indices.is_empty() {
            return Ok(x);
        }
        self.op(
            Op::Gather(Gather {
                shape: sizes.into(),
                subscripts,
            }),
            &[&[x], &indices[..]].concat(),
        )
    }

    /// `x` with `update` written at `starts`, which are clamped as by
    /// [`dynamic_slice`](Self::dynamic_slice).
    pub fn dynamic_update_slice(&self, x: Value, update: Value, starts: &[Value]) -> Result<Value> {
        let (fixed, subscripts, indices) = self.window(x, starts, &self.shape(update))?;
        if indices.is_empty() {
            return self.update(x, update, &fixed.start());
        }
        // One scatter into the whole of `x` can be done in place; an update of a scattered slice
        // could not.
        let shape = self.shape(x);
        let sizes = self.shape(update);
        let mut moving = indices.into_iter();
        let mut operands = vec![x, update];
        let mut whole = subscripts.clone();
        for (dim, subscript) in subscripts.into_iter().enumerate() {
            if subscript.takes_index() {
                operands.extend(moving.next());
            } else if sizes[dim] < shape[dim] {
                whole[dim] = Subscript::Window(dim);
                operands.push(self.full(&sizes, fixed[dim].lo.into())?);
            }
        }
        self.op(
            Op::Scatter(Scatter {
                subscripts: whole,
                combiner: None,
                unique: true,
            }),
            &operands,
        )
    }

    /// Splits a clamped window into the box of `x` that is known now, and the subscripts and
    /// indices into that box.
    fn window(
        &self,
        x: Value,
        starts: &[Value],
        sizes: &[i64],
    ) -> Result<(IndexBox, Vec<Subscript>, Vec<Value>)> {
        let ty = self.ty(x);
        ensure!(
            starts.len() == ty.ndim(),
            "{ty} needs {} start indices, not {}",
            ty.ndim(),
            starts.len()
        );
        let fits = sizes.len() == ty.ndim()
            && izip!(sizes, &ty.shape).all(|(size, &n)| (0..=n).contains(size));
        ensure!(fits, "a window of {sizes:?} does not fit in {ty}");
        let mut low = vec![0; ty.ndim()];
        let mut extents = ty.shape.clone();
        let mut subscripts = Vec::new();
        let mut indices = Vec::new();
        for (dim, (&start, &size)) in izip!(starts, sizes).enumerate() {
            let given = self.ty(start);
            let last = ty.shape[dim] - size;
            ensure!(
                given.ndim() == 0 && given.dtype.is_integer(),
                "a start must be an integer scalar, not {given}"
            );
            let known = if last == 0 {
                Some(0)
            } else {
                self.splat(start).map(Scalar::to_int)
            };
            if let Some(known) = known {
                (low[dim], extents[dim]) = (known.clamp(0, last.into()) as i64, size);
                subscripts.push(Subscript::Aligned(dim));
            } else {
                subscripts.push(Subscript::Window(dim));
                indices.push(self.broadcast(self.clamp_index(start, last)?, sizes)?);
            }
        }
        Ok((IndexBox::at(&low, &extents), subscripts, indices))
    }

    /// The `i64` position along `dim` of the first NaN, or else the first least (`Min`) or greatest
    /// (`Max`) element.
    pub fn arg_extreme(&self, op: ScalarOp, x: Value, dim: usize) -> Result<Value> {
        let ty = self.ty(x);
        ensure!(ty.shape[dim] > 0, "axis {dim} of {ty} is empty");
        let reduce = Reduce {
            dims: vec![dim],
            combiner: Combiner::arg_extreme(op, ty.dtype, DType::I64),
        };
        Ok(self.node(
            Op::Reduce(reduce),
            &[x, self.iota(DType::I64, &ty.shape, dim)?],
        )?[1])
    }
}

impl Combiner {
    /// Keeps the (value, position) pair with the least (`Min`) or greatest (`Max`) value. NaN beats
    /// every number, and the lower position wins a tie, so the order of folding does not matter.
    pub fn arg_extreme(op: ScalarOp, value: DType, position: DType) -> Self {
        use ScalarOp::{And, Eq, Gt, Lt, Min, Ne, Not, Or, Select};
        let (beats, worst) = if op == Min {
            (Lt, Scalar::highest(value))
        } else {
            (Gt, Scalar::lowest(value))
        };
        let mut terms = vec![Term::Left(0), Term::Right(0), Term::Left(1), Term::Right(1)];
        let [a, b, i, j] = [0, 1, 2, 3];
        let mut apply = |op, args: &[usize]| {
            terms.push(Term::Apply(op, args.to_vec()));
            terms.len() - 1
        };
        let better = apply(beats, &[a, b]);
        let tied = apply(Eq, &[a, b]);
        let earlier = apply(Lt, &[i, j]);
        let wins_tie = apply(And, &[tied, earlier]);
        let mut keep = apply(Or, &[better, wins_tie]);
        if value.is_inexact() {
            let a_is_nan = apply(Ne, &[a, a]);
            let b_is_nan = apply(Ne, &[b, b]);
            let b_is_number = apply(Not, &[b_is_nan]);
            let first_nan = apply(Or, &[b_is_number, earlier]);
            keep = apply(Select, &[a_is_nan, first_nan, keep]);
        }
        let results = vec![apply(Select, &[keep, a, b]), apply(Select, &[keep, i, j])];
        Self {
            identity: vec![worst, Scalar::highest(position)],
            terms,
            results,
        }
    }
}
