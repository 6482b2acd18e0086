//! Discrete Fourier transforms.

use irc_readers::program::{Fourier, Operation};

use super::operand::{int, ints};
use super::{Array, Integer, apply};

/// # Fourier transforms
///
/// They are NumPy's `fftn`, `ifftn`, `rfftn` and `irfftn`, of any length, in single or double
/// precision. On a mesh the result is left in whatever sharding takes the fewest messages.
impl Array {
    #[track_caller]
    fn fourier(self, kind: Fourier, axes: Vec<i64>) -> Array {
        let axes = Some(axes);
        apply(Operation::Fft { kind, axes }, &[self.into()])
    }

    /// The complex spectrum along `axes`.
    #[track_caller]
    pub fn fft(self, axes: impl IntoIterator<Item = impl Integer>) -> Array {
        self.fourier(Fourier::Forward, ints(axes))
    }

    /// The inverse of [`fft`](Self::fft). It divides by the number of points.
    #[track_caller]
    pub fn ifft(self, axes: impl IntoIterator<Item = impl Integer>) -> Array {
        self.fourier(Fourier::Inverse, ints(axes))
    }

    /// The spectrum of a real array. The last of `axes` keeps `n / 2 + 1` of its `n` frequencies.
    #[track_caller]
    pub fn rfft(self, axes: impl IntoIterator<Item = impl Integer>) -> Array {
        self.fourier(Fourier::RealForward, ints(axes))
    }

    /// The inverse of [`rfft`](Self::rfft): a real array, with `length` elements along the last of
    /// `axes`.
    #[track_caller]
    pub fn irfft(
        self,
        axes: impl IntoIterator<Item = impl Integer>,
        length: impl Integer,
    ) -> Array {
        let axes = Some(ints(axes));
        let length = Some(int(length));
        apply(Operation::Irfft { axes, length }, &[self.into()])
    }
}
