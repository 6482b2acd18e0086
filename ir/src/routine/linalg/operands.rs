//! The arguments and results of each problem, as one table, and the type rule that follows from it.

use itertools::{Itertools, chain, izip};

use super::{Problem, Triangle, Vectors};
use crate::{ArrayType, DType, Result, Shape, ensure};

/// An operand of one problem.
pub(super) struct Part {
    pub kind: Kind,
    extents: &'static [Extent],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The dtype of the first argument.
    Field,
    /// That of its real part.
    Real,
    /// `i32`.
    Index,
}

/// The arguments fix the first four.
#[derive(Clone, Copy)]
enum Extent {
    M,
    N,
    /// The number of right-hand sides.
    P,
    /// The number of reflectors.
    K,
    /// The lesser of `M` and `N`.
    Min,
    /// `N - 1`, or 0.
    Fewer,
    Zero,
}

macro_rules! parts {
    ($($arg:ident $given:tt),+ => $($result:ident $made:tt),+) => {(
        &[$(Part { kind: Kind::$arg, extents: &$given }),+],
        &[$(Part { kind: Kind::$result, extents: &$made }),+],
    )};
}

impl Part {
    pub fn ndim(&self) -> usize {
        self.extents.len()
    }

    fn dtype(&self, field: DType) -> DType {
        match self.kind {
            Kind::Field => field,
            Kind::Real => field.real(),
            Kind::Index => DType::I32,
        }
    }
}

impl Problem {
    /// Its arguments and its results.
    pub(super) fn parts(self) -> (&'static [Part], &'static [Part]) {
        use Extent::*;
        use Problem::*;
        match self {
            Cholesky => parts!(Field[N, N] => Field[N, N], Index[]),
            Lu => parts!(Field[M, N] => Field[M, N], Index[Min], Index[M], Index[]),
            LuSolve { .. } => {
                parts!(Field[N, N], Field[N, N], Index[N], Field[N, P] => Field[N, P])
            }
            TriangularSolve(Triangle { left: true, .. }) => {
                parts!(Field[N, N], Field[N, P] => Field[N, P])
            }
            TriangularSolve(_) => parts!(Field[N, N], Field[P, N] => Field[P, N]),
            TridiagonalSolve { .. } => {
                parts!(Field[N], Field[N], Field[N], Field[N, P] => Field[N, P], Index[])
            }
            Qr => parts!(Field[M, N] => Field[M, Min], Field[Min, N]),
            Householder => parts!(Field[M, N] => Field[M, N], Field[Min]),
            PivotedHouseholder => {
                parts!(Field[M, N], Index[N] => Field[M, N], Index[N], Field[Min])
            }
            Reflect { left: true, .. } => parts!(Field[M, N], Field[K], Field[M, P] => Field[M, P]),
            Reflect { .. } => parts!(Field[M, N], Field[K], Field[P, M] => Field[P, M]),
            Hessenberg => parts!(Field[N, N] => Field[N, N], Field[Fewer]),
            Tridiagonalize => {
                parts!(Field[N, N] => Field[N, N], Real[N], Real[Fewer], Field[Fewer])
            }
            Eigh => parts!(Field[N, N] => Real[N], Field[N, N], Index[]),
            Svd(Vectors::None) => {
                parts!(Field[M, N] => Real[Min], Field[M, Zero], Field[Zero, N], Index[])
            }
            Svd(Vectors::Thin) => {
                parts!(Field[M, N] => Real[Min], Field[M, Min], Field[Min, N], Index[])
            }
            Svd(Vectors::Full) => {
                parts!(Field[M, N] => Real[Min], Field[M, M], Field[N, N], Index[])
            }
        }
    }

    /// Checks the types of whole operands, which may be complex, and gives those of the results.
    pub(super) fn result_types(self, args: &[ArrayType]) -> Result<Vec<ArrayType>> {
        let (given, made) = self.parts();
        ensure!(
            args.len() == given.len(),
            "takes {} arguments, not {}",
            given.len(),
            args.len()
        );
        let first = &args[0];
        ensure!(
            first.dtype.is_inexact(),
            "takes floats or complex numbers, not {}",
            first.dtype
        );
        let batch = &first.shape[..first.ndim().saturating_sub(given[0].ndim())];
        let mut sizes = Sizes::default();
        for (part, ty) in izip!(given, args) {
            let dtype = part.dtype(first.dtype);
            ensure!(
                ty.dtype == dtype,
                "takes {dtype} beside {first}, not {ty}, and none is promoted"
            );
            let own = ty.shape.strip_prefix(batch);
            ensure!(
                own.is_some_and(|own| sizes.bind(part.extents, own)),
                "takes {}, not {}",
                given.iter().map(Part::pattern).join(" and "),
                args.iter().join(" and ")
            );
        }
        ensure!(
            sizes.of(Extent::K) <= sizes.of(Extent::Min),
            "{first} does not hold {} reflectors",
            sizes.of(Extent::K)
        );
        ensure!(
            sizes.of(Extent::M).max(sizes.of(Extent::N)) <= i32::MAX.into(),
            Unsupported: "{first} is past the limit of 2^31 - 1 rows or columns"
        );
        let ty = |part: &Part| {
            let own = part.extents.iter().map(|&extent| sizes.of(extent));
            let shape: Shape = chain(batch.iter().copied(), own).collect();
            let ty = ArrayType::new(part.dtype(first.dtype), &shape);
            ty.check().map(|()| ty)
        };
        made.iter().map(ty).collect()
    }
}

impl Part {
    /// An argument's shape, for messages.
    fn pattern(&self) -> String {
        let name = |&extent: &Extent| ["m", "n", "p", "k"][extent as usize];
        format!("[..., {}]", self.extents.iter().map(name).join(", "))
    }
}

/// The values of the extents that the arguments have fixed so far.
#[derive(Default)]
struct Sizes([Option<i64>; 4]);

impl Sizes {
    /// Whether `shape` agrees with what is known.
    fn bind(&mut self, extents: &[Extent], shape: &[i64]) -> bool {
        let agrees = |(&extent, &size)| *self.0[extent as usize].get_or_insert(size) == size;
        extents.len() == shape.len() && izip!(extents, shape).all(agrees)
    }

    fn of(&self, extent: Extent) -> i64 {
        match extent {
            Extent::Min => self.of(Extent::M).min(self.of(Extent::N)),
            Extent::Fewer => (self.of(Extent::N) - 1).max(0),
            Extent::Zero => 0,
            fixed => self.0[fixed as usize].unwrap_or(0),
        }
    }
}
