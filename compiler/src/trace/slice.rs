//! Slices whose bounds are known while tracing.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use irc_ir::{ArrayType, Result, ensure};
use irc_readers::program::{self, Operation};
use itertools::Itertools;

use super::operand::int;
use super::{Array, Integer, Operand, apply, attempt};
use crate::DType;
use crate::error::caller;
use crate::types::extents;

/// One [`Slice`] for each dimension: a range, `range;step`, or an index, which drops the dimension.
///
/// Negative bounds count from the end, so `s![1..-1, ..;2, -1]` is NumPy's `[1:-1, ::2, -1]`.
/// Unlike there, a bound out of range and a start beyond its stop are errors, and a step is at
/// least 1.
#[macro_export]
macro_rules! s {
    ($($range:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let slices = [$($crate::Slice::from($range)$(.step($step))?),*];
        slices
    }};
}

/// A part of one dimension, made from a range or an index. [`s!`] makes a list of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// With `is_index`, the index.
    start: i64,
    stop: Option<i64>,
    step: i64,
    is_index: bool,
}

impl Slice {
    const ALL: Self = Self {
        start: 0,
        stop: None,
        step: 1,
        is_index: false,
    };

    /// Only every `step`th element, from the first.
    #[must_use]
    pub fn step(self, step: impl Integer) -> Self {
        Self {
            step: int(step),
            ..self
        }
    }

    /// The first index, and one beyond the last, in a dimension of extent `n`.
    fn bounds(self, n: i64) -> Result<(i64, i64)> {
        let position = |bound: i64| if bound < 0 { bound + n } else { bound };
        let start = self.start;
        let stop = self.stop.unwrap_or(n);
        ensure!(
            self.step >= 1,
            "the step must be at least 1, not {}",
            self.step
        );
        if self.is_index {
            ensure!(
                (-n..n).contains(&start),
                "the index {start} is out of range"
            );
            return Ok((position(start), position(start) + 1));
        }
        ensure!(
            [start, stop].iter().all(|bound| (-n..=n).contains(bound)),
            "{start}..{stop} is out of range"
        );
        ensure!(
            position(start) <= position(stop),
            "{start}..{stop} ends before it starts"
        );
        Ok((position(start), position(stop)))
    }
}

impl<I: Integer> From<I> for Slice {
    fn from(index: I) -> Self {
        Self {
            start: int(index),
            is_index: true,
            ..Self::ALL
        }
    }
}

impl<I: Integer> From<Range<I>> for Slice {
    fn from(range: Range<I>) -> Self {
        Self {
            start: int(range.start),
            stop: Some(int(range.end)),
            ..Self::ALL
        }
    }
}

impl<I: Integer> From<RangeFrom<I>> for Slice {
    fn from(range: RangeFrom<I>) -> Self {
        Self {
            start: int(range.start),
            ..Self::ALL
        }
    }
}

impl<I: Integer> From<RangeTo<I>> for Slice {
    fn from(range: RangeTo<I>) -> Self {
        Self {
            stop: Some(int(range.end)),
            ..Self::ALL
        }
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::ALL
    }
}

/// Slices that fit an array.
struct Window {
    dtype: DType,
    bounds: Vec<(i64, i64)>,
    steps: Option<Vec<Option<i64>>>,
    /// With an extent of 1 for each index.
    full_shape: Vec<i64>,
    shape: Vec<i64>,
}

impl Window {
    /// `None` after a mistake.
    #[track_caller]
    fn of(op: &str, array: Array, slices: &[Slice]) -> Option<Self> {
        attempt(&caller(), |trace| {
            trace
                .ty(array)
                .and_then(|ty| Self::new(&ty, slices))
                .map_err(|e| e.context(op))
        })
    }

    fn new(ty: &ArrayType, slices: &[Slice]) -> Result<Self> {
        ensure!(
            slices.len() == ty.ndim(),
            "{ty} needs {} ranges or indices, not {}",
            ty.ndim(),
            slices.len()
        );
        let in_dim = |dim: usize| {
            slices[dim]
                .bounds(ty.shape[dim])
                .map_err(|error| error.context(format_args!("axis {dim} of {ty}")))
        };
        let bounds: Vec<_> = (0..ty.ndim()).map(in_dim).try_collect()?;
        let count = |(&(start, stop), slice): (&(i64, i64), &Slice)| {
            (stop - start - 1).div_euclid(slice.step) + 1
        };
        let full_shape = bounds.iter().zip(slices).map(count).collect_vec();
        let shape = full_shape
            .iter()
            .zip(slices)
            .filter(|(_, slice)| !slice.is_index)
            .map(|(&n, _)| n)
            .collect();
        let steps = slices
            .iter()
            .any(|slice| slice.step > 1)
            .then(|| slices.iter().map(|s| Some(s.step)).collect());
        Ok(Self {
            dtype: DType::from_ir(ty.dtype),
            bounds,
            steps,
            full_shape,
            shape,
        })
    }
}

/// # Slices
impl Array {
    /// The part that [`s!`] describes.
    #[track_caller]
    pub fn slice(self, slices: impl AsRef<[Slice]>) -> Array {
        let Some(window) = Window::of("slice", self, slices.as_ref()) else {
            return Self::POISONED;
        };
        let (start, stop) = window
            .bounds
            .iter()
            .map(|&(start, stop)| (Some(start), Some(stop)))
            .unzip();
        let part = apply(
            Operation::Slice {
                start,
                stop,
                step: window.steps,
            },
            &[self.into()],
        );
        if window.shape == window.full_shape {
            part
        } else {
            part.reshape(window.shape)
        }
    }

    /// With that part replaced by `values`, which are broadcast to its shape.
    #[track_caller]
    pub fn with_slice(self, slices: impl AsRef<[Slice]>, values: impl Into<Operand>) -> Array {
        let Some(window) = Window::of("with_slice", self, slices.as_ref()) else {
            return Self::POISONED;
        };
        let values = values.into();
        let shape = extents(&window.shape);
        let values = match values.0 {
            program::Operand::Value(array) if array.shape() == shape => array,
            program::Operand::Value(array) => array.broadcast(shape),
            program::Operand::Literal(_) => Self::full(window.dtype, shape, values),
        };
        let values = if window.shape == window.full_shape {
            values
        } else {
            values.reshape(window.full_shape)
        };
        let start = window.bounds.iter().map(|&(start, _)| start).collect();
        apply(
            Operation::UpdateSlice {
                start,
                step: window.steps,
            },
            &[self.into(), values.into()],
        )
    }
}
