//! Formulae in batches of matrices, real or complex, that are made of real primitives alone.

use itertools::{Itertools, chain};

use super::{Linalg, Problem};
use crate::op::{Gather, Subscript};
use crate::routine::Routine;
use crate::{Builder, DType, IndexBox, Op, Result, ScalarOp, Shape, Value, ensure};

/// An array as its planes. It is real if it has only one.
#[derive(Clone, Copy)]
pub(super) struct Planar<'a> {
    pub b: &'a Builder,
    pub re: Value,
    pub im: Option<Value>,
}

/// The results of a problem.
pub(super) fn call<'a>(problem: Problem, args: &[Planar<'a>]) -> Result<Vec<Planar<'a>>> {
    let b = args[0].b;
    let linalg = Linalg {
        problem,
        is_complex: args[0].im.is_some(),
    };
    let results = b.call(Routine::Linalg(linalg), &planes(args))?;
    let grouped = linalg.group(problem.parts().1, results);
    Ok(grouped.map(|(re, im)| Planar { b, re, im }).collect())
}

pub(super) fn planes(arrays: &[Planar]) -> Vec<Value> {
    arrays.iter().flat_map(|x| chain([x.re], x.im)).collect()
}

impl<'a> Planar<'a> {
    pub fn split(b: &'a Builder, x: Value) -> Result<Self> {
        if !b.ty(x).dtype.is_complex() {
            return Ok(Self { b, re: x, im: None });
        }
        Ok(Self {
            b,
            re: b.real(x)?,
            im: Some(b.imag(x)?),
        })
    }

    pub fn join(self) -> Result<Value> {
        self.im
            .map_or(Ok(self.re), |im| self.b.complex(self.re, im))
    }

    /// Applies a function that is linear over the reals to each plane.
    pub fn map(self, f: impl Fn(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self {
            re: f(self.re)?,
            im: self.im.map(f).transpose()?,
            ..self
        })
    }

    pub fn real(self) -> Self {
        Self { im: None, ..self }
    }

    pub fn conjugate(self) -> Result<Self> {
        let im = self.im.map(|im| self.b.neg(im)).transpose()?;
        Ok(Self { im, ..self })
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let im = match (self.im, other.im) {
            (Some(x), Some(y)) => Some(self.b.add(x, y)?),
            (x, y) => x.or(y),
        };
        let re = self.b.add(self.re, other.re)?;
        Ok(Self { re, im, ..self })
    }

    pub fn minus(self, other: Self) -> Result<Self> {
        self.plus(other.map(|x| self.b.neg(x))?)
    }

    /// The elementwise product.
    pub fn times(self, other: Self) -> Result<Self> {
        self.bilinear(other, |x, y| self.b.mul(x, y))
    }

    /// The matrix product.
    pub fn dot(self, other: Self) -> Result<Self> {
        let b = self.b;
        let rows = self.batch().len();
        let inner = rows + 2;
        let shape = self.with_shape(&[self.size().0, other.size().1, self.size().1]);
        self.bilinear(other, |x, y| {
            let x = b.broadcast_in_dims(x, &shape, &chain(0..=rows, [inner]).collect_vec())?;
            let y_dims = chain(0..rows, [inner, rows + 1]).collect_vec();
            let y = b.broadcast_in_dims(y, &shape, &y_dims)?;
            b.sum(b.mul(x, y)?, &[inner])
        })
    }

    fn bilinear(self, other: Self, f: impl Fn(Value, Value) -> Result<Value>) -> Result<Self> {
        let by_real = other.map(|y| f(self.re, y))?;
        let Some(im) = self.im else {
            return Ok(by_real);
        };
        let by_imaginary = other.map(|y| f(im, y))?;
        let b = self.b;
        let re = by_imaginary.im.map(|cross| b.sub(by_real.re, cross));
        let im = by_real.im.map(|cross| b.add(cross, by_imaginary.re));
        Ok(Self {
            b,
            re: re.unwrap_or(Ok(by_real.re))?,
            im: Some(im.unwrap_or(Ok(by_imaginary.re))?),
        })
    }

    /// The rows and columns of each matrix.
    pub fn size(self) -> (i64, i64) {
        let shape = self.b.shape(self.re);
        (shape[shape.len() - 2], shape[shape.len() - 1])
    }

    fn batch(self) -> Shape {
        let shape = self.b.shape(self.re);
        shape[..shape.len() - 2].into()
    }

    fn with_shape(self, own: &[i64]) -> Shape {
        chain(self.batch(), own.iter().copied()).collect()
    }

