//! Functions that are not primitives, as formulae that neither cancel near their zeros nor overflow
//! early.
//!
//! Each table is the Chebyshev interpolant, at 64 nodes and in 50-digit arithmetic, of the function
//! named above it.

use std::f64::consts::{LN_2, PI};

use super::expr::{Expr, ValueUse};

/// Above this, `x² ± 1` rounds to `x²`.
const HUGE: f64 = (1 << 28) as f64;

/// `(1 + 2x) · exp(x²) · erfc(x)` at `x = 4(1 + t) / (1 − t)`.
#[rustfmt::skip]
const SCALED_ERFC: &[f64] = &[
    1.1774832005374487, -0.007260796620301901, -0.081265123236185, 0.06009212804122225,
    -0.02875393558027666, 0.01059566336347286, -0.003136927294554264, 0.0007456494372536184,
    -0.0001369696503010054, 1.7183861600300937e-5, -7.158364623450346e-7, -2.4261399442449534e-7,
    5.5765709395703566e-8, -2.1057869513809494e-9, -1.1717889351884957e-9, 1.9098355172456688e-10,
    1.408871764208813e-11, -6.901108320480815e-12, 9.167958364111294e-14, 2.1454508286554553e-13,
    -1.4716575027010623e-14, -6.668675118770408e-15, 7.504598509880083e-16, 2.22009300666632e-16,
    -3.1704898956330886e-17,
];

/// `√x · log Γ(x) / ((x − 1)(x − 2))` at `x = 2 · 4ᵗ`.
#[rustfmt::skip]
const SCALED_LGAMMA: &[f64] = &[
    0.5771186062005942, 0.018145266841364752, -0.020512577712407495, -0.0009319378507995111,
    0.0002711967023650989, 2.89807914734516e-5, -4.82039896149034e-6, -6.220906898785485e-7,
    1.3551560736615454e-7, 5.041261201504587e-9, -4.037850990392022e-9, 3.7723556352795546e-10,
    8.763474389003237e-11, -2.8109562509502806e-11, 1.1270437375843978e-13, 1.246280254807738e-12,
    -1.531821560129829e-13, -4.028841836749587e-14, 1.1289063389535224e-14, 7.493763100229282e-16,
    -5.948268726949649e-16, 1.8424054694383288e-17, 2.60808370803657e-17,
];

/// `(1 + x) · exp(−x) · I₁(x) / x` at `x = 4(t + 1)`.
#[rustfmt::skip]
const NEAR_BESSEL: &[f64] = &[
    0.27863492939341605, -0.17162090152220877, 0.054493294317377386, -0.009989690599527732,
    -0.003387887052309795, 0.004945319476747819, -0.003373199968950462, 0.0017695555478066621,
    -0.0007892367520714209, 0.0003113991353586689, -0.00011098970358636966, 3.620598648707926e-5,
    -1.090881482432957e-5, 3.056801434638057e-6, -8.009978587389498e-7, 1.9716906904360218e-7,
    -4.576799514689336e-8, 1.0051944070687821e-8, -2.0949741571396406e-9, 4.154159427331038e-10,
    -7.855681177111594e-11, 1.41972592821462e-11, -2.4568958226516582e-12, 4.078507665421902e-13,
    -6.505148251635197e-14, 9.984110242341122e-15, -1.4766063408898357e-15, 2.1071115905485388e-16,
    -2.9047170077866515e-17, 3.872623394384126e-18,
];

/// `√x · exp(−x) · I₁(x)` at `x = 16 / (t + 1)`.
#[rustfmt::skip]
const FAR_BESSEL: &[f64] = &[
    0.38928811750914005, -0.009761097491361469, -0.00011058893876262371, -3.882564808877691e-6,
    -2.512236237870209e-7, -2.6314688468895196e-8, -3.835380385964237e-9, -5.589743462196584e-10,
    -1.8974958123505413e-11, 3.2526035830154884e-11, 1.4125807436613782e-11, 2.0356285441470896e-12,
    -7.198551776245908e-13, -4.0835511110921974e-13, -2.1015418427726643e-14, 4.272440016711951e-14,
    1.0420276984128802e-14, -3.8144030724370075e-15, -1.8803547755107825e-15,
    3.3082023109209285e-16, 2.96262899764595e-16, -3.209525921993424e-17, -4.6503053684893586e-17,
];

