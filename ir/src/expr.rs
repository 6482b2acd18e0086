//! Arithmetic on arrays with operators, so that a formula reads as maths.
//!
//! All the floats of a formula have the precision and shape of its arguments, which are checked
//! first, so no step can fail.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use itertools::Itertools;

use crate::{Builder, DType, Result, Scalar, ScalarOp, Value, ensure};

/// An array of `f32`, `f64` or complex numbers, or the result of comparing two.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    b: &'a Builder,
    value: Value,
}

/// An [`Expr`], or a number that takes the dtype of one.
pub trait ValueUse<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> ValueUse<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> ValueUse<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        Expr {
            value: other
                .b
                .number(other.value, self)
                .expect("a scalar is within every limit"),
            ..other
        }
    }
}

macro_rules! functions {
    (
        unary: $($unary:ident = $unary_op:ident),+;
        binary: $($binary:ident = $binary_op:ident),+;
    ) => {
        $(pub fn $unary(self) -> Self {
            self.map(ScalarOp::$unary_op, &[self.value])
        })+
        $(pub fn $binary(self, other: impl ValueUse<'a>) -> Self {
            self.map(ScalarOp::$binary_op, &[self.value, other.beside(self).value])
        })+
    };
}

impl<'a> Expr<'a> {
    /// The caller answers for its dtype, and for the shapes of what it meets.
    pub fn new(b: &'a Builder, value: Value) -> Self {
        Self { b, value }
    }

    pub fn builder(self) -> &'a Builder {
        self.b
    }

    pub fn value(self) -> Value {
        self.value
    }

    pub fn dtype(self) -> DType {
        self.b.ty(self.value).dtype
    }

    /// The number that it is known to be everywhere.
    pub fn splat(self) -> Option<f64> {
        self.b.splat(self.value).map(Scalar::to_f64)
    }

    /// A scalar of its dtype.
    pub fn number(self, value: f64) -> Self {
        value.beside(self)
    }

    /// `formula` of `args`, of which there is at least one. Halves compute in `f32`.
    pub fn apply<const N: usize>(
        b: &'a Builder,
        args: [Value; N],
        formula: impl FnOnce([Self; N]) -> Self,
    ) -> Result<Value> {
        let types = b.types(&args);
        let dtype = types[0].dtype;
        ensure!(dtype.is_float(), "takes floats, not {dtype}");
        ensure!(
            types.iter().all_equal(),
            "the types {} differ",
            types.iter().join(" and ")
        );
        let mut wide = args.map(|value| Self { b, value });
        for arg in &mut wide {
            arg.value = b.cast(arg.value, dtype.accumulator())?;
        }
        let result = formula(wide).value;
        if b.ty(result).dtype == DType::Bool {
            Ok(result)
        } else {
            b.cast(result, dtype)
        }
    }

    pub fn map(self, op: ScalarOp, args: &[Value]) -> Self {
        Self {
            value: self.b.map(op, args).expect("a formula is well typed"),
            ..self
        }
    }

    functions! {
        unary: abs = Abs, sign = Sign, sqrt = Sqrt, exp = Exp, expm1 = Expm1, log = Log,
            log1p = Log1p, sin = Sin, tan = Tan, erf = Erf, floor = Floor, round = Round,
            cos = Cos, cbrt = Cbrt, is_finite = IsFinite;
        binary: min = Min, pow = Pow, atan2 = Atan2, less = Lt, greater = Gt, equals = Eq,
            max = Max, differs = Ne, at_least = Ge;
    }

    /// `self · factor + addend`, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.map(ScalarOp::Fma, &[self.value, factor.value, addend.value])
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equals(f64::INFINITY)
    }

    /// −1 where the sign bit is set, as that of −0 is, and 1 elsewhere.
    pub fn side(self) -> Self {
        let is_double = self.dtype() == DType::F64;
        let integer = if is_double { DType::I64 } else { DType::I32 };
        let bits = self.map(ScalarOp::Bitcast(integer), &[self.value]);
        bits.less(0.0).select(-1.0, self.number(1.0))
    }

    /// `then` where this comparison holds, and `otherwise` elsewhere.
    pub fn select(self, then: impl ValueUse<'a>, otherwise: Self) -> Self {
        self.map(
            ScalarOp::Select,
            &[self.value, then.beside(otherwise).value, otherwise.value],
        )
    }

    /// The highest power comes first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        Self {
            value: self
                .b
                .polynomial(self.value, coefficients)
                .expect("a formula is well typed"),
            ..self
        }
    }

    /// A Chebyshev series of magnitude near 1, by Clenshaw's recurrence, without the terms too
    /// small for the dtype.
    pub fn chebyshev(self, coefficients: &[f64]) -> Self {
        let negligible = if self.b.ty(self.value).dtype == DType::F32 {
            2e-9
        } else {
            0.0
        };
        let last = coefficients
            .iter()
            .rposition(|c| c.abs() > negligible)
            .unwrap_or(0);
        let twice = self + self;
        let start = (coefficients[last].beside(self), 0.0.beside(self));
        let (next, after) = coefficients[1..last]
            .iter()
            .rfold(start, |(b1, b2), &c| (twice * b1 + (c - b2), b1));
        self * next - after + coefficients[0]
    }
}

macro_rules! operators {
    ($($op:ident::$method:ident),+) => {$(
        impl<'a, T: ValueUse<'a>> $op<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.map(ScalarOp::$op, &[self.value, other.beside(self).value])
            }
        }

        impl<'a> $op<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.beside(other).$method(other)
            }
        }
    )+};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl BitAnd for Expr<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.map(ScalarOp::And, &[self.value, other.value])
    }
}

impl BitOr for Expr<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.map(ScalarOp::Or, &[self.value, other.value])
    }
}

impl Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map(ScalarOp::Not, &[self.value])
    }
}

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(ScalarOp::Neg, &[self.value])
    }
}
