//! The derivatives of factorisations and solves, on batches of two.

use irc_ir::ScalarOp;
use irc_ir::routine::{Linalg, Problem, Routine, Triangle, Vectors};
use itertools::{chain, iproduct};

use crate::derivatives::{check_forward, check_reverse};
use crate::*;

const BOTH: [bool; 2] = [false, true];
const SHAPES: [[i64; 2]; 3] = [[3, 3], [4, 2], [2, 4]];

/// The real plane of an operand, and the imaginary one if there is one.
type Planes<'a> = &'a [Value];

fn call(b: &Builder, problem: Problem, args: &[Planes]) -> Result<Vec<Value>> {
    let is_complex = args[0].len() == 2;
    let routine = Routine::Linalg(Linalg {
        problem,
        is_complex,
    });
    b.call(routine, &args.concat())
}

/// Checks both modes for real and for complex operands of these shapes; then also of the results'
/// own derivatives, and under `vmap` with the first operand shared.
fn check(name: &str, shapes: &[&[i64]], build: impl Fn(&Builder, &[Planes]) -> Result<Vec<Value>>) {
    for planes in [1, 2] {
        let batched = |shape: &&[i64]| vec![floats(&[&[2], *shape].concat()); planes];
        let params = shapes.iter().flat_map(batched).collect_vec();
        let body = function(&params, |b, x| {
            let mut results = build(b, &x.chunks(planes).collect_vec())?;
            results.retain(|&result| b.ty(result).dtype.is_float());
            Ok(results)
        });
        let is_shared = |k| k < planes && shapes.len() > 1;
        let axes = (0..params.len()).map(|k| (!is_shared(k)).then_some(0));
        let name = format!("{name} of {shapes:?} in {planes} planes");
        for body in [vjp(&body), vmap(&body, 2, &axes.collect_vec()), body] {
            check_forward(&name, &body);
            check_reverse(&name, &body);
        }
    }
}

/// Adds 3, 6, 9… to the diagonal, which keeps the matrix regular and its spectrum apart.
fn spread(b: &Builder, a: Planes) -> Result<Vec<Value>> {
    let row = b.iota(DType::F64, &b.shape(a[0]), 1)?;
    let three = b.number(row, 3.0)?;
    let raised = b.add(a[0], b.add(b.mul(row, three)?, three)?)?;
    let diagonal = b.compare_row_with_column(ScalarOp::Eq, row)?;
    Ok([&[b.select(diagonal, raised, a[0])?], &a[1..]].concat())
}

/// `x conj(y)`, which is the same for any phase that the two share.
fn relative(b: &Builder, x: Planes, y: Planes) -> Result<Vec<Value>> {
    let product = |i: usize, j: usize| b.mul(x[i], y[j]);
    if x.len() == 1 {
        return Ok(vec![product(0, 0)?]);
    }
    Ok(vec![
        b.add(product(0, 0)?, product(1, 1)?)?,
        b.sub(product(1, 0)?, product(0, 1)?)?,
    ])
}

/// Each column relative to the sum of the same column of `reference`.
fn without_phases(b: &Builder, vectors: Planes, reference: Planes) -> Result<Vec<Value>> {
    let shape = b.shape(vectors[0]);
    let total = |&plane: &Value| b.broadcast_in_dims(b.sum(plane, &[1])?, &shape, &[0, 2]);
    let totals: Vec<_> = reference.iter().map(total).try_collect()?;
    relative(b, vectors, &totals)
}

#[test]
fn cholesky() {
    check("cholesky", &[&[3, 3]], |b, x| {
        call(b, Problem::Cholesky, &[&spread(b, x[0])?])
    });
}

#[test]
fn lu_and_qr() {
    for (problem, shape) in iproduct!([Problem::Lu, Problem::Qr], SHAPES) {
        check(&format!("{problem:?}"), &[&shape], |b, x| {
            // So that rows change places.
            let rolled = spread(b, x[0])?.into_iter().map(|x| b.roll(x, 1, 1));
            call(b, problem, &[&rolled.collect::<Result<Vec<_>>>()?])
        });
    }
}

#[test]
fn solve() {
    check("solve", &[&[3, 3], &[3, 2]], |b, x| {
        let a = spread(b, x[0])?;
        let factors = call(b, Problem::Lu, &[&a])?;
        let (lu, integers) = factors.split_at(a.len());
        let problem = Problem::LuSolve { adjoint: false };
        call(b, problem, &[&a, lu, &integers[1..2], x[1]])
    });
}

#[test]
fn triangular_solve() {
    for (left, lower, transpose, unit) in iproduct!(BOTH, BOTH, BOTH, BOTH) {
        let triangle = Triangle {
            left,
            lower,
            transpose,
            conjugate: unit != lower,
            unit,
        };
        let sides = if left { [3, 2] } else { [2, 3] };
        check(&format!("{triangle:?}"), &[&[3, 3], &sides], |b, x| {
            let problem = Problem::TriangularSolve(triangle);
            call(b, problem, &[&spread(b, x[0])?, x[1]])
        });
    }
}

#[test]
fn tridiagonal_solve() {
    check("tridiagonal", &[&[4], &[4], &[4], &[4, 2]], |b, x| {
        let mut diagonal = x[1].to_vec();
        diagonal[0] = b.add(diagonal[0], b.number(diagonal[0], 3.0)?)?;
        let problem = Problem::TridiagonalSolve { adjoint: false };
        call(b, problem, &[x[0], &diagonal, x[2], x[3]])
    });
}

#[test]
fn eigh() {
    check("eigh", &[&[3, 3]], |b, x| {
        let results = call(b, Problem::Eigh, &[&spread(b, x[0])?])?;
        let v = &results[1..=x[0].len()];
        Ok(chain([results[0]], without_phases(b, v, v)?).collect())
    });
}

#[test]
fn svd() {
    for shape in SHAPES {
        check("svd", &[&shape], |b, x| {
            let results = call(b, Problem::Svd(Vectors::Thin), &[&spread(b, x[0])?])?;
            let (u, rest) = results[1..].split_at(x[0].len());
            let mut v = vec![b.transpose_matrices(rest[0])?];
            if u.len() == 2 {
                v.push(b.neg(b.transpose_matrices(rest[1])?)?);
            }
            let vectors = chain(without_phases(b, u, u)?, without_phases(b, &v, u)?);
            Ok(chain([results[0]], vectors).collect())
        });
    }
}

#[test]
fn the_gradient_of_equal_eigenvalues_is_finite() {
    let trace = function(&[floats(&[2, 2])], |b, a| {
        Ok(vec![b.sum(b.linalg(Problem::Eigh, a)?[0], &[0])?])
    });
    let identity = [1.0, 0.0, 0.0, 1.0];
    let args = [array(&[2, 2], &identity), array(&[], &[1.0])];
    assert_eq!(run(&vjp(&trace), &args)[1], identity);
}
