//! Dense linear algebra, judged by its residuals. The sizes lie on both sides of those at which the
//! algorithms change.

mod matrix;

use irc_ir::DType::{self, C64, C128, F32, F64, I32};
use irc_ir::routine::{Problem, Triangle, Vectors};
use itertools::{Itertools, iproduct};

use self::matrix::{Matrix, ZERO, assert_close, run};

const DTYPES: [DType; 4] = [F32, F64, C64, C128];
const SIZES: [usize; 5] = [0, 1, 2, 7, 37];
const BOTH: [bool; 2] = [false, true];

fn shapes() -> impl Iterator<Item = (usize, usize)> + Clone {
    let oblong = [(0, 3), (3, 0), (1, 4), (9, 2), (70, 35), (35, 70)];
    SIZES.map(|n| (n, n)).into_iter().chain(oblong)
}

/// A matrix of full rank, one of low rank that starts with a column of zeros, and zeros.
fn of_each_rank(dtype: DType, m: usize, n: usize) -> [Matrix; 3] {
    let low = &Matrix::random(dtype, m, 2) * &Matrix::random(dtype, 2, n);
    [
        Matrix::random(dtype, m, n),
        low.keep(|_, j| j > 0),
        low.keep(|_, _| false),
    ]
}

/// All its triangles are well conditioned.
fn dominant(dtype: DType, n: usize) -> Matrix {
    Matrix::random(dtype, n, n).map(|i, j, x| x / n as f64 + f64::from(i == j) * 2.0)
}

#[track_caller]
fn assert_orthonormal(dtype: DType, q: &Matrix) {
    assert_close(dtype, &(&q.adjoint() * q), &Matrix::identity(q.columns));
}

#[test]
fn cholesky_reads_the_lower_triangle() {
    for (dtype, n) in iproduct!(DTYPES, SIZES.into_iter().chain([70])) {
        let root = dominant(dtype, n);
        let a = &root * &root.adjoint();
        let [l, info] = run(Problem::Cholesky, &[a.lower_only().array(dtype)]);
        assert_eq!(info.numbers(), [0.0]);
        assert_eq!(l, l.keep(|i, j| i >= j));
        assert_close(dtype, &(&l * &l.adjoint()), &a);
    }
}

#[test]
fn cholesky_names_the_first_minor_that_is_not_positive() {
    for bad in [0.0, -1.0, f64::NAN] {
        let a = Matrix::identity(3).map(|i, j, x| if i * j == 1 { bad.into() } else { x });
        let [l, info] = run(Problem::Cholesky, &[a.array(F64)]);
        assert_eq!(info.numbers(), [2.0]);
        assert!(l.at(0, 0).is_nan() && l.at(2, 1).is_nan() && l.at(1, 2) == ZERO);
    }
}

#[test]
fn lu_factors_matrices_of_any_rank() {
    for (dtype, (m, n)) in iproduct!(DTYPES, shapes()) {
        for (a, is_singular) in of_each_rank(dtype, m, n).iter().zip([false, true, true]) {
            let [lu, pivots, permutation, info] = run(Problem::Lu, &[a.array(dtype)]);
            let k = m.min(n);
            let l = lu.corner(m, k).keep(|i, j| i > j);
            assert!(l.elements.iter().all(|x| x.norm() < 1.5));
            let l = l.map(|i, j, x| x + f64::from(i == j));
            let u = lu.corner(k, n).keep(|i, j| i <= j);
            let mut order = (0..m).map(|row| row as f64).collect_vec();
            for (row, other) in pivots.numbers().into_iter().enumerate() {
                order.swap(row, other as usize);
            }
            assert_eq!(order, permutation.numbers());
            assert_close(dtype, &(&l * &u), &a.map(|i, j, _| a.at(order[i] as _, j)));
            assert_eq!(info.numbers(), [f64::from(is_singular && k > 0)]);
        }
    }
}

#[test]
fn lu_factors_solve_a_system_and_its_adjoint() {
    for (dtype, n, sides, adjoint) in iproduct!(DTYPES, SIZES, [0, 2, 9], BOTH) {
        let unshuffled = dominant(dtype, n);
        let a = unshuffled.map(|i, j, _| unshuffled.at((i + 1) % n, j));
        let b = Matrix::random(dtype, n, sides);
        let [lu, _, order, _] = run(Problem::Lu, &[a.array(dtype)]);
        let args = [
            a.array(dtype),
            lu.array(dtype),
            order.vector(I32),
            b.array(dtype),
        ];
        let [x] = run(Problem::LuSolve { adjoint }, &args);
        let a = if adjoint { a.adjoint() } else { a };
        assert_close(dtype, &(&a * &x), &b);
    }
}

