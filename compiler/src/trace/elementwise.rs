//! Operators, and functions of each element.

use std::ops;

use irc_ir::ScalarOp;
use irc_readers::program::{Operation, Part};
use num_complex::Complex64;

use super::{Array, Operand, apply};
use crate::DType;

#[track_caller]
fn map(kind: ScalarOp, args: &[Operand]) -> Array {
    apply(Operation::Map { kind }, args)
}

macro_rules! methods {
    ($($name:ident($($other:ident)?) = $kind:ident, $doc:literal;)+) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self $(, $other: impl Into<Operand>)?) -> Array {
            map(ScalarOp::$kind, &[self.into() $(, $other.into())?])
        }
    )+};
}

/// # Functions of each element
impl Array {
    methods! {
        abs() = Abs, "The magnitude, which is real.";
        sign() = Sign, "−1, 0 or 1, or z / |z|. It keeps ±0 and NaN.";
        sqrt() = Sqrt, "The square root.";
        rsqrt() = Rsqrt, "1 / √x.";
        exp() = Exp, "eˣ.";
        expm1() = Expm1, "eˣ − 1, accurate near 0.";
        log() = Log, "The natural logarithm.";
        log1p() = Log1p, "log(1 + x), accurate near 0.";
        sin() = Sin, "The sine, of radians.";
        cos() = Cos, "The cosine, of radians.";
        tan() = Tan, "The tangent, of radians.";
        tanh() = Tanh, "The hyperbolic tangent.";
        erf() = Erf, "The error function.";
        floor() = Floor, "Rounded down.";
        ceil() = Ceil, "Rounded up.";
        round() = Round, "Rounded to the nearest whole number, and halves to the even one.";
        is_finite() = IsFinite, "Whether it is neither infinite nor NaN.";
        pow(exponent) = Pow, "Raised to a power. Integers wrap.";
        min(other) = Min, "The lesser of the two. It keeps NaN.";
        max(other) = Max, "The greater of the two. It keeps NaN.";
        atan2(x) = Atan2, "The angle of the point (`x`, `self`), in radians.";
        equal(other) = Eq, "`==`, as `bool`.";
        not_equal(other) = Ne, "`!=`, as `bool`.";
        less(other) = Lt, "`<`, as `bool`.";
        less_equal(other) = Le, "`<=`, as `bool`.";
        greater(other) = Gt, "`>`, as `bool`.";
        greater_equal(other) = Ge, "`>=`, as `bool`.";
    }

    /// `then` where `self` is true, and `otherwise` elsewhere. At least one of the two must be an
    /// array.
    #[track_caller]
    pub fn select(self, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Array {
        map(
            ScalarOp::Select,
            &[self.into(), then.into(), otherwise.into()],
        )
    }

    /// Converted to another dtype. From float to integer it truncates and saturates, and NaN gives
    /// 0.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Array {
        apply(
            Operation::Cast {
                dtype: dtype.to_ir(),
            },
            &[self.into()],
        )
    }
}

macro_rules! parts {
    ($($name:ident = $kind:ident, $doc:literal;)+) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(self) -> Array {
            apply(Operation::Part { kind: Part::$kind }, &[self.into()])
        }
    )+};
}

/// # Complex numbers
///
/// A real array counts as its own real part. It becomes complex only by [`cast`](Self::cast) or
/// [`complex`](Self::complex).
impl Array {
    parts! {
        real = Real, "The real part.";
        imag = Imag, "The imaginary part.";
        conj = Conj, "The complex conjugate.";
        angle = Angle, "The argument, from −π to π.";
    }

    /// `re + i·im`, of two `f32` or two `f64`. At least one of the two must be an array.
    #[track_caller]
    pub fn complex(re: impl Into<Operand>, im: impl Into<Operand>) -> Array {
        map(ScalarOp::Complex, &[re.into(), im.into()])
    }
}

macro_rules! unary_operators {
    ($($trait:ident $method:ident),+) => {$(
        impl ops::$trait for Array {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                map(ScalarOp::$trait, &[self.into()])
            }
        }
    )+};
}

unary_operators!(Neg neg, Not not);

// On the left there is at most one float type and one integer type, or the type of a literal would
// be ambiguous.
macro_rules! binary_operators {
    ($(
        $kind:ident: $trait:ident $method:ident, $assign:ident $assign_method:ident,
        left $($left:ty),+;
    )+) => {$(
        impl<T: Into<Operand>> ops::$trait<T> for Array {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: T) -> Array {
                map(ScalarOp::$kind, &[self.into(), other.into()])
            }
        }

        impl<T: Into<Operand>> ops::$assign<T> for Array {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        $(impl ops::$trait<Array> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: Array) -> Array {
                map(ScalarOp::$kind, &[self.into(), other.into()])
            }
        })+
    )+};
}

binary_operators! {
    Add: Add add, AddAssign add_assign, left f64, i64, Complex64;
    Sub: Sub sub, SubAssign sub_assign, left f64, i64, Complex64;
    Mul: Mul mul, MulAssign mul_assign, left f64, i64, Complex64;
    Div: Div div, DivAssign div_assign, left f64, i64, Complex64;
    Rem: Rem rem, RemAssign rem_assign, left f64, i64;
    And: BitAnd bitand, BitAndAssign bitand_assign, left bool, i64;
    Or: BitOr bitor, BitOrAssign bitor_assign, left bool, i64;
    Xor: BitXor bitxor, BitXorAssign bitxor_assign, left bool, i64;
    Shl: Shl shl, ShlAssign shl_assign, left i64;
    Shr: Shr shr, ShrAssign shr_assign, left i64;
}