    pub fn transposed(self) -> Result<Self> {
        self.map(|x| self.b.transpose_matrices(x))
    }

    pub fn adjoint(self) -> Result<Self> {
        self.transposed()?.conjugate()
    }

    /// Makes each vector a matrix of one column.
    pub fn to_columns(self) -> Result<Self> {
        let shape = chain(self.b.shape(self.re), [1]).collect_vec();
        self.map(|x| self.b.reshape(x, &shape))
    }

    /// Zeros all elements but those whose row and column pass `comparison`.
    pub fn keep(self, comparison: ScalarOp) -> Result<Self> {
        let b = self.b;
        let mask = b.compare_row_with_column(comparison, self.re)?;
        self.map(|x| b.select(mask, x, b.number(x, 0.0)?))
    }

    /// The identity of the same size, without its first `skipped` ones.
    pub fn identity(self, skipped: i64) -> Result<Self> {
        let b = self.b;
        let (rows, columns) = self.size();
        let row = b.iota(DType::I64, &[rows, columns], 0)?;
        let ones = b.cast(b.ge(row, b.index(skipped)?)?, b.ty(self.re).dtype)?;
        let ones = self.real().map(|x| b.broadcast(ones, &b.shape(x)))?;
        ones.keep(ScalarOp::Eq)
    }

    /// The self-adjoint matrix that has the same lower triangle.
    pub fn self_adjoint(self) -> Result<Self> {
        let below = self.keep(ScalarOp::Gt)?;
        let diagonal = self.real().keep(ScalarOp::Eq)?;
        below.plus(below.adjoint()?)?.plus(diagonal)
    }

    /// The diagonal of each square matrix, as a vector.
    pub fn diagonal(self) -> Result<Self> {
        let columns = self.batch().len() + 1;
        self.keep(ScalarOp::Eq)?.map(|x| self.b.sum(x, &[columns]))
    }

    /// Cuts off the last rows and columns, or adds zeros after them.
    pub fn resized(self, rows: i64, columns: i64) -> Result<Self> {
        let b = self.b;
        let (m, n) = self.size();
        let kept = IndexBox::of_shape(&self.with_shape(&[m.min(rows), n.min(columns)]));
        let mut widths = vec![(0, 0); self.batch().len()];
        widths.extend([(0, (rows - m).max(0)), (0, (columns - n).max(0))]);
        self.map(|x| b.pad(b.slice(x, &kept)?, &widths, b.number(x, 0.0)?))
    }

    /// Row `i` is row `i + by`, or zeros if there is none.
    pub fn shifted(self, by: i64) -> Result<Self> {
        let b = self.b;
        let dim = self.batch().len();
        let shape = b.shape(self.re);
        let mut widths = vec![(0, 0); shape.len()];
        widths[dim] = (by.abs(), by.abs());
        let mut start = vec![0; shape.len()];
        start[dim] = by.abs() + by;
        let window = IndexBox::at(&start, &shape);
        self.map(|x| b.slice(b.pad(x, &widths, b.number(x, 0.0)?)?, &window))
    }

    /// Row `i` is row `order[i]`.
    pub fn permuted(self, order: Self) -> Result<Self> {
        let b = self.b;
        let shape = b.shape(self.re);
        let index = b.broadcast(b.to_index(order.to_columns()?.re)?, &shape)?;
        let mut subscripts = (0..shape.len()).map(Subscript::Aligned).collect_vec();
        subscripts[shape.len() - 2] = Subscript::Indexed;
        let gather = Gather { shape, subscripts };
        self.map(|x| b.op(Op::Gather(gather.clone()), &[x, index]))
    }
}

impl Builder {
    /// Swaps the last two dimensions.
    pub fn transpose_matrices(&self, x: Value) -> Result<Value> {
        let rows = self.row_dim(x)?;
        self.transpose(x, &chain(0..rows, [rows + 1, rows]).collect_vec())
    }

    /// Compares the two indices of each element of a matrix of `x`.
    pub fn compare_row_with_column(&self, comparison: ScalarOp, x: Value) -> Result<Value> {
        let size = &self.shape(x)[self.row_dim(x)?..];
        let [row, column] = [0, 1].map(|dim| self.iota(DType::I64, size, dim));
        self.map(comparison, &[row?, column?])
    }

    /// The dimension that numbers the rows of each matrix.
    pub fn row_dim(&self, x: Value) -> Result<usize> {
        let ty = self.ty(x);
        ensure!(ty.ndim() >= 2, "takes matrices, not {ty}");
        Ok(ty.ndim() - 2)
    }
}
