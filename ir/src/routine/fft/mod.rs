//! Discrete Fourier transforms. A complex array is two arguments or results: its real parts, then
//! its imaginary parts.
//!
//! A transform of several dimensions is those of each in turn, rounded in between. So it may be cut
//! into [stages](Fft::stage) anywhere, and the bits stay the same.

mod reference;
mod transpose;

use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Block, Closure, Dimension, Rules, Signature, Transpose};
use crate::schedule::Target;
use crate::{ArrayType, DType, HostArray, Result, bail, ensure};

/// The inverses divide by the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FftKind {
    Forward,
    Inverse,
    /// Of a real array. The first dimension to be transformed keeps `n / 2 + 1` of its `n` values.
    RealForward,
    /// The reverse: the last to be transformed gets `length` real values. That step ignores the
    /// imaginary parts at frequency 0 and, if `length` is even, at `length / 2`.
    RealInverse {
        length: i64,
    },
}

impl FftKind {
    pub fn is_inverse(self) -> bool {
        matches!(self, Self::Inverse | Self::RealInverse { .. })
    }

    /// The transform in the same direction between complex arrays.
    pub fn complex(self) -> Self {
        match self.is_inverse() {
            true => Self::Inverse,
            false => Self::Forward,
        }
    }

    /// How many arguments and how many results there are.
    pub fn planes(self) -> (usize, usize) {
        match self {
            Self::Forward | Self::Inverse => (2, 2),
            Self::RealForward => (1, 2),
            Self::RealInverse { .. } => (2, 1),
        }
    }

    /// The length of the transform of a line that has `extent` elements before it.
    pub fn length(self, extent: i64) -> i64 {
        match self {
            Self::RealInverse { length } => length,
            _ => extent,
        }
    }

    /// The elements that such a line has after it.
    pub fn extent_after(self, extent: i64) -> i64 {
        match self {
            Self::RealForward => extent / 2 + 1,
            _ => self.length(extent),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fft {
    pub kind: FftKind,
    /// In the order in which they are transformed.
    pub dims: Vec<usize>,
}

impl Fft {
    /// The transforms along these positions of `dims` alone.
    pub fn stage(&self, positions: Range<usize>) -> Self {
        let has_real_side = match self.kind.is_inverse() {
            true => positions.end == self.dims.len(),
            false => positions.start == 0,
        };
        Self {
            kind: match has_real_side {
                true => self.kind,
                false => self.kind.complex(),
            },
            dims: self.dims[positions].to_vec(),
        }
    }

    /// Each dimension in turn, with what is done along it.
    pub fn steps(&self) -> impl Iterator<Item = (usize, FftKind)> {
        (0..self.dims.len()).map(|k| (self.dims[k], self.stage(k..k + 1).kind))
    }

    fn result_type(&self, arg: &ArrayType) -> Result<ArrayType> {
        ensure!(
            matches!(arg.dtype, DType::F32 | DType::F64),
            "an FFT is in single or double precision, not {}",
            arg.dtype
        );
        ensure!(!self.dims.is_empty(), "an FFT needs an axis");
        ensure!(self.dims.iter().all_unique(), "an axis is named twice");
        let mut result = arg.clone();
        for (dim, kind) in self.steps() {
            let Some(&extent) = arg.shape.get(dim) else {
                bail!("axis {dim} is out of range for {arg}")
            };
            let length = kind.length(extent);
            ensure!(length > 0, "the FFT along axis {dim} has length {length}");
            if let FftKind::RealInverse { .. } = kind {
                let wanted = length / 2 + 1;
                ensure!(
                    extent == wanted,
                    "{length} real values come from {wanted} frequencies, but axis {dim} has \
                     {extent}"
                );
            }
            result.shape[dim] = kind.extent_after(extent);
        }
        Ok(result)
    }
}

impl Rules for Fft {
    fn signature(&self, args: &[&ArrayType]) -> Result<Signature> {
        let (arg_count, result_count) = self.kind.planes();
        ensure!(
            args.len() == arg_count && args.iter().all_equal(),
            "takes {arg_count} arrays of one type"
        );
        let result = self.result_type(args[0])?;
        let dimension = |dim: usize| match self.dims.contains(&dim) {
            true => Dimension::Whole,
            false => Dimension::Batch(dim - self.dims.iter().filter(|&&whole| whole < dim).count()),
        };
        let dimensions = (0..result.ndim()).map(dimension).collect_vec();
        Ok(Signature {
            result_types: vec![result; result_count],
            args: vec![dimensions.clone(); arg_count],
            results: vec![dimensions; result_count],
        })
    }

    fn eval(&self, args: Vec<Block>, _: &[Closure]) -> Result<Vec<HostArray>> {
        let planes = args.into_iter().map(|block| block.data).collect_vec();
        let step = |planes: Vec<_>, (dim, kind)| reference::along(&planes, dim, kind);
        Ok(self.steps().fold(planes, step))
    }

    fn works_in_place(&self) -> bool {
        matches!(self.kind, FftKind::Forward | FftKind::Inverse)
    }

    /// cuFFT works on a packed copy, and only a complex transform of one dimension needs no second.
    fn scratch_bytes(&self, target: Target, shards: &[ArrayType]) -> i64 {
        let copies = match target {
            Target::Cuda if self.works_in_place() && self.dims.len() == 1 => 1,
            Target::Cuda => 2,
            Target::Cpu => 0,
        };
        let bytes = shards.iter().map(ArrayType::bytes);
        bytes.fold(0, i64::saturating_add).saturating_mul(copies)
    }

    fn transpose(&self, args: &[&ArrayType]) -> Result<Option<Transpose>> {
        let graph = transpose::graph(self, args[0], &self.result_type(args[0])?)?;
        Ok(Some(Transpose {
            coefficients: 0,
            graph,
        }))
    }
}

impl fmt::Display for Fft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match self.kind {
            FftKind::Forward => "fft",
            FftKind::Inverse => "ifft",
            FftKind::RealForward => "rfft",
            FftKind::RealInverse { .. } => "irfft",
        };
        write!(f, "{name} dims={:?}", self.dims)
    }
}
