//! Tridiagonal systems, by elimination with partial pivoting.

use crate::Batch;
use crate::field::Field;

/// One step of the elimination, and the row of `u` that it leaves.
#[derive(Clone, Copy)]
struct Step<T> {
    /// Whether the row changed places with the next.
    is_swapped: bool,
    /// The multiple of it that is taken from the next.
    multiplier: T,
    /// From the diagonal on. Only a swap makes the last other than zero.
    row: [T; 3],
}

pub(crate) fn solve<T: Field>(batch: &Batch, adjoint: bool) {
    let mut work = batch.workspace::<T>(3);
    let (n, sides) = work.shape();
    let mut steps = Vec::with_capacity(n);
    batch.for_each(|[below, diagonal, above, b, x, info]| {
        let [below, diagonal, above] = [below, diagonal, above].map(|m| m.conjugated_if(adjoint));
        let row = |i: usize| {
            let before = match i {
                0 => T::ZERO,
                _ if adjoint => above.get(i - 1, 0),
                _ => below.get(i, 0),
            };
            let after = match n - i {
                1 => T::ZERO,
                _ if adjoint => below.get(i + 1, 0),
                _ => above.get(i, 0),
            };
            [before, diagonal.get(i, 0), after]
        };
        eliminate((0..n).map(row), &mut steps);
        let first_zero = steps.iter().position(|step| step.row[0] == T::ZERO);
        info.fill_indices(|_| first_zero.map_or(0, |k| k + 1));
        if first_zero.is_some() {
            return x.fill(|_, _| T::NAN);
        }
        b.load(work.as_mut());
        (0..sides).for_each(|side| substitute(&steps, work.col_as_slice_mut(side)));
        x.store(work.as_ref());
    });
}

fn eliminate<T: Field>(mut rows: impl Iterator<Item = [T; 3]>, steps: &mut Vec<Step<T>>) {
    steps.clear();
    let Some([_, diagonal, after]) = rows.next() else {
        return;
    };
    let mut current = [diagonal, after, T::ZERO];
    for next in rows {
        let is_swapped = current[0].size() < next[0].size();
        let (row, other) = match is_swapped {
            true => (next, current),
            false => (current, next),
        };
        let multiplier = other[0].over(row[0]);
        let reduced = |k: usize| other[k] - multiplier * row[k];
        current = [reduced(1), reduced(2), T::ZERO];
        steps.push(Step {
            is_swapped,
            multiplier,
            row,
        });
    }
    steps.push(Step {
        is_swapped: false,
        multiplier: T::ZERO,
        row: current,
    });
}

fn substitute<T: Field>(steps: &[Step<T>], x: &mut [T]) {
    for (next, step) in (1..x.len()).zip(steps) {
        if step.is_swapped {
            x.swap(next - 1, next);
        }
        let above = x[next - 1];
        x[next] -= step.multiplier * above;
    }
    let mut known = [T::ZERO; 2];
    for (x, Step { row, .. }) in x.iter_mut().zip(steps).rev() {
        *x = (*x - row[2] * known[1] - row[1] * known[0]).over(row[0]);
        known = [*x, known[0]];
    }
}
