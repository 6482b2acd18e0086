//! The two types that problems are solved in, and the operations on their vectors.

use std::ops::{Add, Mul, Neg, Sub};

use faer::linalg::matmul::matmul;
use faer::traits::{ComplexField, Conjugate};
use faer::{Accum, MatMut, MatRef, Par, c64};

pub(crate) trait Field:
    ComplexField<Real = f64>
    + Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;

    /// A real type drops `im`.
    fn new(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;

    /// The quotient, without needless overflow.
    fn over(self, divisor: Self) -> Self;

    fn conj(self) -> Self {
        Self::new(self.re(), -self.im())
    }

    fn scaled(self, factor: f64) -> Self {
        Self::new(self.re() * factor, self.im() * factor)
    }

    /// The size by which LAPACK compares pivots.
    fn size(self) -> f64 {
        self.re().abs() + self.im().abs()
    }
}

impl Field for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const NAN: Self = f64::NAN;

    fn new(re: f64, _: f64) -> Self {
        re
    }

    fn re(self) -> f64 {
        self
    }

    fn im(self) -> f64 {
        0.0
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Field for c64 {
    const ZERO: Self = c64::new(0.0, 0.0);
    const ONE: Self = c64::new(1.0, 0.0);
    const NAN: Self = c64::new(f64::NAN, f64::NAN);

    fn new(re: f64, im: f64) -> Self {
        Self { re, im }
    }

    fn re(self) -> f64 {
        self.re
    }

    fn im(self) -> f64 {
        self.im
    }

    /// By Smith's method.
    fn over(self, divisor: Self) -> Self {
        let turned = if divisor.re.abs() >= divisor.im.abs() {
            c64::new(1.0, -divisor.im / divisor.re)
        } else {
            c64::new(divisor.re / divisor.im, -1.0)
        };
        self * turned / (divisor * turned).re
    }
}

/// A column of a workspace.
pub(crate) fn column<T: Field>(a: MatRef<'_, T>, j: usize) -> &[T] {
    let column = a.col(j).try_as_col_major();
    column.expect("a workspace is column-major").as_slice()
}

pub(crate) fn column_mut<'a, T: Field>(a: &'a mut MatMut<T>, j: usize) -> &'a mut [T] {
    let column = a.as_mut().col_mut(j).try_as_col_major_mut();
    column.expect("a workspace is column-major").as_slice_mut()
}

/// `y -= factor · x`.
pub(crate) fn subtract_multiple<T: Field>(y: &mut [T], factor: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y -= factor * x;
    }
}

/// `xᴴ y`, in several sums so that it vectorises.
pub(crate) fn inner<T: Field>(x: &[T], y: &[T]) -> T {
    let (x, x_rest) = x.as_chunks::<4>();
    let (y, y_rest) = y.as_chunks::<4>();
    let mut sums = [T::ZERO; 4];
    for (x, y) in x.iter().zip(y) {
        sums = std::array::from_fn(|k| sums[k] + x[k].conj() * y[k]);
    }
    let total = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    let rest = x_rest.iter().zip(y_rest);
    rest.fold(total, |total, (&x, &y)| total + x.conj() * y)
}

/// The Euclidean norm, without overflow or underflow in the squares.
pub(crate) fn norm<T: Field>(x: &[T]) -> f64 {
    let squares = inner(x, x).re();
    if (1e-280..f64::MAX).contains(&squares) {
        return squares.sqrt();
    }
    let parts = x.iter().flat_map(|x| [x.re(), x.im()]);
    parts.fold(0.0, f64::hypot)
}

/// The position of the first of the greatest, or 0 if there is none.
pub(crate) fn first_greatest(sizes: impl Iterator<Item = f64>) -> usize {
    let mut greatest = 0.0;
    let mut position = 0;
    for (k, size) in sizes.enumerate() {
        if size > greatest {
            greatest = size;
            position = k;
        }
    }
    position
}

/// `c = a b`.
pub(crate) fn set_product<T: Field>(
    c: MatMut<T>,
    a: MatRef<impl Conjugate<Canonical = T>>,
    b: MatRef<T>,
) {
    matmul(c, Accum::Replace, a, b, T::ONE, Par::Seq);
}

/// `c -= a b`.
pub(crate) fn subtract_product<T: Field>(c: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
    matmul(c, Accum::Add, a, b, -T::ONE, Par::Seq);
}
