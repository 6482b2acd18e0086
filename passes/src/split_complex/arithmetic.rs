//! Complex arithmetic on pairs of real arrays, with no overflow or underflow on the way to a result
//! that has none.
//!
//! Derivatives are taken of these formulae as they stand. So a scale is chosen among constants, and
//! no regular point is a special case: it would have the derivative of a constant.

use std::ops::{Add, Div, Mul};

use irc_ir::expr::Expr;
use irc_ir::{DType, ScalarOp};

/// An array of complex numbers.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub re: Expr<'a>,
    pub im: Expr<'a>,
}

/// What the formulae must know of `f32` or `f64`.
pub(super) struct Format {
    pub largest: f64,
    /// Numbers from its reciprocal up to itself can be squared, with bits to spare.
    moderate: f64,
    /// A factor of 2 to this power, or its reciprocal, makes any other finite number safe to
    /// square. It has exact square and cube roots.
    shift: i32,
}

impl Format {
    pub fn of(x: Expr) -> Self {
        if x.dtype() == DType::F64 {
            Self {
                largest: f64::MAX,
                moderate: 2f64.powi(450),
                shift: 600,
            }
        } else {
            Self {
                largest: f32::MAX.into(),
                moderate: 2f64.powi(50),
                shift: 90,
            }
        }
    }
}

/// A number, as a power of two times one whose parts can be squared.
pub(super) struct Scaled<'a> {
    pub moderate: Number<'a>,
    is_large: Expr<'a>,
    is_small: Expr<'a>,
}

impl<'a> Scaled<'a> {
    pub fn of(z: Number<'a>) -> Self {
        let format = Format::of(z.re);
        let size = z.larger_part();
        let mut scaled = Self {
            moderate: z,
            is_large: size.greater(format.moderate),
            is_small: size.less(1.0 / format.moderate),
        };
        scaled.moderate = z * scaled.factor_to(-1.0);
        scaled
    }

    /// A function of the exponent of the power of two.
    pub fn of_exponent(&self, function: impl Fn(f64) -> f64) -> Expr<'a> {
        let shift = f64::from(Format::of(self.moderate.re).shift);
        let usual = self.moderate.re.number(function(0.0));
        let not_large = self.is_small.select(function(-shift), usual);
        self.is_large.select(function(shift), not_large)
    }

    /// The power of two, raised to `power`.
    pub fn factor_to(&self, power: f64) -> Expr<'a> {
        self.of_exponent(|exponent| 2f64.powi((exponent * power).round() as i32))
    }

    /// The magnitude of the moderate number. At 0 its derivative is 0, as in JAX.
    pub fn magnitude(&self) -> Expr<'a> {
        let Number { re, im } = self.moderate;
        let square = re * re + im * im;
        let is_zero = square.equals(0.0);
        let root = is_zero.select(0.0, is_zero.select(1.0, square).sqrt());
        self.moderate.is_infinite().select(f64::INFINITY, root)
    }
}

impl<'a> Number<'a> {
    pub fn new(re: Expr<'a>, im: Expr<'a>) -> Self {
        Self { re, im }
    }

    /// A real scalar of its dtype.
    pub fn number(self, value: f64) -> Self {
        Self::new(self.re.number(value), self.re.number(0.0))
    }

    /// Unlike a product with `i`, this keeps infinities and the signs of zeros.
    pub fn times_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    pub fn over_i(self) -> Self {
        Self::new(self.im, -self.re)
    }

    /// Itself where `condition` holds, and `other` elsewhere.
    pub fn chosen_if(self, condition: Expr<'a>, other: Self) -> Self {
        Self {
            re: condition.select(self.re, other.re),
            im: condition.select(self.im, other.im),
        }
    }