#[test]
fn triangular_solves_read_one_triangle() {
    let sizes = [(0, 2), (1, 1), (7, 2), (11, 9)];
    let options = iproduct!(BOTH, BOTH, BOTH, BOTH, BOTH);
    for (dtype, (n, sides), options) in iproduct!([F32, C128], sizes, options) {
        let (left, lower, transpose, conjugate, unit) = options;
        let triangle = Triangle {
            left,
            lower,
            transpose,
            conjugate,
            unit,
        };
        let is_read = |i, j| if i == j { !unit } else { (i > j) == lower };
        let a = dominant(dtype, n).keep(is_read);
        let given = a.map(|i, j, x| if is_read(i, j) { x } else { x * f64::NAN });
        let b = Matrix::random(dtype, n, sides);
        let b = if left { b } else { b.adjoint() };
        let args = [given.array(dtype), b.array(dtype)];
        let [x] = run(Problem::TriangularSolve(triangle), &args);

        let a = a.map(|i, j, x| if transpose { a.at(j, i) } else { x });
        let a = a.map(|_, _, x| if conjugate { x.conj() } else { x });
        let a = a.map(|i, j, x| x + f64::from(unit && i == j));
        assert_close(dtype, &if left { &a * &x } else { &x * &a }, &b);
    }
}

#[test]
fn tridiagonal_solves_pivot() {
    for (dtype, n, adjoint) in iproduct!(DTYPES, [0, 2, 6, 20], BOTH) {
        // Pairs of rows of a dominant matrix have changed places.
        let strong = |i: usize, j| f64::from(i ^ 1 == j) * 4.0;
        let a = Matrix::random(dtype, n, n).map(|i, j, x| x + strong(i, j));
        let a = a.keep(|i, j| i.abs_diff(j) <= 1 && i + j > 0);
        let diagonal = |offset| {
            let element = |i: usize, _| match i.checked_add_signed(offset) {
                Some(j) if j < n => a.at(i, j),
                _ => f64::NAN.into(),
            };
            Matrix::new(n, 1, element).vector(dtype)
        };
        let b = Matrix::random(dtype, n, 3);
        let args = [diagonal(-1), diagonal(0), diagonal(1), b.array(dtype)];
        let [x, info] = run(Problem::TridiagonalSolve { adjoint }, &args);
        assert_eq!(info.numbers(), [0.0]);
        let a = if adjoint { a.adjoint() } else { a };
        assert_close(dtype, &(&a * &x), &b);
    }
}

#[test]
fn qr_factors_matrices_of_any_rank() {
    for (dtype, (m, n)) in iproduct!(DTYPES, shapes()) {
        for a in of_each_rank(dtype, m, n) {
            let [q, r] = run(Problem::Qr, &[a.array(dtype)]);
            assert_eq!(r, r.keep(|i, j| i <= j));
            assert!((0..r.rows).all(|k| r.at(k, k).im == 0.0));
            assert_orthonormal(dtype, &q);
            assert_close(dtype, &(&q * &r), &a);
        }
    }
}

/// The square matrix that some reflectors stand for.
fn product(dtype: DType, reflectors: &Matrix, tau: &Matrix, left: bool, adjoint: bool) -> Matrix {
    let identity = Matrix::identity(reflectors.rows).array(dtype);
    let args = [reflectors.array(dtype), tau.vector(dtype), identity];
    let [q] = run(Problem::Reflect { left, adjoint }, &args);
    if adjoint { q.adjoint() } else { q }
}

#[test]
fn reflectors_apply_on_either_side() {
    for (dtype, (m, n)) in iproduct!([F64, C128], shapes()) {
        let a = Matrix::random(dtype, m, n);
        let [packed, tau] = run(Problem::Householder, &[a.array(dtype)]);
        for (left, adjoint) in iproduct!(BOTH, BOTH) {
            let q = product(dtype, &packed, &tau, left, adjoint);
            assert_close(dtype, &(&q * &packed.keep(|i, j| i <= j)), &a);
        }
    }
}

#[test]
fn pivoting_takes_the_marked_columns_and_then_the_longest() {
    for (dtype, m) in iproduct!([F64, C128], [4, 9]) {
        let a = Matrix::random(dtype, m, 6);
        let marks = Matrix::new(6, 1, |j, _| f64::from(j == 4)).vector(I32);
        let [packed, order, tau] = run(Problem::PivotedHouseholder, &[a.array(dtype), marks]);
        let order = order.numbers();
        assert_eq!(order[0], 5.0);
        assert!((1..tau.rows).is_sorted_by_key(|k| -packed.at(k, k).norm()));
        let q = product(dtype, &packed, &tau, true, false);
        let permuted = a.map(|i, j, _| a.at(i, order[j] as usize - 1));
        assert_close(dtype, &(&q * &packed.keep(|i, j| i <= j)), &permuted);
    }
}

