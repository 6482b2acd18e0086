//! Fourier transforms of the lines of strided arrays whose real and imaginary parts lie apart.
//!
//! A tile of lines is gathered into a buffer that the cache holds, transformed there by `rustfft`,
//! and scattered. Every line takes the same arithmetic, so its bits depend neither on its strides
//! nor on its neighbours.
//!
//! This crate is internal to irc. It is one of its own so that `rustfft` is compiled only once.

mod line;
mod sheet;
mod tile;
mod vector;

use self::line::LineTransform;

/// What is done to each line. The inverses divide by the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Forward,
    Inverse,
    /// From `length` real values to the first `length / 2 + 1` of their spectrum.
    RealForward,
    /// The reverse. It ignores the imaginary parts that no real line's spectrum has.
    RealInverse,
}

/// Where the real parts of some lines lie, or their imaginary parts. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct Plane {
    pub start: *mut u8,
    /// From one element of a line to the next.
    pub along: isize,
    /// From one line to the next.
    pub across: isize,
}

/// Evenly spaced lines. Each side has one plane if it is real, and two if it is complex.
#[derive(Clone, Copy, Debug)]
pub struct Sheet<'a> {
    pub lines: usize,
    pub from: &'a [Plane],
    pub to: &'a [Plane],
}

/// A transform of one kind, length and precision, which threads may share.
pub struct Plan(Precision);

enum Precision {
    Single(LineTransform<f32>),
    Double(LineTransform<f64>),
}

impl Plan {
    /// For `f32`. The length is not zero.
    pub fn single(kind: Kind, length: usize) -> Self {
        Self(Precision::Single(LineTransform::new(kind, length)))
    }

    /// For `f64`. The length is not zero.
    pub fn double(kind: Kind, length: usize) -> Self {
        Self(Precision::Double(LineTransform::new(kind, length)))
    }

    /// # Safety
    /// The sheet's elements must be aligned and of the plan's precision. Those of `from` must be
    /// readable, and those of `to` writable and this thread's alone. No line of `to` may overlap
    /// another line of either side.
    pub unsafe fn run(&self, sheet: Sheet) {
        // SAFETY: the caller vouches for the sheet.
        unsafe {
            match &self.0 {
                Precision::Single(transform) => sheet::run(transform, sheet),
                Precision::Double(transform) => sheet::run(transform, sheet),
            }
        }
    }
}

#[cfg(test)]
mod tests;
