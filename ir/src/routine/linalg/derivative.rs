//! The derivatives of factorisations and solves.
//!
//! Each is that of the function as it is computed: a triangle that is not read has no effect. The
//! exception is the phase of a complex eigenvector or singular vector, which is arbitrary.

use itertools::{Itertools, chain};

use super::planar::{Planar, call, planes};
use super::{Linalg, Part, Problem, Triangle, Vectors};
use crate::ScalarOp::{Eq, Ge, Gt, Le, Lt, Ne};
use crate::routine::Transpose;
use crate::{ArrayType, Builder, Graph, Result};

/// `x u = b`.
const UPPER_ON_THE_RIGHT: Triangle = Triangle {
    left: false,
    lower: false,
    ..Triangle::LOWER
};

/// As [`Rules::derivative`](super::Rules::derivative).
pub(super) fn tangents(linalg: &Linalg, types: &[&ArrayType]) -> Result<Option<Graph>> {
    let b = Builder::new();
    let (given, made) = linalg.problem.parts();
    let args = params(&b, linalg, given, types.iter().copied())?;
    let results = params(&b, linalg, made, &linalg.result_types(types)?)?;
    let moves = params(&b, linalg, given, types.iter().copied())?;
    let da = moves[0];

    // To first order `a dx = db − da x`, which is the same problem with another right-hand side.
    let solve_again = |da_x| -> Result<_> {
        let last = args.len() - 1;
        let args = [&args[..last], &[moves[last].minus(da_x)?]].concat();
        Ok(planes(&call(linalg.problem, &args)?[..1]))
    };
    let mut tangents = match linalg.problem {
        Problem::Cholesky => planes(&[cholesky(results[0], da)?]),
        Problem::Lu => planes(&[lu(results[0], results[2], da)?]),
        Problem::Qr => planes(&qr(results[0], results[1], da)?),
        Problem::Eigh => planes(&eigh(results[0], results[1], da)?),
        Problem::Svd(Vectors::Thin) => planes(&svd(results[0], results[1], results[2], da)?),
        Problem::LuSolve { adjoint } => {
            let da = if adjoint { da.adjoint()? } else { da };
            solve_again(da.dot(results[0])?)?
        }
        Problem::TriangularSolve(triangle) => {
            solve_again(triangular_product(triangle, da, results[0])?)?
        }
        Problem::TridiagonalSolve { adjoint } => {
            solve_again(tridiagonal_product(adjoint, &moves[..3], results[0])?)?
        }
        _ => return Ok(None),
    };
    // The results that remain are integers.
    for &result in &planes(&results)[tangents.len()..] {
        tangents.push(b.zeros(&b.ty(result))?);
    }
    b.finish(&tangents).map(Some)
}

/// A solve is linear in its right-hand side. On planes, the transpose is the adjoint.
pub(super) fn transpose(linalg: &Linalg, types: &[&ArrayType]) -> Result<Option<Transpose>> {
    let adjoint = match linalg.problem {
        Problem::LuSolve { adjoint } => Problem::LuSolve { adjoint: !adjoint },
        Problem::TriangularSolve(triangle) => Problem::TriangularSolve(triangle.adjoint()),
        Problem::TridiagonalSolve { adjoint } => Problem::TridiagonalSolve { adjoint: !adjoint },
        _ => return Ok(None),
    };
    let b = Builder::new();
    let (given, made) = linalg.problem.parts();
    let coefficients = types.len() - linalg.plane_count(&made[0]);
    let known = types[..coefficients].iter().copied();
    let mut args = params(&b, linalg, &given[..given.len() - 1], known)?;
    let cotangents = params(&b, linalg, made, &linalg.result_types(types)?)?;
    args.push(cotangents[0]);
    let pulled = planes(&call(adjoint, &args)?[..1]);
    Ok(Some(Transpose {
        coefficients,
        graph: b.finish(&pulled)?,
    }))
}

/// Adds a parameter for each plane of some operands.
fn params<'a, 't>(
    b: &'a Builder,
    linalg: &Linalg,
    parts: &'static [Part],
    types: impl IntoIterator<Item = &'t ArrayType>,
) -> Result<Vec<Planar<'a>>> {
    let params = types.into_iter().map(|ty| b.param(ty.clone()));
    let grouped = linalg.group(parts, params.collect::<Result<Vec<_>>>()?);
    Ok(grouped.map(|(re, im)| Planar { b, re, im }).collect())
}

fn solve<'a>(triangle: Triangle, a: Planar<'a>, b: Planar<'a>) -> Result<Planar<'a>> {
    Ok(call(Problem::TriangularSolve(triangle), &[a, b])?[0])
}

/// The left-hand side of a triangular system, but for a unit diagonal.
fn triangular_product<'a>(triangle: Triangle, a: Planar<'a>, x: Planar<'a>) -> Result<Planar<'a>> {
    let mut a = a.keep(match (triangle.lower, triangle.unit) {
        (true, true) => Gt,
        (true, false) => Ge,
        (false, true) => Lt,
        (false, false) => Le,
    })?;
    if triangle.transpose {
        a = a.transposed()?;
    }
    if triangle.conjugate {
        a = a.conjugate()?;
    }
    if triangle.left { a.dot(x) } else { x.dot(a) }
}

/// The left-hand side of a tridiagonal system.
fn tridiagonal_product<'a>(
    adjoint: bool,
    diagonals: &[Planar<'a>],
    x: Planar<'a>,
) -> Result<Planar<'a>> {
    let term = |(diagonal, offset): (&Planar<'a>, i64)| {
        let diagonal = diagonal.to_columns()?;
        if adjoint {
            diagonal.conjugate()?.times(x)?.shifted(-offset)
        } else {
            diagonal.times(x.shifted(offset)?)
        }
    };
    let terms: Vec<_> = diagonals.iter().zip(-1..).map(term).try_collect()?;
    terms[0].plus(terms[1])?.plus(terms[2])
}

