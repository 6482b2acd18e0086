//! Dense linear algebra.

use irc_readers::program::{Factorization, Operation};

use super::{Array, apply, attempt, or_poisoned};
use crate::error::caller;

/// The part of a matrix that [`Array::triangular_solve`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal and all below it.
    Lower,
    /// The diagonal and all above it.
    Upper,
    /// All below the diagonal, which is taken to be 1.
    UnitLower,
    /// All above the diagonal, which is taken to be 1.
    UnitUpper,
}

/// # Linear algebra
///
/// The last two dimensions of an array of floats or complex numbers are a matrix. Those before are
/// a batch, which stays split on a mesh. A right-hand side has the same batch, then a matrix or a
/// vector. A problem that has no solution gives NaNs or infinities.
impl Array {
    #[track_caller]
    fn factor<const N: usize>(self, kind: Factorization) -> [Array; N] {
        let loc = caller();
        let op = Operation::Factor { kind };
        let results = attempt(&loc, |trace| trace.apply(op, &[self.into()], vec![], &loc));
        let mut results = or_poisoned(results);
        std::array::from_fn(|_| results.next().expect("they are endless"))
    }

    /// The lower triangular `l` for which `l lᴴ` has the lower triangle of `self`.
    #[track_caller]
    pub fn cholesky(self) -> Array {
        let [l] = self.factor(Factorization::Cholesky);
        l
    }

    /// `(lu, rows)`: row `i` of `l u` is row `rows[i]` of `self`. `l` has a unit diagonal, and is
    /// stored below that of `u`. `rows` is of `i32`.
    #[track_caller]
    pub fn lu(self) -> (Array, Array) {
        self.factor(Factorization::Lu).into()
    }

    /// `(q, r)`: orthonormal columns, as many as the shorter side, and an upper triangle.
    #[track_caller]
    pub fn qr(self) -> (Array, Array) {
        self.factor(Factorization::Qr).into()
    }

    /// `(values, vectors)` of the self-adjoint matrix that has the lower triangle of `self`. The
    /// values ascend, and the vectors are columns.
    #[track_caller]
    pub fn eigh(self) -> (Array, Array) {
        self.factor(Factorization::Eigh).into()
    }

    /// `(u, s, vh)`, for which `self` is `u diag(s) vh`. The singular values descend, and are as
    /// many as the shorter side.
    #[track_caller]
    pub fn svd(self) -> (Array, Array, Array) {
        self.factor(Factorization::Svd).into()
    }

    /// The `x` for which `self x = b`.
    #[track_caller]
    pub fn solve(self, b: Array) -> Array {
        apply(Operation::Solve {}, &[self.into(), b.into()])
    }

    /// As [`solve`](Self::solve), for one triangle of `self`.
    #[track_caller]
    pub fn triangular_solve(self, b: Array, triangle: Triangle) -> Array {
        use Triangle::*;
        let op = Operation::TriangularSolve {
            lower: matches!(triangle, Lower | UnitLower),
            unit_diagonal: matches!(triangle, UnitLower | UnitUpper).then_some(true),
        };
        apply(op, &[self.into(), b.into()])
    }
}

/// The `x` for which `below[i] x[i-1] + diagonal[i] x[i] + above[i] x[i+1] = b[i]`, where `i` runs
/// along the diagonals' last dimension. `b` has their shape, and may have a dimension of columns
/// after it. The first of `below` and the last of `above` are not read.
#[track_caller]
pub fn tridiagonal_solve(below: Array, diagonal: Array, above: Array, b: Array) -> Array {
    let args = [below, diagonal, above, b].map(Into::into);
    apply(Operation::TridiagonalSolve {}, &args)
}
