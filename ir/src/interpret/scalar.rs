//! The value of each [`ScalarOp`] on every input, edges included.

use std::cmp::Ordering;

use crate::ScalarOp::{self, *};
use crate::{DType, Scalar};

impl ScalarOp {
    /// # Panics
    /// If [`result_dtype`](Self::result_dtype) rejects the arguments' dtypes.
    pub fn eval(self, args: &[Scalar]) -> Scalar {
        let first = args[0];
        let last = args[args.len() - 1];
        let dtype = first.dtype();
        match self {
            Select => args[if first.bits() != 0 { 1 } else { 2 }],
            Barrier => first,
            Cast(to) => first.cast(to),
            Bitcast(to) => Scalar::from_bits(to, first.bits()),
            Complex => Scalar::complex(first, last),
            _ if dtype.is_complex() => super::complex::eval(self, first, last),
            IsFinite => first.to_f64().is_finite().into(),
            Eq | Ne | Lt | Le | Gt | Ge => compare(self, first, last).into(),
            Not if dtype == DType::Bool => (first.bits() == 0).into(),
            Fma => fused(first, args[1], last),
            _ if dtype.is_float() => {
                let value = float(self, dtype, first.to_f64(), last.to_f64());
                // Halves are computed in `f32`.
                Scalar::from_f64(dtype.accumulator(), value).cast(dtype)
            }
            _ => Scalar::from_int(dtype, integer(self, first, last)),
        }
    }
}

fn compare(op: ScalarOp, a: Scalar, b: Scalar) -> bool {
    let order = if a.dtype().is_float() {
        a.to_f64().partial_cmp(&b.to_f64())
    } else {
        Some(a.to_int().cmp(&b.to_int()))
    };
    satisfies(op, order)
}

/// Whether the comparison `op` holds of two numbers that are in this order, or in none.
pub(super) fn satisfies(op: ScalarOp, order: Option<Ordering>) -> bool {
    match order {
        None => op == Ne,
        Some(Ordering::Less) => matches!(op, Ne | Lt | Le),
        Some(Ordering::Equal) => matches!(op, Eq | Le | Ge),
        Some(Ordering::Greater) => matches!(op, Ne | Gt | Ge),
    }
}

fn fused(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    let dtype = a.dtype();
    let a = a.to_f64();
    let b = b.to_f64();
    let c = c.to_f64();
    let value = if dtype == DType::F64 {
        a.mul_add(b, c)
    } else {
        (a as f32).mul_add(b as f32, c as f32).into()
    };
    Scalar::from_f64(dtype, value)
}

/// Narrower floats compute here too: `f64` has enough spare bits that rounding `+ − × ÷ √` again to
/// `f32` gives the correctly rounded `f32`.
fn float(op: ScalarOp, dtype: DType, a: f64, b: f64) -> f64 {
    match op {
        Neg => -a,
        Abs => a.abs(),
        Sign if a == 0.0 => a,
        Sign => a.signum(),
        Sqrt => a.sqrt(),
        Rsqrt if dtype == DType::F64 => 1.0 / a.sqrt(),
        Rsqrt => 1.0 / f64::from(a.sqrt() as f32),
        Cbrt => libm::cbrt(a),
        Exp => libm::exp(a),
        Expm1 => libm::expm1(a),
        Log => libm::log(a),
        Log1p => libm::log1p(a),
        Sin => libm::sin(a),
        Cos => libm::cos(a),
        Tan => libm::tan(a),
        Tanh => libm::tanh(a),
        Erf => libm::erf(a),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round_ties_even(),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        Pow => libm::pow(a, b),
        Atan2 => libm::atan2(a, b),
        Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
        Min => std::cmp::min_by(a, b, f64::total_cmp),
        Max => std::cmp::max_by(a, b, f64::total_cmp),
        _ => panic!("{op} does not take {dtype}"),
    }
}

/// The result before it wraps to the operands' width.
fn integer(op: ScalarOp, first: Scalar, last: Scalar) -> i128 {
    let a = first.to_int();
    let b = last.to_int();
    let width = first.dtype().bits();
    let shift = if b < 0 {
        width
    } else {
        b.min(width.into()) as u32
    };
    match op {
        Neg => -a,
        Abs => a.abs(),
        Sign => a.signum(),
        Not => !a,
        Popcount => first.bits().count_ones().into(),
        Clz => (first.bits().leading_zeros() - (64 - width)).into(),
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a.checked_div(b).unwrap_or(-1),
        Rem => a.checked_rem(b).unwrap_or(a),
        Pow => power(a, b),
        Min => a.min(b),
        Max => a.max(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << shift,
        Shr => a >> shift,
        _ => panic!("{op} does not take {}", first.dtype()),
    }
}

fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 {
        return if base.abs() == 1 {
            power(base, -exponent)
        } else {
            0
        };
    }
    (0..64).rev().fold(1, |result: i128, bit| {
        result
            .wrapping_mul(result)
            .wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

#[cfg(test)]
mod tests {
    use DType::*;

    use super::*;

    #[test]
    fn integer_edges() {
        let cases: [(ScalarOp, DType, &[i128], i128); 16] = [
            (Div, I8, &[-128, -1], -128),
            (Div, U8, &[7, 0], 255),
            (Div, I32, &[-7, 2], -3),
            (Rem, I32, &[-7, 0], -7),
            (Rem, I64, &[i64::MIN.into(), -1], 0),
            (Pow, I8, &[3, 5], -13),
            (Pow, I32, &[-1, -3], -1),
            (Pow, I32, &[2, -1], 0),
            (Shl, I32, &[1, -1], 0),
            (Shl, U64, &[u64::MAX.into(), 64], 0),
            (Shr, I16, &[-5, 99], -1),
            (Shr, U16, &[65535, 16], 0),
            (Abs, I8, &[-128], -128),
            (Clz, I16, &[0], 16),
            (Popcount, I8, &[-1], 8),
            (Not, Bool, &[1], 0),
        ];
        for (op, dtype, args, want) in cases {
            let scalars: Vec<_> = args
                .iter()
                .map(|&arg| Scalar::from_int(dtype, arg))
                .collect();
            assert_eq!(op.eval(&scalars).to_int(), want, "{op} {dtype} {args:?}");
        }
    }

    #[test]
    fn float_edges() {
        let cases: [(ScalarOp, DType, &[f64], f64); 9] = [
            (Min, F64, &[0.0, -0.0], -0.0),
            (Max, F32, &[-0.0, 0.0], 0.0),
            (Max, F32, &[1.0, f64::NAN], f64::NAN),
            (Sign, F64, &[-0.0], -0.0),
            (Sign, F64, &[f64::NAN], f64::NAN),
            (Round, F32, &[2.5], 2.0),
            (Rem, F64, &[-7.0, 2.0], -1.0),
            (Add, F16, &[2048.0, 1.0], 2048.0),
            (Fma, F32, &[4097.0, 4097.0, -16785408.0], 1.0),
        ];
        for (op, dtype, args, want) in cases {
            let scalars: Vec<_> = args
                .iter()
                .map(|&arg| Scalar::from_f64(dtype, arg))
                .collect();
            assert_eq!(
                op.eval(&scalars),
                Scalar::from_f64(dtype, want),
                "{op} {dtype} {args:?}"
            );
        }
    }
}
