//! The format's Fourier transforms.

use irc_ir::routine::FftKind;
use irc_ir::{Builder, Result, Value};

use super::dims;
use crate::program::Fourier;

pub fn fft(b: &Builder, kind: Fourier, x: Value, axes: Option<&[i64]>) -> Result<Value> {
    let kind = match kind {
        Fourier::Forward => FftKind::Forward,
        Fourier::Inverse => FftKind::Inverse,
        Fourier::RealForward => FftKind::RealForward,
    };
    b.fft(kind, x, &transformed(b, x, axes)?)
}

/// Without a `length`, the result has the even one that fits.
pub fn irfft(b: &Builder, x: Value, axes: Option<&[i64]>, length: Option<i64>) -> Result<Value> {
    let dims = transformed(b, x, axes)?;
    let frequencies = dims.last().map_or(1, |&dim| b.shape(x)[dim]);
    let length = length.unwrap_or(2 * (frequencies - 1).max(0));
    b.fft(FftKind::RealInverse { length }, x, &dims)
}

fn transformed(b: &Builder, x: Value, axes: Option<&[i64]>) -> Result<Vec<usize>> {
    let ty = b.ty(x);
    axes.map_or_else(|| Ok((0..ty.ndim()).collect()), |axes| dims(&ty, axes))
}
