//! Dense linear algebra. The format leaves out LAPACK's `info`, since a failure shows as NaN.

use irc_ir::op::Transform;
use irc_ir::routine::{Problem, Triangle, Vectors};
use irc_ir::{Builder, Op, Result, Value, ensure};

use crate::program::Factorization;

pub fn factor(b: &Builder, kind: Factorization, a: Value) -> Result<Vec<Value>> {
    let (problem, kept): (_, &[usize]) = match kind {
        Factorization::Cholesky => (Problem::Cholesky, &[0]),
        Factorization::Lu => (Problem::Lu, &[0, 2]),
        Factorization::Qr => (Problem::Qr, &[0, 1]),
        Factorization::Eigh => (Problem::Eigh, &[0, 1]),
        Factorization::Svd => (Problem::Svd(Vectors::Thin), &[1, 0, 2]),
    };
    let results = b.linalg(problem, &[a])?;
    Ok(kept.iter().map(|&position| results[position]).collect())
}

/// The factors are a call of their own, so that loops, lanes and derivatives share them.
pub fn solve(b: &Builder, a: Value, rhs: Value) -> Result<Value> {
    let ty = b.ty(a);
    let given = b.ty(rhs);
    let rows = b.row_dim(a)?;
    ensure!(
        ty.dtype == given.dtype,
        "the dtypes of {ty} and {given} differ, and none is promoted"
    );
    let fits = ty.shape[rows] == ty.shape[rows + 1]
        && given.shape.starts_with(&ty.shape[..=rows])
        && given.ndim() <= ty.ndim();
    ensure!(
        fits,
        "takes [..., n, n] and [..., n, p] or [..., n], not {ty} and {given}"
    );

    // The factors of halves stay in `f32`.
    let wide = ty.dtype.accumulator();
    let a = b.cast(a, wide)?;
    let fixed = b.op(Op::Transform(Transform::StopGradient), &[a])?;
    let factors = b.linalg(Problem::Lu, &[fixed])?;
    let problem = Problem::LuSolve { adjoint: false };
    let matrix = [a, factors[0], factors[2]];
    let x = solve_for(b, problem, &matrix, b.cast(rhs, wide)?, rows + 1)?;
    b.cast(x, ty.dtype)
}

pub fn triangular_solve(
    b: &Builder,
    a: Value,
    rhs: Value,
    lower: bool,
    unit: Option<bool>,
) -> Result<Value> {
    let problem = Problem::TriangularSolve(Triangle {
        lower,
        unit: unit == Some(true),
        ..Triangle::LOWER
    });
    solve_for(b, problem, &[a], rhs, b.row_dim(a)? + 1)
}

pub fn tridiagonal_solve(b: &Builder, diagonals: &[Value], rhs: Value) -> Result<Value> {
    let problem = Problem::TridiagonalSolve { adjoint: false };
    solve_for(b, problem, diagonals, rhs, b.ty(diagonals[0]).ndim())
}

/// A right-hand side of `vector_ndim` dimensions is one column.
fn solve_for(
    b: &Builder,
    problem: Problem,
    matrix: &[Value],
    rhs: Value,
    vector_ndim: usize,
) -> Result<Value> {
    let shape = b.shape(rhs);
    let mut columns = shape.clone();
    if shape.len() == vector_ndim {
        columns.push(1);
    }
    let args = [matrix, &[b.reshape(rhs, &columns)?]].concat();
    b.reshape(b.linalg(problem, &args)?[0], &shape)
}
