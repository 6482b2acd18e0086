//! Fourier transforms of real and complex arrays, as calls on their parts.

use super::{Builder, Value};
use crate::routine::{Fft, FftKind, Routine};
use crate::{DType, Result, ensure};

impl Builder {
    /// NumPy's `fftn` and its kin. A real transform halves the last of `dims`.
    pub fn fft(&self, kind: FftKind, x: Value, dims: &[usize]) -> Result<Value> {
        let ty = self.ty(x);
        let planes = if kind == FftKind::RealForward {
            ensure!(
                !ty.dtype.is_complex(),
                "takes real floats, not {}",
                ty.dtype
            );
            vec![x]
        } else if ty.dtype.is_complex() {
            vec![self.real(x)?, self.imag(x)?]
        } else {
            vec![x, self.zeros(&ty)?]
        };
        let dims = order(kind, dims);
        let results = self.call(Routine::Fft(Fft { kind, dims }), &planes)?;
        match results[..] {
            [re, im] => self.complex(re, im),
            _ => Ok(results[0]),
        }
    }

    /// Where half the spectrum of `length` real values along `dim` has left out a mirror image.
    pub fn is_paired_frequency(&self, shape: &[i64], dim: usize, length: i64) -> Result<Value> {
        let frequency = self.iota(DType::I64, shape, dim)?;
        let is_positive = self.gt(frequency, self.index(0)?)?;
        let is_below_nyquist = self.lt(frequency, self.index((length + 1) / 2)?)?;
        self.and(is_positive, is_below_nyquist)
    }
}

/// A forward transform starts with the last dimension, which is seldom split, and an inverse ends
/// there. The order decides the bits, so the mesh has no say in it.
fn order(kind: FftKind, dims: &[usize]) -> Vec<usize> {
    let mut order = dims.to_vec();
    let halved = usize::from(kind != kind.complex());
    order[..dims.len().saturating_sub(halved)].sort();
    if !kind.is_inverse() {
        order.reverse();
    }
    order
}
