//! Element types, at run time and as Rust types.

use std::fmt;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

/// A Rust type that arrays can hold: `bool`, the integers of 8 to 64 bits, `f32`, `f64`,
/// [`half`]'s two, and [`num_complex`]'s `Complex<f32>` and `Complex<f64>`.
pub trait Element: sealed::Bits + Copy + Send + Sync + 'static {
    /// The matching dtype.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Bits: bytemuck::NoUninit {
        /// A type of the same size for which any bytes are valid.
        type Raw: bytemuck::Pod;

        fn from_raw(raw: Self::Raw) -> Self;
    }
}

impl sealed::Bits for bool {
    type Raw = u8;

    fn from_raw(raw: u8) -> Self {
        raw != 0
    }
}

macro_rules! plain_bits {
    ($($ty:ty),+) => {$(
        impl sealed::Bits for $ty {
            type Raw = Self;

            fn from_raw(raw: Self) -> Self {
                raw
            }
        }
    )+};
}

plain_bits!(i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);
plain_bits!(Complex32, Complex64);

macro_rules! dtypes {
    ($($variant:ident = $ty:ident),+) => {
        /// The type of an array's elements. It never changes implicitly: see
        /// [`Array::cast`](crate::Array::cast).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($ty), "`.")] $variant),+
        }

        impl DType {
            pub(crate) fn from_ir(dtype: irc_ir::DType) -> Self {
                match dtype { $(irc_ir::DType::$variant => Self::$variant),+ }
            }

            pub(crate) fn to_ir(self) -> irc_ir::DType {
                match self { $(Self::$variant => irc_ir::DType::$variant),+ }
            }
        }

        $(impl Element for $ty {
            const DTYPE: DType = DType::$variant;
        })+
    };
}

dtypes! {
    Bool = bool, I8 = i8, I16 = i16, I32 = i32, I64 = i64, U8 = u8, U16 = u16, U32 = u32, U64 = u64,
    F16 = f16, BF16 = bf16, F32 = f32, F64 = f64, C64 = Complex32, C128 = Complex64
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_ir().fmt(f)
    }
}

pub(crate) fn to_scalar<T: Element>(value: T) -> irc_ir::Scalar {
    irc_ir::Scalar::from_le_bytes(T::DTYPE.to_ir(), bytemuck::bytes_of(&value))
}
