//! Ops that combine many elements into one.

use irc_readers::program::{Extreme, Operation, Reduction};

use super::operand::{int, ints, operands};
use super::{Array, Integer, apply};

macro_rules! reductions {
    ($($whole:ident, $along:ident = $kind:ident, $doc:literal;)+) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $whole(self) -> Array {
            self.reduce(Reduction::$kind, None)
        }

        #[doc = concat!(
            "As [`", stringify!($whole), "`](Self::", stringify!($whole), "), along `axes` alone."
        )]
        #[track_caller]
        pub fn $along(self, axes: impl IntoIterator<Item = impl Integer>) -> Array {
            self.reduce(Reduction::$kind, Some(ints(axes)))
        }
    )+};
}

/// # Reductions
///
/// The dtype stays, and the reduced dimensions are dropped.
impl Array {
    #[track_caller]
    fn reduce(self, kind: Reduction, axes: Option<Vec<i64>>) -> Array {
        let keepdims = None;
        apply(
            Operation::Reduce {
                kind,
                axes,
                keepdims,
            },
            &[self.into()],
        )
    }

    reductions! {
        sum, sum_axes = Sum,
            "The sum of all elements. For floats it is as accurate as pairwise summation.";
        prod, prod_axes = Prod, "The product of all elements.";
        mean, mean_axes = Mean, "The mean of all elements, which are floats.";
        reduce_min, reduce_min_axes = Min, "The least element. It keeps NaN.";
        reduce_max, reduce_max_axes = Max, "The greatest element. It keeps NaN.";
        any, any_axes = Any, "Whether some element is true.";
        all, all_axes = All, "Whether every element is true.";
    }

    /// The `i64` position of the first least element along `axis`.
    #[track_caller]
    pub fn argmin(self, axis: impl Integer) -> Array {
        apply(
            Operation::ArgExtreme {
                kind: Extreme::Min,
                axis: int(axis),
            },
            &[self.into()],
        )
    }

    /// The `i64` position of the first greatest element along `axis`.
    #[track_caller]
    pub fn argmax(self, axis: impl Integer) -> Array {
        apply(
            Operation::ArgExtreme {
                kind: Extreme::Max,
                axis: int(axis),
            },
            &[self.into()],
        )
    }

    /// The running sum along `axis`, each element included.
    #[track_caller]
    pub fn cumsum(self, axis: impl Integer) -> Array {
        apply(Operation::Cumsum { axis: int(axis) }, &[self.into()])
    }

    /// The weighted sum of each window that fits. `weights` has as many dimensions as `self`.
    #[track_caller]
    pub fn correlate(self, weights: Array) -> Array {
        apply(Operation::Correlate {}, &[self.into(), weights.into()])
    }
}

/// A sum of products in Einstein's notation, with an explicit `->`: `"ij,jk->ik"` is a matrix
/// product, and `"ii->"` a trace.
#[track_caller]
pub fn einsum(spec: &str, arrays: impl IntoIterator<Item = Array>) -> Array {
    apply(
        Operation::Einsum {
            spec: spec.to_owned(),
        },
        &operands(&[], arrays),
    )
}
