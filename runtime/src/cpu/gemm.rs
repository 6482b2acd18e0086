//! Large matrix products, by the `gemm` crate.
//!
//! Threads share out blocks of the result. The library's order of summation depends on a block's
//! shape, so the blocks depend on the product alone and not on the number of threads.

use irc_ir::{DType, Interval};

use super::workers::Workers;
use crate::backend::{Gemm, Strided};

/// Each block packs its own copies of the factors, which a smaller one would not repay.
const BLOCK: i64 = 512;

pub(super) fn multiply(product: &Gemm, workers: &mut Workers) -> bool {
    match product.dtype {
        DType::F32 => in_blocks(product, 1f32, workers),
        DType::F64 => in_blocks(product, 1f64, workers),
        _ => return false,
    }
    true
}

fn in_blocks<T: Copy + Sync + 'static>(product: &Gemm, one: T, workers: &mut Workers) {
    let &Gemm {
        batch,
        m,
        n,
        k,
        ref a,
        ref b,
        ref c,
        accumulate,
        ..
    } = product;
    // A product of a single block is still shared, if it is long enough.
    let side = if batch == 1 && m.max(n) <= BLOCK && m * n * k >= 1 << 22 {
        BLOCK / 4
    } else {
        BLOCK
    };
    let down = (m + side - 1) / side;
    let across = (n + side - 1) / side;
    workers.for_each((batch * down * across) as usize, |block| {
        let block = block as i64;
        let rows = Interval::new(0, m).piece(block / across % down, down);
        let columns = Interval::new(0, n).piece(block % across, across);
        let corner = |matrices: &Strided, row, column| {
            let index = block / (down * across) * matrices.strides[0]
                + row * matrices.strides[1]
                + column * matrices.strides[2];
            (
                matrices.start.offset(index * size_of::<T>() as i64).0 as *mut T,
                matrices.strides[2] as isize,
                matrices.strides[1] as isize,
            )
        };
        let a = corner(a, rows.lo, 0);
        let b = corner(b, 0, columns.lo);
        let c = corner(c, rows.lo, columns.lo);
        let m = rows.len() as usize;
        let n = columns.len() as usize;
        let k = k as usize;
        let alone = gemm::Parallelism::None;
        // SAFETY: the executor vouches for the three matrices, of which `c` overlaps no other, and
        // blocks are disjoint.
        unsafe {
            gemm::gemm(
                m, n, k, c.0, c.1, c.2, accumulate, a.0, a.1, a.2, b.0, b.1, b.2, one, one, false,
                false, false, alone,
            )
        }
    });
}
