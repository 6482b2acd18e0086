//! IEEE 754 rounding in every direction and to every format, for what the host's floats cannot do.

use crate::ptx::{Kind, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "rn" => Self::Nearest,
            "rz" => Self::Zero,
            "rm" => Self::Down,
            "rp" => Self::Up,
            _ => return None,
        })
    }

    #[inline]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A binary floating-point format, by the widths of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
}

impl Format {
    const F32: Self = Self {
        exponent: 8,
        fraction: 23,
    };
    const F64: Self = Self {
        exponent: 11,
        fraction: 52,
    };

    pub fn of(ty: Type) -> Self {
        match (ty.kind, ty.bits) {
            (Kind::BrainFloat, _) => Self {
                exponent: 8,
                fraction: 7,
            },
            (_, 16) => Self {
                exponent: 5,
                fraction: 10,
            },
            (_, 32) => Self::F32,
            _ => Self::F64,
        }
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction)
    }

    /// The NaN that GPUs make.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The exponent of the least subnormal.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1)) - self.fraction as i32
    }

    /// Turns a subnormal into a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 {
            bits & self.sign()
        } else {
            bits
        }
    }

    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            _ => self.narrow_value(bits),
        }
    }

    fn narrow_value(self, bits: u64) -> f64 {
        let Exact {
            negative,
            significand,
            exponent,
        } = self.unpack(bits);
        let magnitude = match (bits & self.nan()).cmp(&self.infinity()) {
            std::cmp::Ordering::Less => {
                significand as u32 as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
            }
            std::cmp::Ordering::Equal => f64::INFINITY,
            std::cmp::Ordering::Greater => f64::NAN,
        };
        if negative { -magnitude } else { magnitude }
    }

    fn unpack(self, bits: u64) -> Exact {
        let magnitude = bits & self.nan();
        let binade = (magnitude >> self.fraction).saturating_sub(1);
        Exact {
            negative: bits & self.sign() != 0,
            significand: (magnitude - (binade << self.fraction)).into(),
            exponent: self.least_exponent() + binade as i32,
        }
    }

    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            _ if value.is_nan() => self.nan(),
            Self::F64 => value.to_bits(),
            Self::F32 if rounding == Rounding::Nearest => (value as f32).to_bits().into(),
            _ if value.is_infinite() => self.infinity() | if value < 0.0 { self.sign() } else { 0 },
            _ => self.round(Exact::from(value), rounding),
        }
    }

    pub fn round(self, value: Exact, rounding: Rounding) -> u64 {
        let sign = if value.negative { self.sign() } else { 0 };
        if value.significand == 0 {
            return sign;
        }
        let value = value.with_top_bit(125);
        let last_place = (value.exponent + 125 - self.fraction as i32).max(self.least_exponent());
        // Two more bits are kept: the half, and whether anything lies below it.
        let kept = shift_sticky(value.significand, (last_place - value.exponent - 2) as u32) as u64;
        let outwards = rounding
            == if value.negative {
                Rounding::Down
            } else {
                Rounding::Up
            };
        let nearest = rounding == Rounding::Nearest;
        let increment = if nearest {
            kept & 2 != 0 && kept & 5 != 0
        } else {
            outwards && kept & 3 != 0
        };
        // The leading bit, and any carry out of the fraction, add themselves to the exponent field.
        let binade = (last_place - self.least_exponent()) as u128;
        let magnitude = (binade << self.fraction) + u128::from(kept >> 2) + u128::from(increment);
        let largest = self.infinity() - u64::from(!nearest && !outwards);
        sign | magnitude.min(largest.into()) as u64
    }
}

/// A finite number, `significand × 2^exponent`. An inexact result has its lowest bit set, far below
/// any format's last place.
#[derive(Clone, Copy)]
pub struct Exact {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        Format::F64.unpack(value.to_bits())
    }
}

impl From<i128> for Exact {
    fn from(value: i128) -> Self {
        Self {
            negative: value < 0,
            significand: value.unsigned_abs(),
            exponent: 0,
        }
    }
}

impl Exact {
    /// Scales a significand that is not zero up to the given top bit.
    fn with_top_bit(self, bit: u32) -> Self {
        let by = bit - self.significand.ilog2();
        Self {
            significand: self.significand << by,
            exponent: self.exponent - by as i32,
            ..self
        }
    }

    pub fn product(a: f64, b: f64) -> Self {
        let (a, b) = (Self::from(a), Self::from(b));
        let significand = a.significand * b.significand;
        Self {
            negative: a.negative != b.negative,
            significand,
            exponent: a.exponent + b.exponent,
        }
    }

    /// `rounding` only settles the sign of a zero.
    pub fn plus(self, other: Self, rounding: Rounding) -> Self {
        let sum = match (self.significand, other.significand) {
            (0, _) => other,
            (_, 0) => self,
            _ => {
                let a = self.with_top_bit(124);
                let b = other.with_top_bit(124);
                let (big, small) = if (a.exponent, a.significand) > (b.exponent, b.significand) {
                    (a, b)
                } else {
                    (b, a)
                };
                let part = shift_sticky(small.significand, (big.exponent - small.exponent) as u32);
                let significand = if a.negative == b.negative {
                    big.significand + part
                } else {
                    big.significand - part
                };
                Self { significand, ..big }
            }
        };
        let cancelled = sum.significand == 0 && self.negative != other.negative;
        Self {
            negative: if cancelled {
                rounding == Rounding::Down
            } else {
                sum.negative
            },
            ..sum
        }
    }

    /// Neither may be zero.
    pub fn quotient(a: f64, b: f64) -> Self {
        let (a, b) = (Self::from(a).with_top_bit(125), Self::from(b));
        let significand =
            (a.significand / b.significand) | u128::from(a.significand % b.significand != 0);
        Self {
            negative: a.negative != b.negative,
            significand,
            exponent: a.exponent - b.exponent,
        }
    }

    /// `a` must be positive.
    pub fn root(a: f64) -> Self {
        let a = Self::from(a).with_top_bit(124);
        let square = a.significand << (a.exponent & 1);
        let root = square.isqrt();
        Self {
            negative: false,
            significand: root | u128::from(root * root != square),
            exponent: a.exponent >> 1,
        }
    }
}

/// Shifts right, and sets the lowest bit if any bit is lost.
fn shift_sticky(value: u128, by: u32) -> u128 {
    let kept = value.unbounded_shr(by);
    kept | u128::from(kept.unbounded_shl(by) != value)
}
