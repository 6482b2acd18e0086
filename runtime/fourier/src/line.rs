//! The transform of one line, held as *words*: reals, or real and imaginary parts in turn.
//!
//! A real line of even length is taken as a complex one of half the length, whose spectrum is
//! those of the even and the odd elements tangled together. One of odd length is made complex.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftPlanner};

use crate::Kind;
use crate::vector::Real;

pub struct LineTransform<T> {
    kind: Kind,
    length: usize,
    complex: Arc<dyn Fft<T>>,
    /// For a real line of even length, the weights of [`untangle`].
    weights: Option<Vec<Complex<T>>>,
}

impl<T: Real> LineTransform<T> {
    pub fn new(kind: Kind, length: usize) -> Self {
        let (direction, sign) = match kind {
            Kind::Forward | Kind::RealForward => (FftDirection::Forward, -1.0),
            Kind::Inverse | Kind::RealInverse => (FftDirection::Inverse, 1.0),
        };
        let is_real = matches!(kind, Kind::RealForward | Kind::RealInverse);
        let is_halved = is_real && length.is_multiple_of(2);
        let complex_length = if is_halved { length / 2 } else { length };
        let weight = |k: usize| {
            let (sin, cos) = (TAU * k as f64 / length as f64).sin_cos();
            Complex::new(T::nearest((1.0 - sin) / 2.0), T::nearest(sign * cos / 2.0))
        };
        Self {
            kind,
            length,
            complex: FftPlanner::new().plan_fft(complex_length, direction),
            weights: is_halved.then(|| (1..complex_length).map(weight).collect()),
        }
    }

    /// The words of a line before and after.
    pub fn words(&self) -> (usize, usize) {
        let half_spectrum = 2 * (self.length / 2 + 1);
        match self.kind {
            Kind::Forward | Kind::Inverse => (2 * self.length, 2 * self.length),
            Kind::RealForward => (self.length, half_spectrum),
            Kind::RealInverse => (half_spectrum, self.length),
        }
    }

    pub fn scratch_words(&self) -> usize {
        let in_place = self.complex.get_inplace_scratch_len();
        let out_of_place = self.complex.get_outofplace_scratch_len();
        2 * (self.complex.len() + in_place.max(out_of_place))
    }

    /// What the result of [`apply`](Self::apply) has yet to be multiplied by.
    pub fn scale(&self) -> T {
        match self.kind {
            Kind::Forward | Kind::RealForward => T::one(),
            Kind::Inverse | Kind::RealInverse => T::nearest(1.0 / self.complex.len() as f64),
        }
    }

    /// `line` has room for the longer of its two forms.
    #[inline(always)]
    pub fn apply(&self, line: &mut [T], scratch: &mut [T]) {
        let (spare, scratch) = pairs(scratch).split_at_mut(self.complex.len());
        match (self.kind, &self.weights) {
            (Kind::Forward | Kind::Inverse, _) => {
                self.complex.process_with_scratch(pairs(line), scratch)
            }
            (Kind::RealForward, Some(weights)) => {
                self.forward_even(pairs(line), weights, spare, scratch)
            }
            (Kind::RealInverse, Some(weights)) => {
                self.inverse_even(pairs(line), weights, spare, scratch)
            }
            (Kind::RealForward, None) => self.forward_odd(line, spare, scratch),
            (Kind::RealInverse, None) => self.inverse_odd(line, spare, scratch),
        }
    }

    #[inline(always)]
    fn forward_even(
        &self,
        line: &mut [Complex<T>],
        weights: &[Complex<T>],
        tangled: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        let half = tangled.len();
        self.complex
            .process_outofplace_with_scratch(&mut line[..half], tangled, scratch);
        line[0] = Complex::from(tangled[0].re + tangled[0].im);
        line[half] = Complex::from(tangled[0].re - tangled[0].im);
        untangle(&tangled[1..], weights, &mut line[1..half]);
    }

    #[inline(always)]
    fn inverse_even(
        &self,
        line: &mut [Complex<T>],
        weights: &[Complex<T>],
        tangled: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        let half = tangled.len();
        let constant = line[0].re * T::nearest(0.5);
        let alternating = line[half].re * T::nearest(0.5);
        tangled[0] = Complex::new(constant + alternating, constant - alternating);
        untangle(&line[1..half], weights, &mut tangled[1..]);
        self.complex
            .process_outofplace_with_scratch(tangled, &mut line[..half], scratch);
    }

    fn forward_odd(&self, line: &mut [T], whole: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        for (element, &value) in whole.iter_mut().zip(&*line) {
            *element = Complex::from(value);
        }
        self.complex.process_with_scratch(whole, scratch);
        whole[0].im = T::zero();
        pairs(line).copy_from_slice(&whole[..=self.length / 2]);
    }

    fn inverse_odd(&self, line: &mut [T], whole: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        whole[0] = Complex::from(line[0]);
        for (k, &element) in pairs(line).iter().enumerate().skip(1) {
            whole[k] = element;
            whole[self.length - k] = element.conj();
        }
        self.complex.process_with_scratch(whole, scratch);
        for (value, element) in line.iter_mut().zip(whole) {
            *value = element.re;
        }
    }
}

/// Blends each element with the conjugate of its mirror image. Conjugate weights undo it.
#[inline(always)]
fn untangle<T: Real>(from: &[Complex<T>], weights: &[Complex<T>], to: &mut [Complex<T>]) {
    let mirrored = from.iter().zip(from.iter().rev());
    for ((result, weight), (element, mirror)) in to.iter_mut().zip(weights).zip(mirrored) {
        let image = mirror.conj();
        *result = image + weight * (element - image);
    }
}

#[inline(always)]
fn pairs<T: Real>(words: &mut [T]) -> &mut [Complex<T>] {
    // SAFETY: `Complex<T>` is `repr(C)`, and is two of `T`.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), words.len() / 2) }
}
