//! Linear algebra on devices: known values, mistakes, and batches on meshes.

use irc::ndarray::array;
use irc::prelude::*;
use irc::{Triangle, tridiagonal_solve};

use crate::support::{builder, cases, check, mistake, values};

#[test]
fn known_values() {
    check(|| {
        let a = Array::constant(&array![[4.0, 2.0], [2.0, 10.0]]);
        let b = Array::constant(&[8.0, 22.0]);
        let ones = Array::constant(&[1.0, 1.0, 1.0]);
        let (lu, rows) = Array::constant(&array![[1.0, 2.0], [2.0, 4.0]]).lu();
        let (q, r) = Array::constant(&array![[3.0], [4.0]]).qr();
        let uneven = Array::constant(&array![[2.0, 0.0], [0.0, -3.0]]);
        let (eigenvalues, vectors) = uneven.eigh();
        let (u, s, vh) = uneven.svd();
        let half = |x: Array| x.cast(DType::BF16);
        cases![
            a.cholesky() => [2, 0, 1, 3],
            lu => [2, 4, 0.5, 0],
            rows => [1, 0],
            q => [-0.6, -0.8],
            r => [-5],
            eigenvalues => [-3, 2],
            vectors.abs() => [0, 1, 1, 0],
            s => [3, 2],
            einsum("ik,k,kj->ij", [u, s, vh]) => [2, 0, 0, -3],
            a.solve(b) => [1, 2],
            a.solve(a) => [1, 0, 0, 1],
            half(a).solve(half(b)) => [1, 2],
            a.triangular_solve(b, Triangle::Lower) => [2, 1.8],
            a.triangular_solve(b, Triangle::Upper) => [0.9, 2.2],
            a.triangular_solve(b, Triangle::UnitLower) => [8, 6],
            a.triangular_solve(b, Triangle::UnitUpper) => [-36, 22],
            tridiagonal_solve(-ones, 2.0 * ones, -ones, ones) => [1.5, 2, 1.5],
            tridiagonal_solve(ones, 0.0 * ones, ones, ones).is_finite() => [0, 0, 0],
            18.0 * grad(|a: Array| a.solve(b).sum())(a) => [-4, -8, -1, -2],
        ]
    });
}

#[test]
fn mistakes_name_the_shapes() {
    let cases = [
        (mistake(Array::cholesky), "takes [..., n, n], not f64[4, 6]"),
        (mistake(|a| a.solve(a)), "not f64[4, 6] and f64[4, 6]"),
        (mistake(|a| a.sum().svd()), "takes [..., m, n], not f64[]"),
        (mistake(|a| a.cast(DType::I32).lu()), "numbers, not i32"),
        (
            mistake(|a| tridiagonal_solve(a, a, a.cast(DType::F32), a)),
            "none is promoted",
        ),
    ];
    for (error, cause) in cases {
        assert_eq!(error.kind(), irc::ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Large enough for blocked algorithms, and for several threads.
#[test]
fn a_batch_has_the_same_bits_however_it_is_cut() {
    let on = |x, threads| {
        let compiler = builder().mesh([("x", x)]).threads(threads).build().unwrap();
        let solve = compiler.jit(|()| {
            let noise = RandomKey::new(1).uniform(DType::F64, [7, 35, 35]);
            let a = noise.shard(["x"]);
            let lanes = vmap(|a: Array| a.solve(a.transpose([1, 0])))(a);
            vec![a.lu().0, a.qr().0, a.eigh().1, a.svd().2, lanes]
        });
        let results = solve.call(()).unwrap();
        results.iter().map(values).collect::<Vec<_>>()
    };
    assert!(on(1, 1) == on(4, 3));
}
