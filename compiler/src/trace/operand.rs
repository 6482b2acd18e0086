//! What ops accept beside arrays: numbers, and integers of any usual type.

use irc_ir::Result;
use irc_readers::program::{self, Literal, Var};
use num_complex::Complex64;

use super::{Array, Trace};

/// An integer of any usual type, so that extents (`usize`) and negative axes or bounds need no
/// casts.
pub trait Integer: sealed::Wide + Copy {}

mod sealed {
    pub trait Wide {
        fn wide(self) -> i128;
    }
}

macro_rules! integers {
    ($($ty:ty),+) => {$(
        impl Integer for $ty {}

        impl sealed::Wide for $ty {
            fn wide(self) -> i128 {
                self as i128
            }
        }
    )+};
}

integers!(i32, i64, isize, u32, u64, usize);

/// One too large for `i64` stays too large, for the op to refuse.
pub(super) fn int(value: impl Integer) -> i64 {
    value.wide().try_into().unwrap_or(i64::MAX)
}

pub(super) fn ints(values: impl IntoIterator<Item = impl Integer>) -> Vec<i64> {
    values.into_iter().map(int).collect()
}

/// An [`Array`], or an `f64`, `Complex<f64>`, [`Integer`] or `bool` that takes the dtype of the arrays beside it
/// and must fit it.
///
/// Ops convert for you. Only a list that mixes the kinds needs `.into()`.
#[derive(Clone, Copy, Debug)]
pub struct Operand(pub(super) program::Operand<Array>);

impl Operand {
    pub(super) fn resolve(self, trace: &Trace) -> Result<program::Operand<Var>> {
        Ok(match self.0 {
            program::Operand::Value(array) => program::Operand::Value(trace.var(array)?),
            program::Operand::Literal(literal) => program::Operand::Literal(literal),
        })
    }
}

impl From<Array> for Operand {
    fn from(array: Array) -> Self {
        Self(program::Operand::Value(array))
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self(program::Operand::Literal(Literal::Float(value)))
    }
}

impl From<Complex64> for Operand {
    fn from(Complex64 { re, im }: Complex64) -> Self {
        Self(program::Operand::Literal(Literal::Complex { re, im }))
    }
}

impl From<bool> for Operand {
    fn from(value: bool) -> Self {
        Self(program::Operand::Literal(Literal::Bool(value)))
    }
}

impl<I: Integer> From<I> for Operand {
    fn from(value: I) -> Self {
        Self(program::Operand::Literal(Literal::Int(value.wide())))
    }
}

/// `first`, then `rest`.
pub(super) fn operands(
    first: &[Operand],
    rest: impl IntoIterator<Item = impl Into<Operand>>,
) -> Vec<Operand> {
    first
        .iter()
        .copied()
        .chain(rest.into_iter().map(Into::into))
        .collect()
}
