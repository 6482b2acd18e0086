//! Sorts by keys, and by comparators.

use itertools::{Itertools, chain};

use super::comparison::Comparison;
use super::{Body, Builder, Value};
use crate::op::Transform;
use crate::routine::{Direction, Order, Routine, Sort};
use crate::{DType, IndexBox, Op, Result, ensure};

impl Builder {
    /// The first `count` along `dim` of each of `values`, in the [order](Order::Keys) of `keys`.
    /// All have one shape. A complex key counts as its real part, then its imaginary part.
    pub fn sort(
        &self,
        keys: &[(Value, Direction)],
        values: &[Value],
        dim: usize,
        count: i64,
    ) -> Result<Vec<Value>> {
        let mut parts = Vec::new();
        let mut directions = Vec::new();
        for &(key, direction) in keys {
            parts.extend(self.real_parts(key)?);
            directions.resize(parts.len(), direction);
        }
        let order = Order::Keys(directions);
        self.sort_each(&Sort { dim, count, order }, &parts, values)
    }

    /// As [`sort`](Self::sort), in the order of `comparator`. That takes a scalar of each of
    /// `values` at one position, then the same at another, and says if the first goes first.
    pub fn sort_by(
        &self,
        comparator: &Body,
        values: &[Value],
        dim: usize,
        count: i64,
    ) -> Result<Vec<Value>> {
        self.check_rows(values, dim, count)?;
        let (order, keys) = Comparison::analyse(self, comparator, values)?;
        self.sort_each(&Sort { dim, count, order }, &keys, values)
    }

    /// The `count` elements of `x` along `dim` whose `keys` are greatest, from the greatest down,
    /// and their positions as `dtype`.
    pub fn top_k(
        &self,
        keys: Value,
        x: Value,
        dim: usize,
        count: i64,
        dtype: DType,
    ) -> Result<Vec<Value>> {
        let positions = self.iota(dtype, &self.shape(x), dim)?;
        self.sort(
            &[(keys, Direction::Descending)],
            &[x, positions],
            dim,
            count,
        )
    }

    fn sort_each(&self, sort: &Sort, keys: &[Value], values: &[Value]) -> Result<Vec<Value>> {
        self.check_rows(&[keys, values].concat(), sort.dim, sort.count)?;
        let shape = self.shape(values[0]);
        let kept = IndexBox::of_shape(&sort.result_shape(&shape));
        if keys.is_empty() || shape[sort.dim] == 1 || kept.is_empty() {
            return values.iter().map(|&x| self.slice(x, &kept)).collect();
        }
        // A small change of a key leaves the order as it is.
        let without_tangent = |&key: &Value| match self.ty(key).dtype.is_float() {
            true => self.op(Op::Transform(Transform::StopGradient), &[key]),
            false => Ok(key),
        };
        let keys: Vec<_> = keys.iter().map(without_tangent).try_collect()?;
        let sort_part = |part| {
            let args = chain(keys.iter().copied(), [part]).collect_vec();
            Ok(self.call(Routine::Sort(sort.clone()), &args)?[0])
        };
        let sort_whole = |&x: &Value| match self.real_parts(x)?[..] {
            [re, im] => self.complex(sort_part(re)?, sort_part(im)?),
            _ => sort_part(x),
        };
        values.iter().map(sort_whole).collect()
    }

    fn check_rows(&self, arrays: &[Value], dim: usize, count: i64) -> Result<()> {
        let types = self.types(arrays);
        ensure!(!types.is_empty(), "takes at least 1 argument");
        ensure!(
            types.iter().map(|ty| &ty.shape).all_equal(),
            "the shapes of {} differ",
            types.iter().unique().join(" and ")
        );
        let ty = &types[types.len() - 1];
        ensure!(dim < ty.ndim(), "axis {dim} is out of range for {ty}");
        ensure!(
            (0..=ty.shape[dim]).contains(&count),
            "k is {count}, but axis {dim} has {} elements",
            ty.shape[dim]
        );
        Ok(())
    }

    /// `x`, or its two parts if it is complex.
    fn real_parts(&self, x: Value) -> Result<Vec<Value>> {
        if self.ty(x).dtype.is_complex() {
            Ok(vec![self.real(x)?, self.imag(x)?])
        } else {
            Ok(vec![x])
        }
    }
}
