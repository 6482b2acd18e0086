//! Plain matrices, and problems posed to the interpreter.

use std::ops::Mul;

use irc_ir::routine::Problem;
use irc_ir::{ArrayType, Builder, DType, HostArray, Scalar, interpret};
use itertools::{Itertools, iproduct, izip};
use num_complex::Complex64;

pub const ZERO: Complex64 = Complex64::ZERO;

/// Row-major. A result that is a vector or a scalar is a column.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<Complex64>,
}

impl Matrix {
    pub fn new<T: Into<Complex64>>(
        rows: usize,
        columns: usize,
        element: impl Fn(usize, usize) -> T,
    ) -> Self {
        let elements = iproduct!(0..rows, 0..columns).map(|(i, j)| element(i, j).into());
        Self {
            rows,
            columns,
            elements: elements.collect(),
        }
    }

    pub fn identity(n: usize) -> Self {
        Self::new(n, n, |i, j| f64::from(i == j))
    }

    /// Each part of each element lies between -1 and 1.
    pub fn random(dtype: DType, rows: usize, columns: usize) -> Self {
        let noise = |seed: usize| ((seed * seed + rows * columns) as f64).sin();
        let imaginary = f64::from(dtype.is_complex());
        Self::new(rows, columns, |i, j| {
            let seed = 2 * (i * columns + j);
            Complex64::new(noise(seed), imaginary * noise(seed + 1))
        })
    }

    pub fn at(&self, row: usize, column: usize) -> Complex64 {
        self.elements[row * self.columns + column]
    }

    pub fn map(&self, element: impl Fn(usize, usize, Complex64) -> Complex64) -> Self {
        Self::new(self.rows, self.columns, |i, j| element(i, j, self.at(i, j)))
    }

    /// Zeros all other elements.
    pub fn keep(&self, is_kept: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|i, j, x| if is_kept(i, j) { x } else { ZERO })
    }

    pub fn corner(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| self.at(i, j))
    }

    pub fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    /// Has NaN above the diagonal, where nothing may be read.
    pub fn lower_only(&self) -> Self {
        self.map(|i, j, x| if i < j { x * f64::NAN } else { x })
    }

    pub fn array(&self, dtype: DType) -> HostArray {
        self.shaped(dtype, &[self.rows as i64, self.columns as i64])
    }

    pub fn vector(&self, dtype: DType) -> HostArray {
        self.shaped(dtype, &[self.rows as i64])
    }

    fn shaped(&self, dtype: DType, shape: &[i64]) -> HostArray {
        let element = |x: &Complex64| Scalar::from_c128(DType::C128, *x).cast(dtype);
        HostArray::from_elements(
            ArrayType::new(dtype, shape),
            self.elements.iter().map(element),
        )
    }

    /// The real parts.
    pub fn numbers(&self) -> Vec<f64> {
        self.elements.iter().map(|x| x.re).collect()
    }
}

impl Mul for &Matrix {
    type Output = Matrix;

    fn mul(self, other: Self) -> Matrix {
        assert_eq!(self.columns, other.rows);
        Matrix::new(self.rows, other.columns, |i, j| {
            let terms = (0..self.columns).map(|k| self.at(i, k) * other.at(k, j));
            terms.sum::<Complex64>()
        })
    }
}

pub fn run<const N: usize>(problem: Problem, args: &[HostArray]) -> [Matrix; N] {
    let b = Builder::new();
    let params = args.iter().map(|arg| b.param(arg.ty().clone()).unwrap());
    let results = b.linalg(problem, &params.collect_vec()).unwrap();
    let matrix = |array: HostArray| {
        let extent = |dim| *array.ty().shape.get(dim).unwrap_or(&1) as usize;
        Matrix {
            rows: extent(0),
            columns: extent(1),
            elements: array.elements().map(Scalar::to_c128).collect(),
        }
    };
    let results = interpret(&b.finish(&results).unwrap(), args);
    results.into_iter().map(matrix).collect_array().unwrap()
}

/// To a few roundings of the greatest element, for each row and column.
#[track_caller]
pub fn assert_close(dtype: DType, got: &Matrix, want: &Matrix) {
    assert_eq!((got.rows, got.columns), (want.rows, want.columns));
    let rounding = match dtype.real() {
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let scale = want.elements.iter().map(|x| x.norm()).fold(0.0, f64::max);
    let tolerance = 8.0 * rounding * (want.rows + want.columns) as f64 * scale;
    for (got, wanted) in izip!(&got.elements, &want.elements) {
        assert!(
            (got - wanted).norm() <= tolerance,
            "{dtype}[{}, {}] has {got} for {wanted}",
            want.rows,
            want.columns
        );
    }
}
