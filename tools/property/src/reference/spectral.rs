//! How far a right FFT may lie from the interpreter's. Each result is a sum of all the elements of
//! its block, with weights of magnitude 1 before any scaling.

use std::collections::HashMap;

use irc_ir::routine::{Fft, FftKind};
use irc_ir::{ArrayType, Scalar, Shape};
use itertools::{Itertools, izip};

use super::estimate::{Estimate, UNKNOWN, spacing};

/// The roundings of the terms' magnitudes by which an FFT may be off.
const FFT_ERROR: f64 = 32.0;

/// The sums of the magnitudes and of the radii of a block's elements.
#[derive(Clone, Copy, Default)]
struct Totals {
    magnitude: f64,
    radius: f64,
}

/// The first `lanes` dimensions come before the transform's own.
pub fn radii(fft: &Fft, lanes: usize, args: &[Estimate], result: &ArrayType) -> Vec<f64> {
    let dims = fft.dims.iter().map(|dim| lanes + dim).collect_vec();
    // An argument that lanes share has an extent of 1 there.
    let block = |index: &Shape, shape: &Shape| -> Shape {
        let first = |(dim, (&i, &extent))| {
            if dims.contains(&dim) || extent == 1 {
                0
            } else {
                i
            }
        };
        izip!(index, shape).enumerate().map(first).collect()
    };
    let by_block = |arg: &Estimate| {
        let ty = arg.value.ty();
        let mut blocks = HashMap::<Shape, Totals>::new();
        for (position, index) in ty.bounds().points().enumerate() {
            let totals = blocks.entry(block(&index, &ty.shape)).or_default();
            totals.magnitude += arg.value.get(position).to_f64().abs();
            totals.radius += arg.radius(position);
        }
        blocks
    };
    let blocks = args.iter().map(by_block).collect_vec();
    let points = dims.iter().map(|&dim| result.shape[dim] as f64).product();
    let radius = |index: Shape| {
        let mut all = Totals::default();
        for (arg, blocks) in izip!(args, &blocks) {
            let totals = blocks[&block(&index, &arg.value.ty().shape)];
            all.magnitude += totals.magnitude;
            all.radius += totals.radius;
        }
        bound(fft.kind, result, points, all)
    };
    result.bounds().points().map(radius).collect()
}

fn bound(kind: FftKind, result: &ArrayType, points: f64, totals: Totals) -> f64 {
    let rounded = |x: f64| Scalar::from_f64(result.dtype, x);
    let scale = match kind {
        FftKind::Forward | FftKind::RealForward => 1.0,
        FftKind::Inverse => 1.0 / points,
        // Most frequencies also stand for their mirror images.
        FftKind::RealInverse { .. } => 2.0 / points,
    };
    // The convolution by which a prime length is transformed may pass through larger numbers.
    let largest = 16.0 * points * (totals.magnitude + totals.radius);
    if !rounded(largest).to_f64().is_finite() {
        return UNKNOWN;
    }
    let underflow = points * spacing(rounded(0.0));
    scale * totals.radius + FFT_ERROR * (spacing(rounded(scale * totals.magnitude)) + underflow)
}
