//! The type of an array.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{DType, Error, IndexBox, Result};

/// The most dimensions that an array may have.
pub const MAX_NDIM: usize = 32;

/// The most bytes that an array may span. The slack below `i64::MAX` keeps index arithmetic from
/// overflowing.
const MAX_BYTES: i64 = 1 << 56;

/// Extents, outermost first. They are signed, like the indices that they bound.
pub type Shape = SmallVec<[i64; 4]>;

/// A dtype and a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayType {
    pub dtype: DType,
    pub shape: Shape,
}

impl ArrayType {
    pub fn new(dtype: DType, shape: &[i64]) -> Self {
        Self {
            dtype,
            shape: shape.into(),
        }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> i64 {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn bytes(&self) -> i64 {
        self.len() * self.dtype.size() as i64
    }

    /// All of its indices.
    pub fn bounds(&self) -> IndexBox {
        IndexBox::of_shape(&self.shape)
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }

    pub fn with_shape(&self, shape: &[i64]) -> Self {
        Self::new(self.dtype, shape)
    }

    /// The real type with the same bytes: a complex array gains a last dimension for its two parts.
    pub fn interleaved(&self) -> Self {
        let mut ty = self.with_dtype(self.dtype.real());
        if self.dtype.is_complex() {
            ty.shape.push(2);
        }
        ty
    }

    /// Checks the limits on which [`len`](Self::len) and all index arithmetic rely. Every type in a
    /// graph has passed.
    pub fn check(&self) -> Result<()> {
        if self.ndim() > MAX_NDIM {
            return Err(Error::unsupported(format!(
                "{} dimensions are past the limit of {MAX_NDIM}",
                self.ndim()
            )));
        }
        if self.shape.iter().any(|&n| n < 0) {
            return Err(Error::new(format!("{self} has a negative extent")));
        }
        match self
            .shape
            .iter()
            .try_fold(self.dtype.size() as i64, |bytes, &n| {
                bytes.checked_mul(n.max(1))
            }) {
            Some(..=MAX_BYTES) => Ok(()),
            _ => Err(Error::unsupported(format!(
                "{self} is past the limit of 2^{} bytes an array",
                MAX_BYTES.ilog2()
            ))),
        }
    }
}

impl fmt::Display for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.shape.iter().format(", "))
    }
}
