//! Numbers and booleans that have no dtype yet.

use std::fmt;

use irc_ir::{DType, Error, Result, Scalar, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Bool(bool),
    /// Exact, so that every `i64` and `u64` can be written.
    Int(i128),
    Float(f64),
    Complex {
        re: f64,
        im: f64,
    },
}

impl Literal {
    /// The value, if it is a whole number. A boolean is 0 or 1.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
            Self::Complex { .. } => None,
        }
    }

    /// The value in `dtype`. Floats may round but not overflow; any other dtype must hold it
    /// exactly.
    pub fn typed(self, dtype: DType) -> Result<Scalar> {
        if let Self::Complex { re, im } = self {
            if !dtype.is_complex() {
                let error = Error::new(format!("{self} does not fit {dtype}"));
                return Err(error.with_help("cast the array to c64 or c128"));
            }
            let part = |part| Self::Float(part).typed(dtype.real());
            return Ok(Scalar::complex(part(re)?, part(im)?));
        }
        if !dtype.is_inexact() {
            let (least, greatest) = dtype.integer_range();
            let whole = self
                .whole()
                .filter(|value| (least..=greatest).contains(value));
            ensure!(whole.is_some(), "{self} does not fit {dtype}");
            return Ok(Scalar::from_int(dtype, whole.unwrap_or_default()));
        }
        let value = match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) | Self::Complex { re: value, .. } => value,
        };
        let scalar = Scalar::from_f64(dtype, value);
        ensure!(
            scalar.to_f64().is_finite() == value.is_finite(),
            "{self} does not fit {dtype}"
        );
        Ok(scalar)
    }
}

impl From<Scalar> for Literal {
    fn from(value: Scalar) -> Self {
        match value.dtype() {
            DType::Bool => Self::Bool(value.bits() != 0),
            dtype if dtype.is_float() => Self::Float(value.to_f64()),
            dtype if dtype.is_complex() => Self::Complex {
                re: value.to_f64(),
                im: value.imag().to_f64(),
            },
            _ => Self::Int(value.to_int()),
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex { re, im } => {
                let part = |&part| Scalar::from_f64(DType::F64, part);
                Scalar::complex(part(re), part(im)).fmt(f)
            }
        }
    }
}
