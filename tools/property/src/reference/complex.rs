//! How far a right answer may lie from the interpreter's, where an elementwise op takes or gives
//! complex numbers. One radius bounds both parts.

use irc_ir::ScalarOp::{self, *};
use irc_ir::{DType, Scalar};
use itertools::Itertools;

use super::estimate::{UNKNOWN, magnitude, spacing};

/// The roundings of a result's magnitude by which a formula may be off.
const FORMULA_ERROR: f64 = 32.0;

/// The interpreter's formulae are good for magnitudes from the reciprocal of this up to it.
const MODERATE: f64 = 1e150;

/// Each operand comes with its own radius.
pub fn radius(op: ScalarOp, args: &[(Scalar, f64)], result: Scalar) -> f64 {
    let slack: f64 = args.iter().map(|arg| arg.1).sum();
    let z = args[0].0.to_c128();
    let w = args[args.len() - 1].0.to_c128();
    let is_choice = op.is_comparison() || matches!(op, Min | Max);
    let is_moderate = |x: Scalar| {
        let size = magnitude(x);
        size == 0.0 || (1.0 / MODERATE..MODERATE).contains(&size)
    };
    match op {
        Select if args[0].1 == 0.0 => args[if z.re != 0.0 { 1 } else { 2 }].1,
        Complex | Real | Imag | Neg | Barrier => slack,
        Add | Sub | Cast(_) | IsFinite if slack == 0.0 => 0.0,
        _ if is_choice && slack == 0.0 => 0.0,
        _ if !args.iter().all(|arg| is_moderate(arg.0)) || !is_moderate(result) => UNKNOWN,
        _ if is_choice && (z.re - w.re).abs() <= slack => UNKNOWN,
        _ if op.is_comparison() => 0.0,
        Min | Max => slack,
        Cast(to) if !to.is_inexact() => UNKNOWN,
        Add | Sub | Cast(_) => slack + spacing(result),
        // The definition of the first cancels, and has cuts in no simple place.
        Atan2 | Select | IsFinite => UNKNOWN,
        _ => own_error(op, args, result) + inherited(op, args, result),
    }
}

fn own_error(op: ScalarOp, args: &[(Scalar, f64)], result: Scalar) -> f64 {
    let z = args[0].0.to_c128();
    let w = args[args.len() - 1].0.to_c128();
    let dtype = result.dtype().real();
    let size = match op {
        Pow => magnitude(result) * (1.0 + w.norm() * (1.0 + z.ln().norm())),
        Expm1 => magnitude(result) + z.norm().min(1.0),
        _ => magnitude(result),
    };
    let with_room = Scalar::from_f64(dtype, 4.0 * size);
    if with_room.to_f64().is_finite() {
        FORMULA_ERROR * spacing(Scalar::from_f64(dtype, size))
    } else {
        UNKNOWN
    }
}

/// How far the result moves as the operands go to the corners of their squares. It gives up if that
/// is far enough for a pole or a branch cut to lie among them.
fn inherited(op: ScalarOp, args: &[(Scalar, f64)], result: Scalar) -> f64 {
    let corners = |&(x, radius): &(Scalar, f64)| {
        let nudged = move |part: Scalar| {
            // Adding a zero could change the sign of one.
            let by = |step| {
                if step == 0.0 {
                    part.to_f64()
                } else {
                    part.to_f64() + step
                }
            };
            [-radius, radius].map(|step| Scalar::from_f64(DType::F64, by(step)))
        };
        let parts = nudged(x.real())
            .into_iter()
            .cartesian_product(nudged(x.imag()));
        parts.map(|(re, im)| Scalar::complex(re, im)).dedup()
    };
    if args.iter().all(|arg| arg.1 == 0.0) {
        return 0.0;
    }
    let is_wide = |&(x, radius): &(Scalar, f64)| radius > 1e-3 * magnitude(x).min(1.0);
    if !matches!(op, Mul | Abs) && args.iter().any(is_wide) {
        return UNKNOWN;
    }
    let distance = |corner: Vec<Scalar>| (op.eval(&corner).to_c128() - result.to_c128()).norm();
    let distances = args
        .iter()
        .map(corners)
        .multi_cartesian_product()
        .map(distance);
    match distances.max_by(f64::total_cmp) {
        Some(farthest) if op == Abs => farthest + 2.0 * args[0].1,
        Some(farthest) if op == Mul || farthest <= 0.01 * magnitude(result) => 2.0 * farthest,
        _ => UNKNOWN,
    }
}
