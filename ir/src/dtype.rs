//! Element types, and single elements held by their bits.

use std::cmp::Ordering;
use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 8-bit integer.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// IEEE half precision. Each op computes in `f32` and rounds.
    F16,
    /// The upper half of an `f32`. Each op computes in `f32` and rounds.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

use DType::*;

impl DType {
    /// Every dtype.
    pub const ALL: [DType; 13] = [
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64,
    ];

    /// The name that programs use.
    pub fn name(self) -> &'static str {
        [
            "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32",
            "f64",
        ][self as usize]
    }

    /// The bytes of one element in memory.
    pub fn size(self) -> usize {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// The bits of one element in memory.
    pub fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is `f16` or `bf16`.
    pub fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// Whether this is a signed or unsigned integer type; `bool` is neither.
    pub fn is_integer(self) -> bool {
        self != Bool && !self.is_float()
    }

    /// The type that sums and products of this one are kept in: `f32` for halves, else itself.
    pub fn accumulator(self) -> DType {
        if self.is_half() { F32 } else { self }
    }

    /// The unsigned integer type of the same size.
    pub fn unsigned(self) -> DType {
        [U8, U16, U32, U64][self.size().ilog2() as usize]
    }

    /// The least and greatest values of an integer type or of `bool`.
    pub fn integer_range(self) -> (i128, i128) {
        match self {
            Bool => (0, 1),
            _ if self.is_signed() => (-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One element. Equality is by bits, so NaN equals itself and −0 differs from +0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Keeps the low bits that `dtype` has; a `bool` is true if any of its eight is set.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - dtype.bits()));
        Self {
            dtype,
            bits: if dtype == Bool {
                u64::from(bits != 0)
            } else {
                bits
            },
        }
    }

    /// Converts as `cast` does: to the nearest float, or truncating and saturating, with NaN giving
    /// 0.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let odd = || {
            let nearest = value as f32;
            let order = value.abs().partial_cmp(&nearest.abs().into());
            round_to_odd(nearest, order.unwrap_or(Ordering::Equal))
        };
        let bits = match dtype {
            Bool => u64::from(value != 0.0),
            F16 => f16::from_f32(odd()).to_bits().into(),
            BF16 => bf16::from_f32(odd()).to_bits().into(),
            F32 => (value as f32).to_bits().into(),
            F64 => value.to_bits(),
            _ => (value as i128).clamp(dtype.integer_range().0, dtype.integer_range().1) as u64,
        };
        Self::from_bits(dtype, bits)
    }

    /// Converts as `cast` does: to the nearest float, or wrapping.
    pub fn from_int(dtype: DType, value: i128) -> Self {
        match dtype {
            Bool => Self::from(value != 0),
            F64 => Self::from_f64(dtype, value as f64),
            F32 => Self::from_f64(dtype, f64::from(value as f32)),
            F16 | BF16 => {
                let nearest = value as f32;
                let order = value.unsigned_abs().cmp(&(nearest.abs() as u128));
                Self::from_f64(dtype, round_to_odd(nearest, order).into())
            }
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    pub fn zero(dtype: DType) -> Self {
        Self { dtype, bits: 0 }
    }

    pub fn one(dtype: DType) -> Self {
        Self::from_int(dtype, 1)
    }

    /// The least value: −∞ for floats.
    pub fn lowest(dtype: DType) -> Self {
        if dtype == Bool {
            Self::from(false)
        } else {
            Self::from_f64(dtype, f64::NEG_INFINITY)
        }
    }

    /// The greatest value: +∞ for floats.
    pub fn highest(dtype: DType) -> Self {
        Self::from_f64(dtype, f64::INFINITY)
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The bits in memory, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// Exact for floats; the nearest value for integers.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            F16 => f16::from_bits(self.bits as u16).to_f64(),
            BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            F32 => f32::from_bits(self.bits as u32).into(),
            F64 => f64::from_bits(self.bits),
            _ => self.to_int() as f64,
        }
    }

    /// Exact for integers and `bool`; floats are truncated.
    pub fn to_int(self) -> i128 {
        let spare = 64 - self.dtype.bits();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => (((self.bits << spare) as i64) >> spare).into(),
            _ => self.bits.into(),
        }
    }

    /// The `cast` op.
    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype.is_float() {
            Self::from_f64(dtype, self.to_f64())
        } else {
            Self::from_int(dtype, self.to_int())
        }
    }
}

/// Of the two `f32` around a number, the one whose last bit is set; or the number, if it is an
/// `f32`. That is never a tie of a narrower format unless the number is, so rounding it again gives
/// what one rounding would. `order` compares the number's magnitude with that of `nearest`.
fn round_to_odd(nearest: f32, order: Ordering) -> f32 {
    match order {
        Ordering::Equal => nearest,
        Ordering::Less => f32::from_bits((nearest.to_bits() - 1) | 1),
        Ordering::Greater => f32::from_bits(nearest.to_bits() | 1),
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self {
            dtype: Bool,
            bits: value.into(),
        }
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self {
            dtype: I64,
            bits: value as u64,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.dtype {
            Bool => write!(f, "{}", self.bits != 0),
            F64 => write!(f, "{:?}", self.to_f64()),
            F16 | BF16 | F32 => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_int()),
        }
    }
}
