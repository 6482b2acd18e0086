//! QR factors, by Householder reflectors.

use faer::Mat;

use crate::field::{Field, first_greatest, norm};
use crate::{Batch, householder};

pub(crate) fn implicit<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let mut taus = vec![T::ZERO; work.nrows().min(work.ncols())];
    batch.for_each(|[a, reflectors, tau]| {
        a.load(work.as_mut());
        householder::factor(work.as_mut(), &mut taus);
        reflectors.store(work.as_ref());
        tau.fill(|k, _| taus[k]);
    });
}

pub(crate) fn explicit<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let mut basis = batch.workspace::<T>(1);
    let mut taus = vec![T::ZERO; work.nrows().min(work.ncols())];
    batch.for_each(|[a, q, r]| {
        a.load(work.as_mut());
        householder::factor(work.as_mut(), &mut taus);
        basis.as_mut().fill(T::ZERO);
        basis.as_mut().diagonal_mut().fill(T::ONE);
        householder::multiply(work.as_ref(), &taus, false, basis.as_mut());
        q.store(basis.as_ref());
        r.fill(|i, j| if i <= j { work[(i, j)] } else { T::ZERO });
    });
}

/// The columns that are marked come first. Then each step takes the longest that remains.
pub(crate) fn pivoted<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let (m, n) = work.shape();
    batch.for_each(|[a, is_leading, reflectors, columns, tau]| {
        a.load(work.as_mut());
        let mut order: Vec<_> = (0..n).collect();
        let mut bring_forward = |work: &mut Mat<T>, from, to| {
            faer::perm::swap_cols_idx(work.as_mut(), from, to);
            order.swap(from, to);
        };
        let mut leading = 0;
        for j in (0..n).filter(|&j| is_leading.get::<f64>(j, 0) != 0.0) {
            bring_forward(&mut work, j, leading);
            leading += 1;
        }
        for k in 0..m.min(n) {
            if k >= leading {
                let longest = first_greatest((k..n).map(|j| norm(&work.col_as_slice(j)[k..])));
                bring_forward(&mut work, k + longest, k);
            }
            tau.set(k, 0, householder::clear_column(work.as_mut(), k));
        }
        reflectors.store(work.as_ref());
        columns.fill_indices(|k| order[k] + 1);
    });
}

/// `c q` is the adjoint of `qᴴ cᴴ`.
pub(crate) fn multiply<T: Field>(batch: &Batch, left: bool, adjoint: bool) {
    let mut tails = batch.workspace::<T>(0);
    let mut taus = vec![T::ZERO; batch.shape(1).0];
    let (rows, columns) = batch.shape(2);
    let mut work = Mat::zeros(tails.nrows(), if left { columns } else { rows });
    batch.for_each(|[reflectors, tau, c, product]| {
        reflectors.load(tails.as_mut());
        tau.load_column(0, 0, &mut taus);
        c.adjoint_if(!left).load(work.as_mut());
        householder::multiply(tails.as_ref(), &taus, adjoint == left, work.as_mut());
        product.adjoint_if(!left).store(work.as_ref());
    });
}
