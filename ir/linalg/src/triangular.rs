//! Triangular systems. Views bring each to the form `l x = b`, where `l` is lower triangular.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
};
use faer::{Mat, MatMut, Par};

use crate::Batch;
use crate::batch::Matrix;
use crate::field::{Field, column_mut, inner, subtract_multiple};

/// With no more rows or right-hand sides than this, blocks do not repay a copy of the matrix.
const FEW: usize = 8;

/// Which system a square matrix stands for.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// `a x = b` rather than `x a = b`.
    pub left: bool,
    /// The triangle that is read, before any transposition.
    pub lower: bool,
    pub transpose: bool,
    pub conjugate: bool,
    /// The diagonal is taken to be 1.
    pub unit: bool,
}

pub(crate) fn solve<T: Field>(batch: &Batch, triangle: Triangle) {
    let (rows, columns) = batch.shape(1);
    let mut work = match triangle.left {
        true => Mat::<T>::zeros(rows, columns),
        false => Mat::zeros(columns, rows),
    };
    let mut substitution = Substitution::new(work.shape());
    let is_transposed = triangle.transpose == triangle.left;
    let is_upper = triangle.lower == is_transposed;
    batch.for_each(|[a, b, x]| {
        let [b, x] = [b, x].map(|m| m.transposed_if(!triangle.left).upside_down_if(is_upper));
        let l = Lower {
            stored: a.conjugated_if(triangle.conjugate),
            is_transposed,
            is_reversed: is_upper,
            is_unit: triangle.unit,
        };
        b.load(work.as_mut());
        substitution.run(l, work.as_mut());
        x.store(work.as_ref());
    });
}

/// The lower triangle of a view of an operand.
#[derive(Clone, Copy)]
pub(crate) struct Lower<'a> {
    pub stored: Matrix<'a>,
    pub is_transposed: bool,
    /// Whether both rows and columns are in reverse order, which makes an upper triangle lower.
    pub is_reversed: bool,
    pub is_unit: bool,
}

impl<'a> Lower<'a> {
    fn view(self) -> Matrix<'a> {
        let half_turned = self.stored.upside_down_if(self.is_reversed);
        let mirrored = half_turned.transposed_if(true);
        let turned = mirrored.upside_down_if(self.is_reversed);
        turned.transposed_if(!self.is_transposed)
    }
}

/// Forward substitution, with room for as much of the matrix as it holds at once.
pub(crate) enum Substitution<T> {
    /// Reads the matrix once, in the order in which it is stored.
    Streamed(Vec<T>),
    Blocked(Mat<T>),
}

impl<T: Field> Substitution<T> {
    pub fn new((rows, sides): (usize, usize)) -> Self {
        if rows.min(sides) <= FEW {
            Self::Streamed(vec![T::ZERO; rows])
        } else {
            Self::Blocked(Mat::zeros(rows, rows))
        }
    }

    /// Replaces `b` with the solution of `l x = b`.
    pub fn run(&mut self, l: Lower, b: MatMut<T>) {
        match self {
            Self::Streamed(line) if l.is_transposed => by_columns(l, line, b),
            Self::Streamed(line) => by_rows(l, line, b),
            Self::Blocked(copy) => {
                l.view().load(copy.as_mut());
                if l.is_unit {
                    solve_unit_lower_triangular_in_place(copy.as_ref(), b, Par::Seq);
                } else {
                    solve_lower_triangular_in_place(copy.as_ref(), b, Par::Seq);
                }
            }
        }
    }
}

fn by_rows<T: Field>(l: Lower, line: &mut [T], mut b: MatMut<T>) {
    let a = l.view();
    for i in 0..line.len() {
        // `inner` conjugates it back.
        let row = &mut line[..i];
        a.adjoint_if(true).load_column(0, i, row);
        for side in 0..b.ncols() {
            let x = column_mut(&mut b, side);
            let known = inner(row, &x[..i]);
            x[i] -= known;
            if !l.is_unit {
                x[i] = x[i].over(a.get(i, i));
            }
        }
    }
}

fn by_columns<T: Field>(l: Lower, line: &mut [T], mut b: MatMut<T>) {
    let a = l.view();
    for j in 0..line.len() {
        let below = &mut line[j + 1..];
        a.load_column(j + 1, j, below);
        for side in 0..b.ncols() {
            let x = column_mut(&mut b, side);
            if !l.is_unit {
                x[j] = x[j].over(a.get(j, j));
            }
            let known = x[j];
            subtract_multiple(&mut x[j + 1..], known, below);
        }
    }
}
