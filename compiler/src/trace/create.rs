//! Arrays from nothing: constants, indices and random numbers.

use std::sync::Arc;

use irc_ir::HostArray;
use irc_readers::program::{self, Distribution, Operation};
use ndarray::{AsArray, Dimension};

use super::operand::int;
use super::{Array, Integer, Operand, apply, attempt};
use crate::error::caller;
use crate::types::shape_to_ir;
use crate::{DType, Element};

/// # Creation
impl Array {
    /// Data that is compiled into the code: a slice, or a reference to an `ndarray` array.
    ///
    /// Every device holds all of it, and other data means other code, so large or changing data is
    /// better an argument.
    #[track_caller]
    pub fn constant<'a, T: Element, D: Dimension>(data: impl AsArray<'a, T, D>) -> Array {
        let data = data.into();
        if data.is_empty() {
            // Nested lists in a saved program could not show the extents after the first 0.
            return Self::zeros(T::DTYPE, data.shape());
        }
        let ty = irc_ir::ArrayType::new(T::DTYPE.to_ir(), &shape_to_ir(data.shape()));
        let bytes = data.iter().flat_map(bytemuck::bytes_of).copied().collect();
        let dtype = ty.dtype;
        let value = Arc::new(HostArray::from_bytes(ty, bytes));
        apply(
            Operation::Constant {
                dtype,
                value,
                shape: None,
            },
            &[],
        )
    }

    /// A constant with no dimensions, and the dtype of `value`.
    #[track_caller]
    pub fn scalar<T: Element>(value: T) -> Array {
        Self::constant(ndarray::aview0(&value))
    }

    /// `value` in `dtype`, broadcast to `shape`.
    #[track_caller]
    pub fn full(dtype: DType, shape: impl AsRef<[usize]>, value: impl Into<Operand>) -> Array {
        let shape = shape_to_ir(shape.as_ref()).to_vec();
        let literal = match value.into().0 {
            program::Operand::Value(array) => {
                return apply(Operation::Broadcast { shape }, &[array.cast(dtype).into()]);
            }
            program::Operand::Literal(literal) => literal,
        };
        let Some(value) = attempt(&caller(), |_| literal.typed(dtype.to_ir())) else {
            return Self::POISONED;
        };
        apply(
            Operation::Constant {
                dtype: dtype.to_ir(),
                value: Arc::new(value.into()),
                shape: Some(shape),
            },
            &[],
        )
    }

    /// Zeros, or for `bool`, `false`.
    #[track_caller]
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Array {
        Self::full(dtype, shape, 0)
    }

    /// Zeros of this array's dtype and shape.
    #[track_caller]
    pub fn zeros_like(self) -> Array {
        Self::zeros(self.dtype(), self.shape())
    }

    /// Each element is its own index along `axis`.
    #[track_caller]
    pub fn iota(dtype: DType, shape: impl AsRef<[usize]>, axis: impl Integer) -> Array {
        let shape = shape_to_ir(shape.as_ref()).to_vec();
        apply(
            Operation::Iota {
                dtype: dtype.to_ir(),
                shape,
                axis: Some(int(axis)),
            },
            &[],
        )
    }
}

/// A source of random arrays, which are those that `jax.random` draws from the same key, on any
/// mesh.
///
/// A key has no state: it gives the same numbers each time. [`fold_in`](Self::fold_in) derives
/// others from it.
#[derive(Clone, Debug)]
pub struct RandomKey {
    seed: u64,
    folded: Vec<Operand>,
}

impl RandomKey {
    /// As `jax.random.key(seed)`.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            folded: Vec::new(),
        }
    }

    /// An independent key for each value of an integer scalar: a step, a lane or a device.
    #[must_use]
    pub fn fold_in(&self, data: impl Into<Operand>) -> Self {
        Self {
            seed: self.seed,
            folded: [&self.folded[..], &[data.into()]].concat(),
        }
    }

    /// Floats that are uniform in [0, 1).
    #[track_caller]
    pub fn uniform(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Array {
        self.draw(Distribution::Uniform, dtype, shape.as_ref())
    }

    /// Floats that are normal, with mean 0 and variance 1.
    #[track_caller]
    pub fn normal(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Array {
        self.draw(Distribution::Normal, dtype, shape.as_ref())
    }

    #[track_caller]
    fn draw(&self, distribution: Distribution, dtype: DType, shape: &[usize]) -> Array {
        let dtype = dtype.to_ir();
        let shape = shape_to_ir(shape).to_vec();
        let seed = self.seed.into();
        apply(
            Operation::Random {
                dtype,
                shape,
                seed,
                distribution,
            },
            &self.folded,
        )
    }
}
