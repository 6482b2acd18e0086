//! The reference value of an FFT along one dimension: textbook arithmetic in `f64`, rounded once.

use std::f64::consts::TAU;

use itertools::{Itertools, iproduct};

use super::FftKind;
use crate::{HostArray, Scalar};

/// A real part and an imaginary part.
type Complex = [f64; 2];

pub(super) fn along(planes: &[HostArray], dim: usize, kind: FftKind) -> Vec<HostArray> {
    let mut ty = planes[0].ty().clone();
    let before = ty.shape[dim] as usize;
    let length = kind.length(ty.shape[dim]) as usize;
    ty.shape[dim] = kind.extent_after(ty.shape[dim]);
    let after = ty.shape[dim] as usize;
    let outer = ty.shape[..dim].iter().product::<i64>() as usize;
    let inner = ty.shape[dim + 1..].iter().product::<i64>() as usize;

    let mut results = vec![[0.0; 2]; ty.len() as usize];
    let roots = roots_of_unity(length, kind.is_inverse());
    for (i, j) in iproduct!(0..outer, 0..inner) {
        let element = |k: usize| {
            let value = |plane: &HostArray| plane.get((i * before + k) * inner + j).to_f64();
            [value(&planes[0]), planes.get(1).map_or(0.0, value)]
        };
        let line = of_line((0..before).map(element).collect(), kind, &roots);
        for k in 0..after {
            results[(i * after + k) * inner + j] = line[k];
        }
    }
    let plane = |part: usize| {
        let rounded = results.iter().map(|z| Scalar::from_f64(ty.dtype, z[part]));
        HostArray::from_elements(ty.clone(), rounded)
    };
    (0..kind.planes().1).map(plane).collect()
}

fn of_line(mut line: Vec<Complex>, kind: FftKind, roots: &[Complex]) -> Vec<Complex> {
    let length = roots.len();
    // The spectrum of a real line is real at each frequency that is its own mirror image.
    let make_hermitian = |spectrum: &mut [Complex]| {
        let own_images = (0..=length / 2).filter(|k| (2 * k).is_multiple_of(length));
        own_images.for_each(|k| spectrum[k][1] = 0.0);
    };
    if let FftKind::RealInverse { .. } = kind {
        make_hermitian(&mut line);
        for k in line.len()..length {
            let [re, im] = line[length - k];
            line.push([re, -im]);
        }
    }
    let mut result = sums(&line, roots);
    if kind == FftKind::RealForward {
        make_hermitian(&mut result);
    }
    if kind.is_inverse() {
        let parts = result.as_flattened_mut().iter_mut();
        parts.for_each(|part| *part /= length as f64);
    }
    result
}

fn roots_of_unity(length: usize, is_inverse: bool) -> Vec<Complex> {
    let turn = if is_inverse { TAU } else { -TAU };
    let root = |k: usize| {
        // Angles nearer to zero are rounded less.
        let nearest = k as f64 - if 2 * k > length { length as f64 } else { 0.0 };
        let (sin, cos) = libm::sincos(turn * nearest / length as f64);
        [cos, sin]
    };
    (0..length).map(root).collect()
}

/// `result[k] = Σ line[j] · ω^(j·k)`, by Cooley and Tukey's recursion on the least prime factor.
/// The line's length divides that of `roots`.
fn sums(line: &[Complex], roots: &[Complex]) -> Vec<Complex> {
    let length = line.len();
    let Some(factor) = (2..=length).find(|&factor| length.is_multiple_of(factor)) else {
        return line.to_vec();
    };
    let decimated = |first: usize| line[first..].iter().copied().step_by(factor).collect_vec();
    let parts = (0..factor).map(|first| sums(&decimated(first), roots));
    let parts = parts.collect_vec();
    let element = |k: usize| {
        let mut sum = [0.0; 2];
        for (first, part) in parts.iter().enumerate() {
            let [re, im] = part[k % part.len()];
            let [cos, sin] = roots[first * k % length * (roots.len() / length)];
            sum[0] += re * cos - im * sin;
            sum[1] += re * sin + im * cos;
        }
        sum
    };
    (0..length).map(element).collect()
}
