//! Dense linear algebra on batches of matrices, with LAPACK's conventions.
//!
//! faer supplies products, triangular solves, Cholesky, eigenvalues and singular values. LU and QR
//! are built here on its products, because its own differ from LAPACK's on singular matrices.
//!
//! Every matrix is copied to an aligned workspace, widened to double precision, and solved on the
//! calling thread. So its results depend on its elements and its shape alone. No public function is
//! generic, and faer is compiled once, here, for two element types.
//!
//! In the list of a function's operands, `info` is 0 for success. No values make a function panic
//! or hang; operands of the wrong shapes make it panic.
//!
//! This crate is internal to irc and makes no promise of stability.

mod batch;
mod cholesky;
mod field;
mod householder;
mod lu;
mod plane;
mod qr;
mod similarity;
mod spectrum;
mod triangular;
mod tridiagonal;

pub use batch::{Batch, Operand};
pub use plane::{Element, Plane};
pub use triangular::Triangle;

use faer::c64;

/// Defines functions that pick the real or the complex instance of a generic one.
macro_rules! entry_points {
    ($(
        $(#[$doc:meta])*
        $name:ident($($option:ident: $ty:ty),*) = $module:ident::$generic:ident;
    )+) => {$(
        $(#[$doc])*
        #[inline(never)]
        pub fn $name(batch: &Batch, $($option: $ty),*) {
            if batch.is_complex() {
                $module::$generic::<c64>(batch, $($option),*)
            } else {
                $module::$generic::<f64>(batch, $($option),*)
            }
        }
    )+};
}

entry_points! {
    /// `a → l, info`, as `potrf`. It reads the lower triangle. On failure that of `l` is NaN, and
    /// `info` is the order of the first minor that is not positive.
    cholesky() = cholesky::factor;

    /// `a → lu, pivots, permutation, info`, as `getrf` but with pivots that count from 0.
    /// `a[permutation] = l u`, and `info` counts from 1 to the first zero on the diagonal of `u`.
    lu() = lu::factor;

    /// `lu, permutation, b → x`, as `getrs`.
    lu_solve(adjoint: bool) = lu::solve;

    /// `a, b → x`, as `trsm`.
    triangular_solve(triangle: Triangle) = triangular::solve;

    /// `below, diagonal, above, b → x, info`, as `gtsv`. Each of the three has an element for each
    /// row. For a singular matrix `x` is NaN, and `info` counts from 1 to the zero pivot.
    tridiagonal_solve(adjoint: bool) = tridiagonal::solve;

    /// `a → q, r`, with as many columns in `q` as rows in `r`.
    qr() = qr::explicit;

    /// `a → reflectors, tau`, as `geqrf`.
    householder() = qr::implicit;

    /// `a, is_leading → reflectors, columns, tau`, as `geqp3`. The columns count from 1.
    pivoted_householder() = qr::pivoted;

    /// `reflectors, tau, c → product`, as `ormqr`.
    reflect(left: bool, adjoint: bool) = qr::multiply;

    /// `a → reflectors, tau`, as `gehrd` on the whole matrix.
    hessenberg() = similarity::hessenberg;

    /// `a → reflectors, diagonal, below, tau`, as `sytrd` on the lower triangle.
    tridiagonalize() = similarity::tridiagonalize;

    /// `a → values, vectors, info`, as `syevd` on the lower triangle. On failure all are NaN.
    eigh() = spectrum::eigh;

    /// `a → values, u, vh, info`, as `gesdd`. The shapes of `u` and `vh` say how many vectors are
    /// wanted: none, as many as there are values, or all. On failure all are NaN.
    svd() = spectrum::svd;
}
