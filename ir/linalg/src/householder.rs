//! Reflectors `1 − τ v vᴴ` as LAPACK makes and stores them.
//!
//! `v` starts with a 1, which is not stored. The rest of it, its *tail*, lies below the diagonal of
//! the column that it cleared. A sequence of reflectors stands for their product `q`, in order.

use faer::{Mat, MatMut, MatRef};

use crate::field::{
    Field, column, column_mut, inner, norm, set_product, subtract_multiple, subtract_product,
};

/// How many reflectors are applied at once to a large matrix.
const BLOCK: usize = 32;

/// Gives `τ` for the reflector whose adjoint takes `x` to a real multiple of its first axis, and
/// replaces `x` with that multiple and the tail.
pub(crate) fn make<T: Field>(x: &mut [T]) -> T {
    let head = x[0];
    if head.im() == 0.0 && x[1..].iter().all(|&x| x == T::ZERO) {
        return T::ZERO;
    }
    let image = T::new(-norm(x).copysign(head.re()), 0.0);
    let scale = head - image;
    x[1..].iter_mut().for_each(|x| *x = x.over(scale));
    x[0] = image;
    -scale.over(image)
}

/// Applies one reflector on the left.
pub(crate) fn reflect<T: Field>(tail: &[T], tau: T, mut c: MatMut<T>) {
    if tau == T::ZERO {
        return;
    }
    for j in 0..c.ncols() {
        let (head, rest) = column_mut(&mut c, j).split_at_mut(1);
        let weight = tau * (head[0] + inner(tail, rest));
        head[0] -= weight;
        subtract_multiple(rest, weight, tail);
    }
}

/// Clears column `k` below the diagonal, updates those after it, and gives `τ`.
pub(crate) fn clear_column<T: Field>(a: MatMut<T>, k: usize) -> T {
    let (mut own, later) = a.get_mut(k.., k..).split_at_col_mut(1);
    let x = column_mut(&mut own, 0);
    let tau = make(x);
    reflect(&x[1..], tau.conj(), later);
    tau
}

/// Replaces `a` with `r` and the reflectors of `q`.
pub(crate) fn factor<T: Field>(mut a: MatMut<T>, taus: &mut [T]) {
    for (start, taus) in (0..).step_by(BLOCK).zip(taus.chunks_mut(BLOCK)) {
        let remaining = a.as_mut().get_mut(start.., start..);
        let (mut panel, later) = remaining.split_at_col_mut(taus.len());
        for (k, tau) in taus.iter_mut().enumerate() {
            *tau = clear_column(panel.as_mut(), k);
        }
        multiply(panel.as_ref(), taus, true, later);
    }
}

/// Replaces `c` with `q c` or `qᴴ c`.
pub(crate) fn multiply<T: Field>(tails: MatRef<T>, taus: &[T], adjoint: bool, mut c: MatMut<T>) {
    let size = if c.nrows().min(c.ncols()) < BLOCK {
        1
    } else {
        BLOCK
    };
    let blocks = taus.len().div_ceil(size);
    for number in 0..blocks {
        let start = size * if adjoint { number } else { blocks - 1 - number };
        let end = taus.len().min(start + size);
        let rows = c.as_mut().get_mut(start.., ..);
        match taus[start..end] {
            [tau] => {
                let tau = if adjoint { tau.conj() } else { tau };
                reflect(&column(tails, start)[end..], tau, rows);
            }
            ref taus => multiply_block(tails.get(start.., start..end), taus, adjoint, rows),
        }
    }
}

/// Writes the product of the reflectors as `1 − v t vᴴ`, where `t` is upper triangular.
fn multiply_block<T: Field>(tails: MatRef<T>, taus: &[T], adjoint: bool, c: MatMut<T>) {
    let count = taus.len();
    let v = Mat::from_fn(tails.nrows(), count, |row, k| match row.cmp(&k) {
        std::cmp::Ordering::Less => T::ZERO,
        std::cmp::Ordering::Equal => T::ONE,
        std::cmp::Ordering::Greater => tails[(row, k)],
    });
    let mut gram = Mat::zeros(count, count);
    set_product(gram.as_mut(), v.adjoint(), v.as_ref());
    let mut t = Mat::<T>::zeros(count, count);
    for (k, &tau) in taus.iter().enumerate() {
        for row in 0..k {
            let terms = (row..k).map(|j| t[(row, j)] * gram[(j, k)]);
            t[(row, k)] = -tau * terms.fold(T::ZERO, |sum, term| sum + term);
        }
        t[(k, k)] = tau;
    }

    let mut projections = Mat::zeros(count, c.ncols());
    set_product(projections.as_mut(), v.adjoint(), c.as_ref());
    let mut weights = Mat::zeros(count, c.ncols());
    if adjoint {
        set_product(weights.as_mut(), t.adjoint(), projections.as_ref());
    } else {
        set_product(weights.as_mut(), t.as_ref(), projections.as_ref());
    }
    subtract_product(c, v.as_ref(), weights.as_ref());
}
