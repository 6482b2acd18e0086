//! Powers of floats. The exponents ±½ and ±1½, as in a distance or a force, take a square root
//! instead of the library's routine, and are within three units in the last place.
//!
//! That depends on the value of the exponent alone, so a constant gives the same bits as an input.
//! For a constant, LLVM keeps only one of the two ways.

use super::mlir::{Cmp, Val};

/// `x` and `y` have one type.
pub(super) fn of_floats<'b>(
    x: Val<'b>,
    y: Val<'b>,
    by_library: impl FnOnce() -> Val<'b>,
) -> Val<'b> {
    let b = x.b;
    let size = y.map("math.absf", &[]);
    let has_root = size.cmp(Cmp::Eq, 0.5) | size.cmp(Cmp::Eq, 1.5);
    let others = b.if_else((!has_root).any(), || vec![by_library()], || vec![x])[0];
    let all = || vec![has_root.select(by_root(x, y), others)];
    b.if_else(has_root.any(), all, || vec![others])[0]
}

/// No step overflows or underflows unless the result does.
fn by_root<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    // `pow` takes −0 and −∞ as it does +0 and +∞.
    let infinity = x.b.float(x.ty, f64::INFINITY);
    let base = x.cmp(Cmp::Eq, f64::NEG_INFINITY).select(infinity, x + 0.0);
    let root = base.map("math.sqrt", &[]);
    let inverse_root = x.b.float(x.ty, 1.0) / root;
    let is = |exponent: f64| y.cmp(Cmp::Eq, exponent);
    let positive = is(0.5).select(root, root * base);
    let negative = is(-0.5).select(inverse_root, inverse_root / base);
    y.cmp(Cmp::Gt, 0.0).select(positive, negative)
}