#[test]
fn reduced_forms_are_similar() {
    for (dtype, n) in iproduct!([F64, C128], [1, 2, 7]) {
        let restored = |packed: &Matrix, tau: &Matrix, reduced: Matrix| {
            // The reflectors leave the first row and column alone.
            let shifted = packed.map(|i, j, _| packed.at(i, (j + n - 1) % n));
            let tau = Matrix::new(n, 1, |k, _| if k > 0 { tau.at(k - 1, 0) } else { ZERO });
            let q = product(dtype, &shifted, &tau, true, false);
            &(&q * &reduced) * &q.adjoint()
        };
        let a = Matrix::random(dtype, n, n);
        let [packed, tau] = run(Problem::Hessenberg, &[a.array(dtype)]);
        let h = packed.keep(|i, j| i <= j + 1);
        assert_close(dtype, &restored(&packed, &tau, h), &a);

        let a = &a * &a.adjoint();
        let args = [a.lower_only().array(dtype)];
        let [packed, diagonal, below, tau] = run(Problem::Tridiagonalize, &args);
        let t = Matrix::new(n, n, |i, j| match i.abs_diff(j) {
            0 => diagonal.at(i, 0),
            1 => below.at(i.min(j), 0),
            _ => ZERO,
        });
        assert_close(dtype, &restored(&packed, &tau, t), &a);
    }
}

fn check_eigh(dtype: DType, a: &Matrix) {
    let [values, v, info] = run(Problem::Eigh, &[a.lower_only().array(dtype)]);
    assert_eq!(info.numbers(), [0.0]);
    assert!(values.numbers().is_sorted());
    assert_orthonormal(dtype, &v);
    let scaled = v.map(|_, j, x| x * values.at(j, 0));
    assert_close(dtype, &(&scaled * &v.adjoint()), a);
}

fn check_svd(dtype: DType, a: &Matrix, vectors: Vectors) {
    let [s, u, vh, info] = run(Problem::Svd(vectors), &[a.array(dtype)]);
    assert_eq!(info.numbers(), [0.0]);
    assert!(s.numbers().iter().chain(&[0.0]).rev().is_sorted());
    assert_orthonormal(dtype, &u);
    assert_orthonormal(dtype, &vh.adjoint());
    let scaled = u.corner(a.rows, s.rows).map(|_, j, x| x * s.at(j, 0));
    assert_close(dtype, &(&scaled * &vh.corner(s.rows, a.columns)), a);
    let [alone, _, _, _] = run(Problem::Svd(Vectors::None), &[a.array(dtype)]);
    assert_close(dtype, &alone, &s);
}

#[test]
fn eigenvectors_diagonalise() {
    for (dtype, n) in iproduct!(DTYPES, SIZES) {
        for a in of_each_rank(dtype, n, n) {
            check_eigh(dtype, &a.map(|i, j, x| x + a.at(j, i).conj()));
        }
    }
}

#[test]
fn singular_vectors_diagonalise() {
    let wanted = [Vectors::Thin, Vectors::Full];
    let shapes = shapes().filter(|&(m, n)| m.max(n) < 40);
    for (dtype, (m, n), vectors) in iproduct!([F64, C64], shapes, wanted) {
        for a in of_each_rank(dtype, m, n) {
            check_svd(dtype, &a, vectors);
        }
    }
}

#[test]
fn large_spectra_may_be_clustered() {
    const N: usize = 130;
    let ones = Matrix::new(N, N, |_, _| 1.0);
    let periodic = Matrix::new(N, N, |i, j| f64::from([1, N - 1].contains(&i.abs_diff(j))));
    for a in [ones, periodic] {
        check_eigh(F64, &a);
        check_svd(F64, &a, Vectors::Thin);
    }
}

#[test]
fn singular_vectors_of_a_steeply_graded_matrix_are_orthogonal() {
    const N: usize = 150;
    let weight = |k: usize| 10f64.powf(-160.0 * k as f64 / N as f64);
    let a = Matrix::random(F64, N, N).map(|i, j, x| x * weight(i) * weight(j));
    check_svd(F64, &a, Vectors::Thin);
}

#[test]
fn huge_and_tiny_matrices_neither_overflow_nor_underflow() {
    for (dtype, scale) in iproduct!([F64, C128], [1e-300, 1e300]) {
        let a = Matrix::random(dtype, 4, 4);
        let a = a.map(|i, j, x| (x + a.at(j, i).conj()) * scale);
        check_eigh(dtype, &a);
        check_svd(dtype, &a, Vectors::Thin);
        let [q, r] = run(Problem::Qr, &[a.array(dtype)]);
        assert_close(dtype, &(&q * &r), &a);
    }
}

#[test]
fn what_is_not_finite_spreads() {
    let has_spread = |result: &Matrix| result.elements.iter().any(|x| !x.is_finite());
    for (dtype, n, bad) in iproduct!([F32, C128], [3, 37], [f64::NAN, f64::INFINITY]) {
        let a = dominant(dtype, n).map(|i, j, x| if (i, j) == (2, 1) { x * bad } else { x });
        let a = [a.array(dtype)];
        let [l, _] = run(Problem::Cholesky, &a);
        let [lu, _, _, _] = run(Problem::Lu, &a);
        let [_, r] = run(Problem::Qr, &a);
        let [values, _, eigh_info] = run(Problem::Eigh, &a);
        let [s, _, _, svd_info] = run(Problem::Svd(Vectors::Thin), &a);
        assert!([l, lu, r, values, s].iter().all(has_spread));
        assert_eq!([eigh_info.numbers(), svd_info.numbers()], [[1.0]; 2]);
    }
}
