//! LU factors with partial pivoting. A singular matrix has them too, with a zero in `u`.

use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{MatMut, Par};

use crate::Batch;
use crate::field::{
    Field, column, column_mut, first_greatest, subtract_multiple, subtract_product,
};
use crate::triangular::{Lower, Substitution};

/// The most pivots that are eliminated one at a time.
const PANEL: usize = 16;

pub(crate) fn factor<T: Field>(batch: &Batch) {
    let mut work = batch.workspace::<T>(0);
    let mut swaps = vec![0; work.nrows().min(work.ncols())];
    let mut order = Vec::new();
    batch.for_each(|[a, lu, pivots, permutation, info]| {
        a.load(work.as_mut());
        factor_in_place(work.as_mut(), &mut swaps);
        order.clear();
        order.extend(0..work.nrows());
        interchange(&mut order, &swaps);
        let first_zero = (0..swaps.len()).position(|k| work[(k, k)] == T::ZERO);

        lu.store(work.as_ref());
        pivots.fill_indices(|k| swaps[k]);
        permutation.fill_indices(|k| order[k]);
        info.fill_indices(|_| first_zero.map_or(0, |k| k + 1));
    });
}

/// Halves the columns, so that most of the work is in large products.
fn factor_in_place<T: Field>(a: MatMut<T>, swaps: &mut [usize]) {
    if swaps.len() <= PANEL {
        return eliminate(a, swaps);
    }
    let half = (swaps.len() / 2).next_multiple_of(PANEL / 2);
    let (early, late) = swaps.split_at_mut(half);
    let (mut left, mut right) = a.split_at_col_mut(half);
    factor_in_place(left.as_mut(), early);
    interchange_rows(right.as_mut(), early);

    let (corner, below) = left.split_at_row_mut(half);
    let (mut beside, mut rest) = right.split_at_row_mut(half);
    solve_unit_lower_triangular_in_place(corner.as_ref(), beside.as_mut(), Par::Seq);
    subtract_product(rest.as_mut(), below.as_ref(), beside.as_ref());
    factor_in_place(rest, late);
    interchange_rows(below, late);
    late.iter_mut().for_each(|row| *row += half);
}

fn eliminate<T: Field>(mut a: MatMut<T>, swaps: &mut [usize]) {
    for (k, swap) in swaps.iter_mut().enumerate() {
        let candidates = &column(a.as_ref(), k)[k..];
        *swap = k + first_greatest(candidates.iter().map(|x| x.size()));
        for j in 0..a.ncols() {
            column_mut(&mut a, j).swap(k, *swap);
        }
        let pivot = a[(k, k)];
        let (mut done, mut rest) = a.as_mut().split_at_col_mut(k + 1);
        let multipliers = &mut column_mut(&mut done, k)[k + 1..];
        if pivot != T::ZERO {
            multipliers.iter_mut().for_each(|x| *x = x.over(pivot));
        }
        for j in 0..rest.ncols() {
            let (above, below) = column_mut(&mut rest, j).split_at_mut(k + 1);
            subtract_multiple(below, above[k], multipliers);
        }
    }
}

fn interchange<T>(x: &mut [T], swaps: &[usize]) {
    for (row, &other) in swaps.iter().enumerate() {
        x.swap(row, other);
    }
}

fn interchange_rows<T: Field>(mut a: MatMut<T>, swaps: &[usize]) {
    for j in 0..a.ncols() {
        interchange(column_mut(&mut a, j), swaps);
    }
}

/// `a = pᵀ l u`, and so `aᴴ = uᴴ lᴴ p`: either way a lower triangle is followed by an upper one.
pub(crate) fn solve<T: Field>(batch: &Batch, adjoint: bool) {
    let mut work = batch.workspace::<T>(2);
    let (n, sides) = work.shape();
    let mut substitution = Substitution::new(work.shape());
    batch.for_each(|[lu, permutation, b, x]| {
        let permuted = |row| (permutation.get::<f64>(row, 0) as usize).min(n - 1);
        let triangle = |is_upper| Lower {
            stored: lu.conjugated_if(adjoint),
            is_transposed: adjoint,
            is_reversed: is_upper,
            is_unit: is_upper == adjoint,
        };
        for row in 0..n {
            let source = if adjoint { row } else { permuted(row) };
            (0..sides).for_each(|side| work[(row, side)] = b.get(source, side));
        }
        substitution.run(triangle(false), work.as_mut());
        (0..sides).for_each(|side| work.col_as_slice_mut(side).reverse());
        substitution.run(triangle(true), work.as_mut());
        for row in 0..n {
            let target = if adjoint { permuted(row) } else { row };
            (0..sides).for_each(|side| x.set(target, side, work[(n - 1 - row, side)]));
        }
    });
}
