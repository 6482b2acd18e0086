//! The value of each [`ScalarOp`] on complex numbers.
//!
//! It shares no formula with `split-complex`, whose judge it is. The maths functions are textbook
//! ones in `f64`, good to a few roundings of the result's magnitude. They keep the branch cuts, but
//! make no promise for operands or results that are not finite.

use num_complex::Complex64;

use crate::Scalar;
use crate::ScalarOp::{self, *};

const I: Complex64 = Complex64::I;

/// `last` is `first` again if there is one operand.
pub(super) fn eval(op: ScalarOp, first: Scalar, last: Scalar) -> Scalar {
    let dtype = first.dtype();
    let z = first.to_c128();
    let w = last.to_c128();
    let order = (z.re, z.im).partial_cmp(&(w.re, w.im));
    match op {
        Real => first.real(),
        Imag => first.imag(),
        Abs => Scalar::from_f64(dtype.real(), z.norm()),
        IsFinite => z.is_finite().into(),
        Eq | Ne | Lt | Le | Gt | Ge => super::scalar::satisfies(op, order).into(),
        Min | Max if z.is_nan() || w.is_nan() => Scalar::from_c128(dtype, I * f64::NAN),
        // As for real numbers, −0 is below +0 where all else is equal.
        Min | Max if z.re == w.re => Scalar::complex(
            op.eval(&[first.real(), last.real()]),
            op.eval(&[first.imag(), last.imag()]),
        ),
        Min | Max if (z.re < w.re) == (op == Min) => first,
        Min | Max => last,
        _ => Scalar::from_c128(dtype, function(op, z, w)),
    }
}

fn function(op: ScalarOp, z: Complex64, w: Complex64) -> Complex64 {
    let is_zero = |z| z == Complex64::ZERO;
    match op {
        Neg => -z,
        Add => z + w,
        Sub => z - w,
        Mul => z * w,
        Div => z.fdiv(w),
        Sign if is_zero(z) => z,
        Sign => z / z.norm(),
        Sqrt => z.sqrt(),
        Rsqrt => z.sqrt().finv(),
        Cbrt => Complex64::from_polar(z.norm().cbrt(), z.arg() / 3.0),
        Exp => z.exp(),
        Expm1 if z.norm() < 1.0 => 2.0 * (z / 2.0).exp() * (z / 2.0).sinh(),
        Expm1 => z.exp() - 1.0,
        Log => log(z),
        Log1p if z.norm() < 0.5 => log1p_series(z),
        Log1p => (z + 1.0).ln(),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => -I * tanh(I * z),
        Tanh => tanh(z),
        Pow if is_zero(w) => Complex64::ONE,
        Pow if is_zero(z) && w.re > 0.0 => Complex64::ZERO,
        Pow => (w * log(z)).exp(),
        Atan2 => -I * log((w + I * z).fdiv((w * w + z * z).sqrt())),
        _ => panic!("{op} does not take complex numbers"),
    }
}

fn log(z: Complex64) -> Complex64 {
    if (z - 1.0).norm() < 0.5 {
        log1p_series(z - 1.0)
    } else {
        z.ln()
    }
}

/// Mercator's series, for `|z| < ½`.
fn log1p_series(z: Complex64) -> Complex64 {
    let nest = |inner, k| z * (1.0 / f64::from(k) - inner);
    (1..60).rev().fold(Complex64::ZERO, nest)
}

fn tanh(z: Complex64) -> Complex64 {
    // Beyond this the result is ±1, and the two factors would soon overflow.
    let z = Complex64::new(z.re.clamp(-400.0, 400.0), z.im);
    z.sinh().fdiv(z.cosh())
}
