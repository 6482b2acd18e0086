//! Cholesky factors.

use faer::Par;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};

use crate::Batch;
use crate::field::Field;

pub(crate) fn factor<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let needs = cholesky_in_place_scratch::<T>(work.nrows(), Par::Seq, Default::default());
    let mut scratch = MemBuffer::new(needs);
    batch.for_each(|[a, l, info]| {
        a.load(work.as_mut());
        let outcome = cholesky_in_place(
            work.as_mut(),
            Default::default(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        );
        let failed_minor = match outcome {
            Ok(_) => 0,
            Err(LltError::NonPositivePivot { index }) => index + 1,
        };
        l.fill(|row, column| {
            if row < column {
                T::ZERO
            } else if failed_minor > 0 {
                T::NAN
            } else if row == column {
                T::new(work[(row, row)].re(), 0.0)
            } else {
                work[(row, column)]
            }
        });
        info.fill_indices(|_| failed_minor);
    });
}