/// `l⁻¹ da l⁻ᴴ` is `l⁻¹ dl`, which is lower triangular, plus its adjoint.
fn cholesky<'a>(l: Planar<'a>, da: Planar<'a>) -> Result<Planar<'a>> {
    let b = l.b;
    let on_the_right = Triangle {
        left: false,
        ..Triangle::LOWER.adjoint()
    };
    let both = solve(Triangle::LOWER, l, da.self_adjoint()?)?;
    let both = solve(on_the_right, l, both)?;
    let halved = both.real().map(|x| b.mul(x, b.number(x, 0.5)?))?;
    l.dot(both.keep(Gt)?.plus(halved.keep(Eq)?)?)
}

/// With both factors made square, `l⁻¹ p da u⁻¹` has `l⁻¹ dl` below its diagonal, and `du u⁻¹` in
/// the rest.
fn lu<'a>(packed: Planar<'a>, permutation: Planar<'a>, da: Planar<'a>) -> Result<Planar<'a>> {
    let (m, n) = packed.size();
    let l = packed.resized(m, m)?.keep(Gt)?;
    let l = l.plus(l.identity(0)?)?;
    let u = packed.resized(n, n)?.keep(Le)?;
    let u = u.plus(u.identity(m)?)?;
    let both = solve(Triangle::LOWER, l, da.permuted(permutation)?)?;
    let both = solve(UPPER_ON_THE_RIGHT, u, both)?;
    l.dot(both.keep(Gt)?)?.plus(both.keep(Le)?.dot(u)?)
}

/// `qᴴ da r⁻¹` is the skew `qᴴ dq` plus `dr r⁻¹`, which is upper triangular with a real diagonal.
/// Only the first columns of a wide matrix bear on `q`.
fn qr<'a>(q: Planar<'a>, r: Planar<'a>, da: Planar<'a>) -> Result<[Planar<'a>; 2]> {
    let (m, k) = q.size();
    let scaled = solve(UPPER_ON_THE_RIGHT, r.resized(k, k)?, da.resized(m, k)?)?;
    let both = q.adjoint()?.dot(scaled)?;
    let below = both.keep(Gt)?;
    let skew = below.minus(below.adjoint()?)?;
    let skew = with_imaginary_diagonal(skew, both)?;
    let dq = q.dot(skew.minus(both)?)?.plus(scaled)?;
    let dr = q.adjoint()?.dot(da)?.minus(skew.dot(r)?)?;
    Ok([dq, dr.keep(Le)?])
}

/// First-order perturbation theory.
fn eigh<'a>(values: Planar<'a>, v: Planar<'a>, da: Planar<'a>) -> Result<[Planar<'a>; 2]> {
    let coupling = v.adjoint()?.dot(da.self_adjoint()?.dot(v)?)?;
    let column = values.to_columns()?;
    let gaps = column.transposed()?.minus(column)?;
    let dv = v.dot(off_diagonal_reciprocals(gaps)?.times(coupling)?)?;
    Ok([coupling.real().diagonal()?, dv])
}

/// The same for `a aᴴ` and `aᴴ a`. The vectors of the longer side also leave their span.
fn svd<'a>(
    values: Planar<'a>,
    u: Planar<'a>,
    vh: Planar<'a>,
    da: Planar<'a>,
) -> Result<[Planar<'a>; 3]> {
    let b = da.b;
    let (m, n) = da.size();
    let v = vh.adjoint()?;
    let da_v = da.dot(v)?;
    let coupling = u.adjoint()?.dot(da_v)?;

    let column = values.to_columns()?;
    let row = column.transposed()?;
    let weights = off_diagonal_reciprocals(row.plus(column)?.times(row.minus(column)?)?)?;
    let rotation = |half: Planar<'a>| weights.times(half.plus(half.adjoint()?)?);
    // A vanishing singular value leaves its vectors where they are.
    let inverses = row.map(|s| {
        let is_zero = b.eq(s, b.number(s, 0.0)?)?;
        let divisor = b.select(is_zero, b.number(s, f64::INFINITY)?, s)?;
        b.div(b.number(s, 1.0)?, divisor)
    })?;

    let left = rotation(coupling.times(row)?)?;
    let mut du = u.dot(with_imaginary_diagonal(left, coupling.times(inverses)?)?)?;
    let mut dv = v.dot(rotation(column.times(coupling)?)?)?;
    if m > n {
        du = du.plus(da_v.minus(u.dot(coupling)?)?.times(inverses)?)?;
    } else if n > m {
        let outside = da.adjoint()?.dot(u)?.minus(v.dot(coupling.adjoint()?)?)?;
        dv = dv.plus(outside.times(inverses)?)?;
    }
    Ok([coupling.real().diagonal()?, du, dv.adjoint()?])
}

/// `x`, which is zero on its diagonal, with the imaginary part of that of `other`.
fn with_imaginary_diagonal<'a>(x: Planar<'a>, other: Planar<'a>) -> Result<Planar<'a>> {
    let both = chain(x.im, other.keep(Eq)?.im).collect_tuple();
    let im = both.map(|(x_im, added)| x.b.add(x_im, added)).transpose()?;
    Ok(Planar { im, ..x })
}

/// Nothing is divided by the diagonal's zeros, which would spoil a second derivative.
fn off_diagonal_reciprocals(gaps: Planar) -> Result<Planar> {
    let b = gaps.b;
    let divisors = gaps.plus(gaps.identity(0)?)?;
    divisors.map(|x| b.div(b.number(x, 1.0)?, x))?.keep(Ne)
}
