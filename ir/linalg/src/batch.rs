//! The operands of many problems of one shape, and copies between them and a workspace.

use std::ops::Range;

use faer::{Mat, MatMut, MatRef};

use crate::field::{Field, column_mut};
use crate::plane::{Plane, RealMatrix};

/// Operands are row-major and workspaces column-major, so a copy goes by bands of this many rows.
const BAND: usize = 16;

/// An argument or a result.
pub struct Operand<'a> {
    pub re: Plane<'a>,
    pub im: Option<Plane<'a>>,
}

/// Some of the problems of a batch.
pub struct Batch<'a> {
    /// How many leading dimensions all operands share.
    pub ndim: usize,
    /// The problems to solve, in row-major order over those dimensions.
    pub items: Range<usize>,
    /// The arguments, then the results.
    pub operands: Vec<Operand<'a>>,
}

impl Batch<'_> {
    pub(crate) fn is_complex(&self) -> bool {
        self.operands[0].im.is_some()
    }

    /// The rows and columns of each matrix of an operand.
    pub(crate) fn shape(&self, operand: usize) -> (usize, usize) {
        let plane = &self.operands[operand].re;
        (plane.extent(self.ndim), plane.extent(self.ndim + 1))
    }

    /// Room for one matrix of an operand.
    pub(crate) fn workspace<T: Field>(&self, operand: usize) -> Mat<T> {
        let (rows, columns) = self.shape(operand);
        Mat::zeros(rows, columns)
    }

    /// Gives `solve` the operands of each problem in turn.
    pub(crate) fn for_each<const N: usize>(&self, mut solve: impl FnMut([Matrix; N])) {
        assert_eq!(self.operands.len(), N);
        if self.items.is_empty() {
            return;
        }
        let extent = |dim| self.operands[0].re.extent(dim);
        let mut index = vec![0; self.ndim];
        let mut rest = self.items.start;
        for dim in (0..self.ndim).rev() {
            index[dim] = rest % extent(dim);
            rest /= extent(dim);
        }
        for _ in self.items.clone() {
            solve(std::array::from_fn(|k| self.operands[k].matrix(&index)));
            for dim in (0..self.ndim).rev() {
                index[dim] += 1;
                if index[dim] < extent(dim) {
                    break;
                }
                index[dim] = 0;
            }
        }
    }
}

impl Operand<'_> {
    #[inline]
    fn matrix(&self, index: &[usize]) -> Matrix<'_> {
        Matrix {
            re: self.re.matrix(index),
            im: self.im.as_ref().map(|im| im.matrix(index)),
            is_conjugated: false,
        }
    }
}

/// What one problem has of an operand. A vector is a column.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    re: RealMatrix<'a>,
    im: Option<RealMatrix<'a>>,
    is_conjugated: bool,
}

impl<'a> Matrix<'a> {
    #[inline]
    pub fn transposed_if(self, condition: bool) -> Self {
        self.map_if(condition, RealMatrix::transposed)
    }

    #[inline]
    pub fn upside_down_if(self, condition: bool) -> Self {
        self.map_if(condition, RealMatrix::upside_down)
    }

    #[inline]
    pub fn conjugated_if(mut self, condition: bool) -> Self {
        self.is_conjugated ^= condition;
        self
    }

    #[inline]
    pub fn adjoint_if(self, condition: bool) -> Self {
        self.transposed_if(condition).conjugated_if(condition)
    }

    #[inline]
    fn map_if(self, condition: bool, view: impl Fn(RealMatrix<'a>) -> RealMatrix<'a>) -> Self {
        if !condition {
            return self;
        }
        Self {
            re: view(self.re),
            im: self.im.map(view),
            ..self
        }
    }

    #[inline]
    pub fn get<T: Field>(&self, row: usize, column: usize) -> T {
        let re = self.re.get(row, column);
        match self.im {
            Some(im) if !T::IS_REAL => self.oriented(T::new(re, im.get(row, column))),
            _ => T::new(re, 0.0),
        }
    }

    #[inline]
    pub fn set<T: Field>(&self, row: usize, column: usize, value: T) {
        self.re.set(row, column, value.re());
        if let Some(im) = self.im {
            im.set(row, column, self.oriented(value).im());
        }
    }

    #[inline]
    fn oriented<T: Field>(&self, value: T) -> T {
        if self.is_conjugated {
            value.conj()
        } else {
            value
        }
    }

    pub fn load<T: Field>(self, mut into: MatMut<T>) {
        for (band, column) in self.bands() {
            self.load_column(band.start, column, &mut column_mut(&mut into, column)[band]);
        }
    }

    /// Loads a stretch of one column.
    #[inline]
    pub fn load_column<T: Field>(self, first_row: usize, column: usize, into: &mut [T]) {
        for (row, element) in (first_row..).zip(into) {
            *element = self.get(row, column);
        }
    }

    /// Loads the self-adjoint matrix that has this one's lower triangle.
    pub fn load_self_adjoint<T: Field>(self, mut into: MatMut<T>) {
        self.load(into.as_mut());
        for column in 0..into.ncols() {
            into[(column, column)] = T::new(into[(column, column)].re(), 0.0);
            for row in 0..column {
                into[(row, column)] = into[(column, row)].conj();
            }
        }
    }

    pub fn store<T: Field>(self, from: MatRef<T>) {
        self.fill(|row, column| from[(row, column)]);
    }

    pub fn fill<T: Field>(self, element: impl Fn(usize, usize) -> T) {
        for (band, column) in self.bands() {
            band.for_each(|row| self.set(row, column, element(row, column)));
        }
    }

    /// Fills a vector or a scalar of integers.
    pub fn fill_indices(self, index: impl Fn(usize) -> usize) {
        self.fill(|row, _| index(row) as f64);
    }

    #[inline]
    fn bands(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let (rows, columns) = self.re.shape();
        let bands = (0..rows.div_ceil(BAND)).map(move |k| k * BAND..rows.min((k + 1) * BAND));
        bands.flat_map(move |band| (0..columns).map(move |column| (band.clone(), column)))
    }
}
