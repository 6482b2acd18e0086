//! Stable sorts.

use irc_readers::program::Operation;

use super::body::{Body, apply_nested};
use super::operand::{int, operands};
use super::{Array, Integer, apply, flatten};
use crate::Traced;
use crate::error::caller;

/// # Sorting
///
/// Every sort is stable. The two zeros tie, and NaN is greater than any number. Complex numbers go
/// by their real parts, then by their imaginary parts.
impl Array {
    /// The elements along `axis`, from the least up.
    #[track_caller]
    pub fn sort(self, axis: impl Integer) -> Array {
        sort_by_keys([self], self, axis)
    }

    /// The `i64` positions along `axis` of the elements that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(self, axis: impl Integer) -> Array {
        let op = Operation::Argsort {
            axis: int(axis),
            descending: None,
        };
        apply(op, &[self.into()])
    }

    /// The `k` greatest elements along `axis`, from the greatest down, and their `i64` positions.
    #[track_caller]
    pub fn top_k(self, k: impl Integer, axis: impl Integer) -> (Array, Array) {
        let op = Operation::TopK {
            k: int(k),
            axis: int(axis),
        };
        let mut results = apply_nested(op, &[self.into()], [], &caller());
        let mut next = || results.next().unwrap_or(Array::POISONED);
        (next(), next())
    }
}

/// Each array of `values`, put in the order of `keys` along `axis`. Each key settles the ties of
/// those before it. All have one shape.
#[track_caller]
pub fn sort_by_keys<T: Traced>(
    keys: impl IntoIterator<Item = Array>,
    values: T,
    axis: impl Integer,
) -> T {
    let (structure, leaves) = flatten(&values);
    let keys = operands(&[], keys);
    let op = Operation::Sort {
        axis: int(axis),
        keys: Some(keys.len() as i64),
        descending: None,
    };
    let results = apply_nested(op, &operands(&keys, leaves), [], &caller());
    structure.fill::<T, _>(results.skip(keys.len()))
}

/// The arrays of `values`, which have one shape, sorted together along `axis`.
///
/// `goes_before` is given their scalars at two positions, and says by elementwise ops whether the
/// first goes before the second. It is traced once, and may read the scalars around it.
#[track_caller]
pub fn sort_by<T: Traced>(
    values: T,
    axis: impl Integer,
    goes_before: impl FnOnce(T, T) -> Array,
) -> T {
    let (structure, leaves) = flatten(&values);
    let copy = structure.fill::<T, _>(leaves.iter().copied());
    let mut body = Body::new(&(values, copy), |(a, b)| goes_before(a, b));
    let op = Operation::SortBy { axis: int(axis) };
    let results = apply_nested(op, &operands(&[], leaves), [&mut body], &caller());
    structure.fill::<T, _>(results)
}
