//! The remainder of floats, as vector code with the bits of C's `fmod`. It needs a fused
//! multiply-add in hardware.
//!
//! If `q` is `r / d` rounded and then truncated, `r − q·d` is a float, so one fused multiply-add
//! gives it exactly. While the quotient has a fraction to truncate, that is the remainder, or falls
//! short of it by `d`. A larger quotient takes several such steps, each of which removes a
//! significand's worth of its bits.

use crate::codegen::mlir::{Cmp, Elem, Val};

/// The limits of a float type.
struct Format {
    largest: f64,
    /// From here on, every float is an integer.
    whole: f64,
    /// A power of two whose cube exceeds the ratio of any two floats.
    leap: f64,
}

impl Format {
    fn of(elem: Elem) -> Self {
        if elem == Elem::F32 {
            Self {
                largest: f32::MAX.into(),
                whole: f32::EPSILON.recip().into(),
                leap: 2f64.powi(100),
            }
        } else {
            Self {
                largest: f64::MAX,
                whole: f64::EPSILON.recip(),
                leap: 2f64.powi(1000),
            }
        }
    }
}

pub(super) fn remainder<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let format = Format::of(x.elem());
    let divisor = abs(y);
    let near = brought_near(abs(x), divisor, &format);
    // An infinite divisor goes zero times, and that product must not be a NaN.
    let finite = divisor
        .cmp(Cmp::Lt, format.largest)
        .select(divisor, format.largest);
    let quotient = (near / divisor).map("math.trunc", &[]);
    let rest = less_multiple(near, quotient, finite);
    // What falls short may be subnormal, and flushed to −0. So only its sign is used.
    let falls_short = rest.to_bits().cmp(Cmp::Lt, 0);
    let rest = falls_short.select(less_multiple(near, quotient - 1.0, finite), rest);
    rest.map("math.copysign", &[x])
}

/// A value that is congruent to `dividend`, and whose quotient is small enough for one last step.
/// Ordinary arguments never enter the loop.
fn brought_near<'b>(dividend: Val<'b>, divisor: Val<'b>, format: &Format) -> Val<'b> {
    let limit = divisor * format.whole;
    let is_far = |rest| abs(rest).cmp(Cmp::Gt, limit);
    let step = |state: &[Val<'b>]| {
        let rest = state[0];
        // A multiple of the divisor, so that the quotient cannot overflow.
        let modulus = (0..2).fold(divisor, |modulus, _| {
            let larger = modulus * format.leap;
            larger.cmp(Cmp::Lt, abs(rest)).select(larger, modulus)
        });
        vec![is_far(rest).select(less_multiple(rest, rest / modulus, modulus), rest)]
    };
    let b = dividend.b;
    b.while_loop(&[dividend], |state| is_far(state[0]).any(), step)[0]
}

/// `value − trunc(quotient)·divisor`, rounded once.
fn less_multiple<'b>(value: Val<'b>, quotient: Val<'b>, divisor: Val<'b>) -> Val<'b> {
    (-quotient.map("math.trunc", &[])).fma(divisor, value)
}

fn abs(value: Val<'_>) -> Val<'_> {
    value.map("math.absf", &[])
}
