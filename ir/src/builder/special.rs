//! The inverse error function, by Giles's polynomials ("Approximating the erfinv function", 2011).
//!
//! XLA uses the same ones, so normal samples agree with JAX's to rounding.

use itertools::Itertools;

use super::{Builder, Value};
use crate::{DType, Result, ScalarOp, ensure};

/// The polynomial for `w = −log(1 − x²)` below a bound. It is in `w − centre` for the first range,
/// and in `√w − centre` for the others.
struct Range {
    below: f64,
    centre: f64,
    /// Highest power first.
    coefficients: &'static [f64],
}

#[rustfmt::skip]
const SINGLE: &[Range] = &[
    Range { below: 5.0, centre: 2.5, coefficients: &[
        2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 0.00021858087, -0.00125372503,
        -0.00417768164, 0.246640727, 1.50140941,
    ] },
    Range { below: f64::INFINITY, centre: 3.0, coefficients: &[
        -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
        -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
    ] },
];

#[rustfmt::skip]
const DOUBLE: &[Range] = &[
    Range { below: 6.25, centre: 3.125, coefficients: &[
        -3.64441206401782e-21, -1.6850591381820166e-19, 1.28584807152564e-18,
        1.1157877678025181e-17, -1.333171662854621e-16, 2.0972767875968562e-17,
        6.637638134358324e-15, -4.054566272975207e-14, -8.151934197605472e-14,
        2.6335093153082323e-12, -1.2975133253453532e-11, -5.415412054294628e-11,
        1.0512122733215323e-9, -4.112633980346984e-9, -2.9070369957882005e-8, 4.2347877827932404e-7,
        -1.3654692000834679e-6, -1.3882523362786469e-5, 0.00018673420803405714,
        -0.000740702534166267, -0.006033670871430149, 0.24015818242558962, 1.6536545626831027,
    ] },
    Range { below: 16.0, centre: 3.25, coefficients: &[
        2.2137376921775787e-9, 9.075656193888539e-8, -2.7517406297064545e-7, 1.8239629214389228e-8,
        1.5027403968909828e-6, -4.013867526981546e-6, 2.9234449089955446e-6, 1.2475304481671779e-5,
        -4.7318229009055734e-5, 6.828485145957318e-5, 2.4031110387097894e-5, -0.0003550375203628475,
        0.0009532893797373805, -0.0016882755560235047, 0.002491442096107851, -0.003751208507569241,
        0.005370914553590064, 1.0052589676941592, 3.0838856104922208,
    ] },
    Range { below: f64::INFINITY, centre: 5.0, coefficients: &[
        -2.7109920616438573e-11, -2.555641816996525e-10, 1.5076572693500548e-9,
        -3.789465440126737e-9, 7.61570120807834e-9, -1.496002662714924e-8, 2.914795345090108e-8,
        -6.771199775845234e-8, 2.2900482228026655e-7, -9.9298272942317e-7, 4.526062597223154e-6,
        -1.968177810553167e-5, 7.599527703001776e-5, -0.00021503011930044477,
        -0.00013871931833623122, 1.0103004648645344, 4.849906401408584,
    ] },
];

impl Builder {
    /// The inverse of `erf`: ±∞ at ±1, and NaN beyond. Halves compute in `f32`.
    pub fn erfinv(&self, x: Value) -> Result<Value> {
        let dtype = self.ty(x).dtype;
        ensure!(dtype.is_float(), "takes floats, not {dtype}");
        if dtype.is_half() {
            return self.cast(self.erfinv(self.cast(x, DType::F32)?)?, dtype);
        }
        let number = |value| self.number(x, value);
        let w = self.neg(self.map(ScalarOp::Log1p, &[self.mul(x, self.neg(x)?)?])?)?;
        let root = self.map(ScalarOp::Sqrt, &[w])?;
        let ranges = if dtype == DType::F32 { SINGLE } else { DOUBLE };
        let mut ratio = None;
        for (k, range) in ranges.iter().enumerate().rev() {
            let argument = self.sub(if k == 0 { w } else { root }, number(range.centre)?)?;
            let here = self.polynomial(argument, range.coefficients)?;
            ratio = Some(match ratio {
                Some(above) => self.select(self.lt(w, number(range.below)?)?, here, above)?,
                None => here,
            });
        }
        let at_pole = self.eq(self.map(ScalarOp::Abs, &[x])?, number(1.0)?)?;
        self.mul(
            self.select(
                at_pole,
                number(f64::INFINITY)?,
                ratio.expect("there are ranges"),
            )?,
            x,
        )
    }

    /// Horner's rule; the highest power comes first, and there is at least one.
    pub fn polynomial(&self, x: Value, coefficients: &[f64]) -> Result<Value> {
        let coefficients: Vec<_> = coefficients
            .iter()
            .map(|&value| self.number(x, value))
            .try_collect()?;
        coefficients[1..]
            .iter()
            .try_fold(coefficients[0], |sum, &next| {
                self.add(self.mul(sum, x)?, next)
            })
    }
}
