//! NumPy's `x[i, j, …]`: an array of indices for each of the leading dimensions.

use itertools::{Itertools, izip};

use super::formula::broadcast_shape;
use super::{Builder, Value};
use crate::op::{Gather, Scatter, Subscript};
use crate::{Combiner, DType, Op, Result, ScalarOp, Shape, ensure};

/// The operands that address some points of an array.
pub(super) struct Points {
    /// That of the values there: the indices' common shape, and the dimensions that they leave whole.
    pub shape: Shape,
    pub subscripts: Vec<Subscript>,
    pub indices: Vec<Value>,
}

impl Builder {
    /// Each index is clamped to its dimension.
    pub fn gather_points(&self, x: Value, indices: &[Value]) -> Result<Value> {
        let ty = self.ty(x);
        let clamp = |index, dim: usize| {
            ensure!(ty.shape[dim] > 0, "axis {dim} of {ty} is empty");
            self.clamp_index(index, ty.shape[dim] - 1)
        };
        self.gather_at(x, self.points(x, indices, clamp)?)
    }

    pub(super) fn gather_at(&self, x: Value, points: Points) -> Result<Value> {
        let Points {
            shape,
            subscripts,
            indices,
        } = points;
        let operands = [&[x], &indices[..]].concat();
        self.op(Op::Gather(Gather { shape, subscripts }), &operands)
    }

    /// `updates` broadcast. Those out of range are dropped. Without an `op`, the last one for an
    /// element replaces it. Halves accumulate in `f32`.
    pub fn scatter_points(
        &self,
        x: Value,
        updates: Value,
        indices: &[Value],
        op: Option<ScalarOp>,
    ) -> Result<Value> {
        let dtype = self.ty(x).dtype;
        ensure!(
            op.is_none() || dtype != DType::Bool,
            "combines numbers, not bool"
        );
        let is_ordering = matches!(op, Some(ScalarOp::Min | ScalarOp::Max));
        ensure!(!is_ordering || !dtype.is_complex(), "{dtype} has no order");
        let points = self.points(x, indices, |index, _| self.to_index(index))?;
        self.scatter_at(x, updates, points, op)
    }

    pub(super) fn scatter_at(
        &self,
        x: Value,
        updates: Value,
        points: Points,
        op: Option<ScalarOp>,
    ) -> Result<Value> {
        let ty = self.ty(x);
        let given = self.ty(updates);
        ensure!(
            ty.dtype == given.dtype,
            "the dtypes of {ty} and {given} differ, and none is promoted"
        );
        let wide = match op {
            Some(_) => ty.dtype.accumulator(),
            None => ty.dtype,
        };
        let updates = self.broadcast(self.cast(updates, wide)?, &points.shape)?;
        let operands = [&[self.cast(x, wide)?, updates], &points.indices[..]].concat();
        let scatter = Scatter {
            subscripts: points.subscripts,
            combiner: op.map(|op| Combiner::simple(op, wide)),
            unique: false,
        };
        self.cast(self.op(Op::Scatter(scatter), &operands)?, ty.dtype)
    }

    /// `convert` makes the index operand for a dimension.
    fn points(
        &self,
        x: Value,
        indices: &[Value],
        convert: impl Fn(Value, usize) -> Result<Value>,
    ) -> Result<Points> {
        let ty = self.ty(x);
        ensure!(
            indices.len() <= ty.ndim(),
            "{} indices are too many for {ty}",
            indices.len()
        );
        let common = broadcast_shape(&indices.iter().map(|&index| self.ty(index)).collect_vec())?;
        let shape: Shape = [&common[..], &ty.shape[indices.len()..]].concat().into();
        let whole = (common.len()..shape.len()).map(Subscript::Aligned);
        let leading = (0..common.len()).collect_vec();
        let spread = |(&index, dim)| {
            let index = self.broadcast(convert(index, dim)?, &common)?;
            self.broadcast_in_dims(index, &shape, &leading)
        };
        Ok(Points {
            subscripts: indices
                .iter()
                .map(|_| Subscript::Indexed)
                .chain(whole)
                .collect(),
            indices: izip!(indices, 0..).map(spread).try_collect()?,
            shape,
        })
    }
}