    /// Whether it equals a real number.
    pub fn is(self, value: f64) -> Expr<'a> {
        self.re.equals(value) & self.im.equals(0.0)
    }

    pub fn is_finite(self) -> Expr<'a> {
        self.re.is_finite() & self.im.is_finite()
    }

    /// Whether either part is, even if the other is NaN.
    pub fn is_infinite(self) -> Expr<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    /// The lexicographic `Min` or `Max`. A fold of it gives the same bits in any order.
    pub fn extreme(self, op: ScalarOp, other: Self) -> Self {
        let of = |a: Expr<'a>, b: Expr<'a>| a.map(op, &[a.value(), b.value()]);
        let re = of(self.re, other.re);
        let on_tie = of(self.im, other.im);
        let winner = re.equals(self.re).select(self.im, other.im);
        let im = self.re.equals(other.re).select(on_tie, winner);
        let has_nan = re.differs(re) | on_tie.differs(on_tie);
        Self::new(has_nan.select(f64::NAN, re), has_nan.select(f64::NAN, im))
    }

    /// The lexicographic order: `on_tie` compares the imaginary parts if the real ones are equal.
    pub fn precedes(self, other: Self, on_tie: ScalarOp) -> Expr<'a> {
        let wins_tie = self.im.map(on_tie, &[self.im.value(), other.im.value()]);
        self.re.less(other.re) | (self.re.equals(other.re) & wins_tie)
    }

    /// The real number that it is known to be everywhere.
    pub fn as_real_constant(self) -> Option<f64> {
        self.re.splat().filter(|_| self.im.splat() == Some(0.0))
    }

    fn larger_part(self) -> Expr<'a> {
        self.re.abs().max(self.im.abs())
    }

    pub fn abs(self) -> Expr<'a> {
        let scaled = Scaled::of(self);
        scaled.magnitude() * scaled.factor_to(1.0)
    }

    pub fn angle(self) -> Expr<'a> {
        self.im.atan2(self.re)
    }

    /// `z / |z|`, or `z` if that is zero.
    pub fn sign(self) -> Self {
        // Beside an infinite part, a finite one counts for nothing.
        let direction = |part: Expr<'a>| part.is_infinite().select(part.sign(), 0.0 * part.sign());
        let limit = Self::new(direction(self.re), direction(self.im));
        let scaled = Scaled::of(limit.chosen_if(self.is_infinite(), self));
        let magnitude = scaled.magnitude();
        scaled.moderate / magnitude.equals(0.0).select(1.0, magnitude)
    }

    /// The numerator of Smith's quotient, by a divisor whose parts have this `ratio`.
    fn sheared(self, ratio: Expr<'a>) -> Self {
        Self::new(self.re + self.im * ratio, self.im - self.re * ratio)
    }
}

impl Add for Number<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

/// All four products are made even if a factor is known to be real. They decide the sign of a zero,
/// and so the side of a branch cut.
impl Mul for Number<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

impl<'a> Mul<Expr<'a>> for Number<'a> {
    type Output = Self;

    fn mul(self, factor: Expr<'a>) -> Self {
        Self::new(self.re * factor, self.im * factor)
    }
}

impl<'a> Div<Expr<'a>> for Number<'a> {
    type Output = Self;

    fn div(self, divisor: Expr<'a>) -> Self {
        Self::new(self.re / divisor, self.im / divisor)
    }
}

/// Smith's method, which squares nothing, on operands that are moved off both ends of the range.
impl Div for Number<'_> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        if divisor.im.splat() == Some(0.0) {
            return self.sheared(divisor.im * divisor.re.sign()) / divisor.re;
        }
        // A quarter turn of both makes the divisor's real part its larger one.
        let is_flat = divisor.re.abs().at_least(divisor.im.abs());
        let z = self.chosen_if(is_flat, self.over_i());
        let w = divisor.chosen_if(is_flat, divisor.over_i());
        let is_indeterminate = w.re.equals(0.0) | w.im.is_infinite();
        let ratio = is_indeterminate.select(w.im.sign() * w.re.sign(), w.im / w.re);

        let format = Format::of(w.re);
        let size = z.larger_part().max(w.re.abs());
        let is_small = w.re.abs().less(1.0 / format.moderate) & size.less(format.moderate);
        let raised = is_small.select(format.moderate, size.number(1.0));
        let scale = size.greater(format.largest / 4.0).select(0.25, raised);
        (z * scale).sheared(ratio) / (w * scale).sheared(ratio).re
    }
}
