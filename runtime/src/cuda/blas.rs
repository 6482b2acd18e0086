//! Matrix products with any strides, put in cuBLAS's column-major terms where they can be.

use super::ffi::Matrices;
use crate::backend::{Gemm, Strided};

/// The extents `[batch, m, n, k]` and the matrices `[a, b, c]` of the call.
pub(super) fn arrange(gemm: &Gemm) -> Option<([i32; 4], [Matrices; 3])> {
    let &Gemm { batch, m, n, k, .. } = gemm;
    let as_given = || call([batch, m, n, k], [&gemm.a, &gemm.b, &gemm.c], [1, 2]);
    // A row-major result is the column-major product of the transposes, in the other order.
    let swapped = || call([batch, n, m, k], [&gemm.b, &gemm.a, &gemm.c], [2, 1]);
    swapped().or_else(as_given)
}

/// `order` says which of each operand's strides is that of its rows, and which that of its columns.
fn call(
    extents: [i64; 4],
    [a, b, c]: [&Strided; 3],
    order: [usize; 2],
) -> Option<([i32; 4], [Matrices; 3])> {
    let [batch, m, n, k] = extents;
    let matrices = |of: &Strided, [rows, columns]: [i64; 2]| {
        let [down, across] = order.map(|position| of.strides[position]);
        let plain = leading((rows, down), (columns, across)).map(|leading| (false, leading));
        let (transposed, leading) =
            plain.or_else(|| Some((true, leading((columns, across), (rows, down))?)))?;
        let batch_stride = if batch == 1 { 0 } else { of.strides[0] };
        (batch_stride >= 0).then_some(Matrices {
            start: of.start,
            transposed,
            leading,
            batch_stride,
        })
    };
    let result = matrices(c, [m, n]).filter(|c| !c.transposed)?;
    let [batch, m32, n32, k32] = extents.map(|extent| i32::try_from(extent).ok());
    Some((
        [batch?, m32?, n32?, k32?],
        [matrices(a, [m, k])?, matrices(b, [k, n])?, result],
    ))
}

/// The leading dimension, if `fast` is contiguous and `slow` steps over it. Each is an extent and a
/// stride.
fn leading(fast: (i64, i64), slow: (i64, i64)) -> Option<i32> {
    let leading = if slow.0 == 1 { fast.0 } else { slow.1 };
    i32::try_from(leading)
        .ok()
        .filter(|_| (fast.0 == 1 || fast.1 == 1) && leading >= fast.0)
}

#[cfg(test)]
mod tests {
    use irc_ir::DType;

    use super::*;
    use crate::backend::Address;

    /// An address, a transposition and a leading dimension.
    type Described = (u64, bool, i32);

    /// The extents and the matrices, for 2×3 times 3×5.
    fn arranged(strides: [[i64; 2]; 3]) -> Option<([i32; 4], [Described; 3])> {
        let [a, b, c] = [0, 1, 2].map(|which| Strided {
            start: Address(which as u64),
            strides: [0, strides[which][0], strides[which][1]][..].into(),
        });
        let gemm = Gemm {
            dtype: DType::F32,
            batch: 1,
            m: 2,
            n: 5,
            k: 3,
            a,
            b,
            c,
            accumulate: false,
        };
        arrange(&gemm).map(|(extents, all)| {
            (
                extents,
                all.map(|one| (one.start.0, one.transposed, one.leading)),
            )
        })
    }

    #[test]
    fn a_row_major_result_swaps_the_operands() {
        let want = ([1, 5, 2, 3], [(1, false, 8), (0, true, 2), (2, false, 5)]);
        assert_eq!(arranged([[1, 2], [8, 1], [5, 1]]), Some(want));
    }

    #[test]
    fn a_column_major_result_keeps_them() {
        let want = ([1, 2, 5, 3], [(0, true, 3), (1, true, 5), (2, false, 2)]);
        assert_eq!(arranged([[3, 1], [5, 1], [1, 2]]), Some(want));
    }

    #[test]
    fn gaps_broadcasts_and_reversals_are_refused() {
        for a in [[6, 2], [0, 1], [-3, 1]] {
            assert_eq!(arranged([a, [5, 1], [5, 1]]), None);
        }
    }
}
