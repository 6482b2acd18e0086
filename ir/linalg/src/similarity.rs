//! Unitary similarities `qᴴ a q` that clear a matrix below its first subdiagonal.

use faer::MatMut;

use crate::batch::Matrix;
use crate::field::{Field, column, column_mut, subtract_multiple};
use crate::{Batch, householder};

pub(crate) fn hessenberg<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    batch.for_each(|[a, reflectors, tau]| {
        a.load(work.as_mut());
        reduce(work.as_mut(), tau);
        reflectors.store(work.as_ref());
    });
}

/// The Hessenberg form of a self-adjoint matrix is tridiagonal.
pub(crate) fn tridiagonalize<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    batch.for_each(|[a, reflectors, diagonal, below, tau]| {
        a.load_self_adjoint(work.as_mut());
        reduce(work.as_mut(), tau);
        reflectors.fill(|i, j| match i.cmp(&j) {
            std::cmp::Ordering::Less => a.get(i, j),
            std::cmp::Ordering::Equal => T::new(work[(i, i)].re(), 0.0),
            std::cmp::Ordering::Greater => work[(i, j)],
        });
        diagonal.fill(|k, _| work[(k, k)].re());
        below.fill(|k, _| work[(k + 1, k)].re());
    });
}

fn reduce<T: Field>(mut a: MatMut<T>, taus: Matrix) {
    let n = a.nrows();
    let mut image = vec![T::ZERO; n];
    for k in 1..n {
        let tau = householder::clear_column(a.as_mut().get_mut(1.., ..), k - 1);
        taus.set(k - 1, 0, tau);

        // On the right: `later -= τ (later v) vᴴ`.
        let (done, mut later) = a.as_mut().split_at_col_mut(k);
        let tail = &column(done.as_ref(), k - 1)[k + 1..];
        let v = || {
            std::iter::once(T::ONE)
                .chain(tail.iter().copied())
                .enumerate()
        };
        image.fill(T::ZERO);
        for (j, weight) in v() {
            subtract_multiple(&mut image, -weight, column(later.as_ref(), j));
        }
        for (j, weight) in v() {
            subtract_multiple(column_mut(&mut later, j), tau * weight.conj(), &image);
        }
    }
}
