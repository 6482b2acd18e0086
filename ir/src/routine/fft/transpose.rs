//! The transpose of an FFT, as a linear map between real arrays.
//!
//! It takes the dimensions in the opposite order, so on a mesh it retraces the FFT's own path.

use itertools::Itertools;

use super::{Fft, FftKind};
use crate::routine::Routine;
use crate::{ArrayType, Builder, Graph, Result, Scalar, Value};

pub(super) fn graph(fft: &Fft, arg: &ArrayType, result: &ArrayType) -> Result<Graph> {
    let b = Builder::new();
    let params = (0..fft.kind.planes().1).map(|_| b.param(result.clone()));
    let params: Vec<_> = params.try_collect()?;
    let retraced = |kind, args: &[Value]| {
        let dims = fft.dims.iter().rev().copied().collect();
        b.call(Routine::Fft(Fft { kind, dims }), args)
    };
    let points = |real: &ArrayType| fft.dims.iter().map(|&dim| real.shape[dim] as f64).product();
    let results = match fft.kind {
        // The matrix is symmetric, so this is its conjugate: the same map with the parts swapped.
        FftKind::Forward | FftKind::Inverse => {
            let swapped = retraced(fft.kind, &[params[1], params[0]])?;
            vec![swapped[1], swapped[0]]
        }
        FftKind::RealForward => {
            let dim = fft.dims[0];
            let length = arg.shape[dim];
            let points: f64 = points(arg);
            let weighted = weigh(&b, &params, dim, length, [points, points / 2.0])?;
            retraced(FftKind::RealInverse { length }, &weighted)?
        }
        FftKind::RealInverse { length } => {
            let dim = fft.dims[fft.dims.len() - 1];
            let points: f64 = points(result);
            let spectrum = retraced(FftKind::RealForward, &params)?;
            weigh(&b, &spectrum, dim, length, [1.0 / points, 2.0 / points])?
        }
    };
    b.finish(&results)
}

/// Half a spectrum times `paired` where a frequency also stands for its mirror image, and times
/// `single` elsewhere.
fn weigh(
    b: &Builder,
    planes: &[Value],
    dim: usize,
    length: i64,
    [single, paired]: [f64; 2],
) -> Result<Vec<Value>> {
    let ty = b.ty(planes[0]);
    let weight = |value| b.constant(Scalar::from_f64(ty.dtype, value));
    let is_paired = b.is_paired_frequency(&ty.shape, dim, length)?;
    let weights = b.select(is_paired, weight(paired)?, weight(single)?)?;
    planes.iter().map(|&plane| b.mul(plane, weights)).collect()
}
