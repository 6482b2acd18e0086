//! Eigenvalues and singular values. faer's iterations see only finite matrices of moderate size.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, Mat, Par};

use crate::Batch;
use crate::batch::Matrix;
use crate::field::Field;

pub(crate) fn eigh<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let mut basis = batch.workspace::<T>(0);
    let n = work.nrows();
    let mut spectrum = Diag::<T>::zeros(n);
    let params = Default::default();
    let needs = self_adjoint_evd_scratch::<T>(n.max(1), ComputeEigenvectors::Yes, Par::Seq, params);
    let mut scratch = MemBuffer::new(needs);
    batch.for_each(|[a, values, vectors, info]| {
        a.load_self_adjoint(work.as_mut());
        let Some(scale) = normalize(&mut work) else {
            return fail(&[values, vectors], info);
        };
        let outcome = self_adjoint_evd(
            work.as_ref(),
            spectrum.as_mut(),
            Some(basis.as_mut()),
            Par::Seq,
            MemStack::new(&mut scratch),
            params,
        );
        if outcome.is_err() {
            return fail(&[values, vectors], info);
        }
        values.fill(|k, _| spectrum[k].re() * scale);
        vectors.store(basis.as_ref());
        info.fill_indices(|_| 0);
    });
}

pub(crate) fn svd<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let (m, n) = work.shape();
    let mut spectrum = Diag::<T>::zeros(m.min(n));
    let mut left = batch.workspace::<T>(2);
    let mut right = Mat::<T>::zeros(n, batch.shape(3).0);
    let wanted = match left.ncols().max(right.ncols()) {
        0 => ComputeSvdVectors::No,
        count if count == m.min(n) => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let has_vectors = wanted != ComputeSvdVectors::No;
    let params = SvdParams {
        // faer would start on a tall matrix with a QR that drops what it takes for rounding errors.
        qr_ratio_threshold: f64::INFINITY,
        // Its divide and conquer gives vectors that are not orthogonal, for steeply graded values.
        recursion_threshold: usize::MAX,
        ..Auto::<T>::auto()
    };
    let needs = svd::svd_scratch::<T>(m, n, wanted, wanted, Par::Seq, params.into());
    let mut scratch = MemBuffer::new(needs);
    let mut order = Vec::new();
    batch.for_each(|[a, values, u, vh, info]| {
        a.load(work.as_mut());
        let Some(scale) = normalize(&mut work) else {
            return fail(&[values, u, vh], info);
        };
        let outcome = svd::svd(
            work.as_ref(),
            spectrum.as_mut(),
            has_vectors.then_some(left.as_mut()),
            has_vectors.then_some(right.as_mut()),
            Par::Seq,
            MemStack::new(&mut scratch),
            params.into(),
        );
        if outcome.is_err() {
            return fail(&[values, u, vh], info);
        }
        // faer may leave values that are mere rounding errors out of order.
        order.clear();
        order.extend(0..m.min(n));
        order.sort_by(|&i, &j| spectrum[j].re().total_cmp(&spectrum[i].re()));
        let source = |k: usize| order.get(k).copied().unwrap_or(k);
        values.fill(|k, _| spectrum[source(k)].re() * scale);
        u.fill(|row, k| left[(row, source(k))]);
        vh.fill(|k, column| right[(column, source(k))].conj());
        info.fill_indices(|_| 0);
    });
}

/// Divides `a` by a power of two near its greatest element, and gives that; or nothing, if an
/// element is not finite.
fn normalize<T: Field>(a: &mut Mat<T>) -> Option<f64> {
    const EXPONENT: u64 = 0x7ff << 52;
    let elements = (0..a.ncols()).flat_map(|j| a.col_as_slice(j));
    let parts = elements.flat_map(|x| [x.re(), x.im()]);
    let exponents = parts.map(|part| part.to_bits() & EXPONENT);
    let scale = f64::from_bits(exponents.fold(f64::MIN_POSITIVE.to_bits(), u64::max));
    for j in 0..a.ncols() {
        let column = a.col_as_slice_mut(j).iter_mut();
        column.for_each(|x| *x = x.scaled(scale.recip()));
    }
    scale.is_finite().then_some(scale)
}

fn fail(results: &[Matrix], info: Matrix) {
    for result in results {
        result.fill(|_, _| faer::c64::NAN);
    }
    info.fill_indices(|_| 1);
}
