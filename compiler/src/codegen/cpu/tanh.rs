//! The hyperbolic tangent, as vector code within three units in the last place. It needs a fused
//! multiply-add in hardware.
//!
//! libmvec's looks its coefficients up for each lane, which takes several times as long. This one is
//! `m / (m + 2)`, where `m = exp(2|x|) − 1` has no cancellation.

use std::f64::consts::{LN_2, LOG2_E};

use itertools::Itertools;

use crate::codegen::mlir::{Cmp, Elem, Val};

/// What `LN_2` lacks of the logarithm.
const LN_2_REST: f64 = 2.3190468138462996e-17;

/// From here on, the tangent rounds to 1.
const SATURATED: f64 = 20.0;

struct Format {
    fraction_bits: i64,
    /// The last power of the series for `exp` that counts.
    degree: i32,
    /// The logarithm of 2, as the sum of two of its floats.
    ln_2: [f64; 2],
}

impl Format {
    fn of(elem: Elem) -> Self {
        if elem == Elem::F32 {
            let rounded = f64::from(LN_2 as f32);
            Self {
                fraction_bits: 23,
                degree: 8,
                ln_2: [rounded, LN_2 - rounded],
            }
        } else {
            Self {
                fraction_bits: 52,
                degree: 13,
                ln_2: [LN_2, LN_2_REST],
            }
        }
    }
}

pub(super) fn tanh(x: Val<'_>) -> Val<'_> {
    let size = x.map("math.absf", &[]);
    // A NaN compares false, and so goes through.
    let size = (size.cmp(Cmp::Gt, SATURATED)).select(x.b.float(x.ty, SATURATED), size);
    let m = exp_minus_one(size + size);
    (m / (m + 2.0)).map("math.copysign", &[x])
}

/// For a `t` that is neither negative nor large. It is `k·ln 2 + r`, with a whole `k` and a small `r`.
fn exp_minus_one(t: Val<'_>) -> Val<'_> {
    let format = Format::of(t.elem());
    // Floats from here to twice it are 1 apart, so the sum has `k` in its lowest bits.
    let shifter = 2f64.powi(format.fraction_bits as i32);
    let shifted = t.fma(constant(t, LOG2_E), constant(t, shifter));
    let k = shifted - shifter;
    let r = (format.ln_2.iter()).fold(t, |rest, &part| k.fma(constant(t, -part), rest));
    let exponent = shifted.to_bits() << format.fraction_bits;
    let two_to_k = (exponent + constant(t, 1.0).to_bits()).bitcast(t.elem());

    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let coefficients = (2..=format.degree).map(|n| constant(t, factorial(n).recip()));
    let small = polynomial(coefficients.collect(), r).fma(r * r, r);
    small.fma(two_to_k, two_to_k - 1.0)
}

/// Estrin's scheme, whose products wait less for each other than Horner's. The constant term comes
/// first.
fn polynomial<'b>(coefficients: Vec<Val<'b>>, x: Val<'b>) -> Val<'b> {
    if let [only] = coefficients[..] {
        return only;
    }
    let pairs = coefficients.chunks(2).map(|pair| match *pair {
        [low, high] => high.fma(x, low),
        _ => pair[0],
    });
    polynomial(pairs.collect_vec(), x * x)
}

fn constant(like: Val<'_>, value: f64) -> Val<'_> {
    like.b.float(like.ty, value)
}