/// The Bernoulli numbers `B₂`, `B₄`, …, which make the asymptotic series of `log Γ` and of its
/// derivative.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

pub fn logistic(x: Expr) -> Expr {
    1.0 / (1.0 + (-x).exp())
}

pub fn round_away_from_zero(x: Expr) -> Expr {
    let a = x.abs();
    let below = a.floor();
    (a - below).less(0.5).select(below, below + 1.0) * x.sign()
}

/// `√(1 − x²)`.
fn other_leg(x: Expr) -> Expr {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub fn asin(x: Expr) -> Expr {
    x.atan2(other_leg(x))
}

pub fn acos(x: Expr) -> Expr {
    other_leg(x).atan2(x)
}

pub fn atan(x: Expr) -> Expr {
    x.atan2(1.0)
}

/// `exp(a) / 2`, which is finite a little further than `exp(a)` is.
fn half_exp(a: Expr) -> Expr {
    let root = (0.5 * a).exp();
    0.5 * root * root
}

pub fn sinh(x: Expr) -> Expr {
    let a = x.abs();
    let e = a.expm1();
    a.greater(40.0)
        .select(half_exp(a), 0.5 * (e + e / (e + 1.0)))
        * x.sign()
}

pub fn cosh(x: Expr) -> Expr {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

pub fn asinh(x: Expr) -> Expr {
    let a = x.abs();
    let square = a * a;
    a.greater(HUGE).select(
        a.log() + LN_2,
        (a + square / (1.0 + (1.0 + square).sqrt())).log1p(),
    ) * x.sign()
}

pub fn acosh(x: Expr) -> Expr {
    let t = x - 1.0;
    x.greater(HUGE)
        .select(x.log() + LN_2, (t + t.sqrt() * (x + 1.0).sqrt()).log1p())
}

pub fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    0.5 * ((a + a) / (1.0 - a)).log1p() * x.sign()
}

pub fn erfc(x: Expr) -> Expr {
    let a = x.abs().min(30.0);
    // The rounding of a² would be magnified by the exponential, so a is split into a part whose
    // square is exact.
    let high = (a * 64.0).floor() / 64.0;
    let scaled = ((a - 4.0) / (a + 4.0)).chebyshev(SCALED_ERFC) / (1.0 + 2.0 * a);
    let tail = scaled * ((high - a) * (high + a)).exp() * (-high * high).exp();
    x.less(0.5).select(1.0 - x.erf(), tail)
}

/// `Σ B₂ₖ / divisor(2k) / x²ᵏ⁻²`.
fn asymptotic_series(x: Expr, divisor: fn(f64) -> f64) -> Expr {
    let coefficient = |(k, bernoulli): (usize, &f64)| bernoulli / divisor(2.0 * (k + 1) as f64);
    (1.0 / (x * x)).polynomial(
        &BERNOULLI
            .iter()
            .enumerate()
            .rev()
            .map(coefficient)
            .collect::<Vec<_>>(),
    )
}

pub fn lgamma(x: Expr) -> Expr {
    let reflects = x.less(0.5);
    let y = reflects.select(1.0 - x, x);
    let log = y.log();
    let near =
        (y - 1.0) * (y - 2.0) / y.sqrt() * (log / (2.0 * LN_2) - 0.5).chebyshev(SCALED_LGAMMA);
    let stirling = (y - 0.5) * (log - 1.0) + (0.5 * (2.0 * PI).ln() - 0.5);
    let direct = y
        .less(8.0)
        .select(near, stirling + asymptotic_series(y, |n| n * (n - 1.0)) / y);
    let reflected = PI.ln() - (PI * (x - x.round()).abs()).sin().log() - direct;
    // At a pole far enough out, that is the difference of two infinities.
    let reflected = x.equals(x.round()).select(f64::INFINITY, reflected);
    x.abs()
        .equals(f64::INFINITY)
        .select(f64::INFINITY, reflects.select(reflected, direct))
}

pub fn digamma(x: Expr) -> Expr {
    const SHIFT: u8 = 9;
    let reflects = x.less(0.5);
    let y = reflects.select(1.0 - x, x);
    let z = y + f64::from(SHIFT);
    let steps = (0..SHIFT).rfold(0.0.beside(x), |sum, k| sum + 1.0 / (y + f64::from(k)));
    let direct = z.log() - 0.5 / z - asymptotic_series(z, |n| n) / (z * z) - steps;
    let fraction = x - x.round();
    reflects.select(
        fraction
            .equals(0.0)
            .select(f64::NAN, direct - PI / (PI * fraction).tan()),
        direct,
    )
}

pub fn bessel_i1e(x: Expr) -> Expr {
    let a = x.abs();
    let near = (0.25 * a - 1.0).chebyshev(NEAR_BESSEL) * a / (1.0 + a);
    let far = (16.0 / a - 1.0).chebyshev(FAR_BESSEL) / a.sqrt();
    a.greater(8.0).select(far, near) * x.sign()
}

/// Hurwitz's `Σ (q + k)⁻ˢ`. A negative `q` needs a whole `s`.
pub fn zeta<'a>(s: Expr<'a>, q: Expr<'a>) -> Expr<'a> {
    let is_even = is_integer(0.5 * s);
    let is_positive = q.greater(0.0);
    let fraction = q - q.floor();
    let of_positive_bases = positive_zeta(s, is_positive.select(q, fraction));
    // The negative bases, turned round, run from `1 − fraction` to `−q`. The first is
    // worked out from `q`, since `fraction` is rounded where that is small.
    let sign = is_even.select(1.0, (-1.0).beside(s));
    let [nearest, beyond] =
        [-q - (-q).floor(), 1.0 - q].map(|start| sign * positive_zeta(s, start));
    let reflected = is_integer(s).select(of_positive_bases + nearest - beyond, f64::NAN.beside(s));
    let at_pole = is_even.select(f64::INFINITY, f64::NAN.beside(s));
    let sum = is_positive.select(of_positive_bases, is_integer(q).select(at_pole, reflected));
    s.less(1.0)
        .select(f64::NAN, s.equals(1.0).select(f64::INFINITY, sum))
}

/// The first terms, and the rest by the Euler–Maclaurin formula.
fn positive_zeta<'a>(s: Expr<'a>, q: Expr<'a>) -> Expr<'a> {
    const TERMS: u8 = 12;
    let a = q + f64::from(TERMS);
    // Each correction is a Bernoulli number times `s (s + 1) … (s + 2k − 2) / (2k)! / a²ᵏ⁻¹`.
    let corrections =
        BERNOULLI
            .iter()
            .enumerate()
            .rfold(0.0.beside(s), |later, (k, &bernoulli)| {
                let n = 2.0 * (k + 1) as f64;
                bernoulli + later * ((s + (n - 1.0)) / a) * ((s + n) / a) / ((n + 1.0) * (n + 2.0))
            });
    let power = a.pow(-s);
    let tail = power
        .equals(0.0)
        .select(power, power * (0.5 + 0.5 * s / a * corrections))
        + a.pow(1.0 - s) / (s - 1.0);
    (0..TERMS).rfold(tail, |sum, k| sum + (q + f64::from(k)).pow(-s))
}

/// The `n`th derivative of [`digamma`].
pub fn polygamma<'a>(n: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let magnitude = lgamma(n + 1.0).exp() * zeta(n + 1.0, x);
    let derivative = n.equals(0.0).select(
        digamma(x),
        is_integer(0.5 * n).select(-magnitude, magnitude),
    );
    n.equals(n.abs().floor())
        .select(derivative, f64::NAN.beside(x))
}

fn is_integer(x: Expr) -> Expr {
    x.equals(x.floor())
}
