//! Powers of floats. The common exponents, as of a distance or a force, take up to three roundings of
//! plain arithmetic instead of the library's routine.
//!
//! That depends on the value of the exponent alone, so a constant gives the same bits as an input.

use super::mlir::{Cmp, Val};

/// No step overflows or underflows unless the result does.
type Formula = for<'b> fn(Val<'b>) -> Val<'b>;

const FORMULAS: [(f64, Formula); 10] = [
    (-2.0, |x| inverse(x) / x),
    (-1.5, |x| inverse(root(x)) / radicand(x)),
    (-1.0, inverse),
    (-0.5, |x| inverse(root(x))),
    (0.5, root),
    (1.5, |x| root(x) * radicand(x)),
    (2.0, square),
    (2.5, |x| root(x) * square(x)),
    (3.0, |x| square(x) * x),
    (4.0, |x| square(square(x))),
];

/// `y` has the lanes of `x`, or is a scalar.
pub(super) fn of_floats<'b>(
    x: Val<'b>,
    y: Val<'b>,
    by_library: impl FnOnce() -> Val<'b>,
) -> Val<'b> {
    let b = x.b;
    if let Some(known) = b.known_float(y) {
        let found = FORMULAS.iter().find(|&&(exponent, _)| exponent == known);
        return found.map_or_else(by_library, |(_, formula)| formula(x));
    }
    let cases = FORMULAS.map(|(exponent, formula)| (y.cmp(Cmp::Eq, exponent), formula));
    let conditions = cases.iter().map(|&(applies, _)| applies);
    let has_formula = conditions.reduce(|a, b| a | b).expect("there are some");
    let general = b.if_else((!has_formula).any(), || vec![by_library()], || vec![x])[0];
    let overrule =
        |value, &(applies, formula): &(Val<'b>, Formula)| applies.select(formula(x), value);
    let all = || vec![cases.iter().fold(general, overrule)];
    b.if_else(has_formula.any(), all, || vec![general])[0]
}

fn square(x: Val<'_>) -> Val<'_> {
    x * x
}

fn inverse(x: Val<'_>) -> Val<'_> {
    x.b.float(x.ty, 1.0) / x
}

fn root(x: Val<'_>) -> Val<'_> {
    radicand(x).map("math.sqrt", &[])
}

/// A fractional power takes −0 and −∞ as it does +0 and +∞.
fn radicand(x: Val<'_>) -> Val<'_> {
    let infinity = x.b.float(x.ty, f64::INFINITY);
    x.cmp(Cmp::Eq, f64::NEG_INFINITY).select(infinity, x + 0.0)
}
