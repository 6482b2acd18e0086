//! Strided arrays in memory that belongs to others. All the crate's `unsafe` code is here.
//!
//! Every access is checked against the array's shape. A plane cannot leave its thread.

use std::marker::PhantomData;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    F64,
    I32,
}

impl Element {
    fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F64 => 8,
        }
    }
}

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    /// In bytes.
    stride: isize,
}

impl Axis {
    const UNIT: Self = Self {
        extent: 1,
        stride: 0,
    };

    #[inline]
    fn offset(self, index: usize) -> isize {
        assert!(index < self.extent);
        index as isize * self.stride
    }
}

/// A real array: a whole operand, or one part of a complex one.
pub struct Plane<'a> {
    start: *mut u8,
    element: Element,
    axes: Vec<Axis>,
    is_writable: bool,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Plane<'a> {
    /// A dense, row-major argument.
    pub fn reading(bytes: &'a [u8], element: Element, shape: &[i64]) -> Self {
        Self::dense(bytes.as_ptr().cast_mut(), bytes.len(), element, shape)
    }

    /// A dense, row-major result.
    pub fn writing(bytes: &'a mut [u8], element: Element, shape: &[i64]) -> Self {
        Self {
            is_writable: true,
            ..Self::dense(bytes.as_mut_ptr(), bytes.len(), element, shape)
        }
    }

    /// An array with `strides`, in elements.
    ///
    /// # Safety
    /// For `'a`, each element must be valid to read, and to write if the plane is used as a result.
    /// While a [`Batch`](crate::Batch) is solved, no other thread may write the elements of its
    /// items, or read those of their results.
    pub unsafe fn from_raw(
        start: *mut u8,
        element: Element,
        shape: &[i64],
        strides: &[i64],
    ) -> Self {
        let axis = |(&extent, &stride): (&i64, &i64)| Axis {
            extent: extent as usize,
            stride: stride as isize * element.size() as isize,
        };
        Self {
            start,
            element,
            axes: shape.iter().zip(strides).map(axis).collect(),
            is_writable: true,
            memory: PhantomData,
        }
    }

    fn dense(start: *mut u8, bytes: usize, element: Element, shape: &[i64]) -> Self {
        let mut axes = vec![Axis::UNIT; shape.len()];
        let mut stride = element.size() as isize;
        for (axis, &extent) in axes.iter_mut().zip(shape).rev() {
            axis.extent = extent.try_into().expect("no extent is negative");
            axis.stride = stride;
            stride = stride.strict_mul(extent as isize);
        }
        assert_eq!(stride as usize, bytes);
        Self {
            start,
            element,
            axes,
            is_writable: false,
            memory: PhantomData,
        }
    }

    pub(crate) fn extent(&self, dim: usize) -> usize {
        self.axes.get(dim).map_or(1, |axis| axis.extent)
    }

    /// The matrix at an index of the leading dimensions. A vector is a column.
    #[inline]
    pub(crate) fn matrix(&self, index: &[usize]) -> RealMatrix<'_> {
        let (leading, own) = self.axes.split_at(index.len());
        let offsets = leading.iter().zip(index).map(|(axis, &i)| axis.offset(i));
        let (rows, columns) = match *own {
            [] => (Axis::UNIT, Axis::UNIT),
            [rows] => (rows, Axis::UNIT),
            [rows, columns] => (rows, columns),
            _ => panic!("an item has at most two dimensions"),
        };
        RealMatrix {
            start: self.start.wrapping_offset(offsets.sum()),
            element: self.element,
            rows,
            columns,
            is_writable: self.is_writable,
            plane: PhantomData,
        }
    }
}

/// One matrix of a [`Plane`]. Its elements are read and written as `f64`, which holds them all.
#[derive(Clone, Copy)]
pub(crate) struct RealMatrix<'a> {
    start: *mut u8,
    element: Element,
    rows: Axis,
    columns: Axis,
    is_writable: bool,
    plane: PhantomData<&'a ()>,
}

impl RealMatrix<'_> {
    #[inline]
    pub fn shape(self) -> (usize, usize) {
        (self.rows.extent, self.columns.extent)
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            ..self
        }
    }

    /// With its last row first.
    #[inline]
    pub fn upside_down(mut self) -> Self {
        let last = self.rows.extent.saturating_sub(1) as isize;
        self.start = self.start.wrapping_offset(last * self.rows.stride);
        self.rows.stride = -self.rows.stride;
        self
    }

    #[inline]
    pub fn get(self, row: usize, column: usize) -> f64 {
        let at = self.address(row, column);
        // SAFETY: the index is in bounds, and the plane's maker vouches for each element.
        unsafe {
            match self.element {
                Element::F32 => at.cast::<f32>().read_unaligned().into(),
                Element::F64 => at.cast::<f64>().read_unaligned(),
                Element::I32 => at.cast::<i32>().read_unaligned().into(),
            }
        }
    }

    #[inline]
    pub fn set(self, row: usize, column: usize, value: f64) {
        assert!(self.is_writable);
        let at = self.address(row, column);
        // SAFETY: as for `get`; and the plane is writable, and lends out no references.
        unsafe {
            match self.element {
                Element::F32 => at.cast::<f32>().write_unaligned(value as f32),
                Element::F64 => at.cast::<f64>().write_unaligned(value),
                Element::I32 => at.cast::<i32>().write_unaligned(value as i32),
            }
        }
    }

    #[inline]
    fn address(self, row: usize, column: usize) -> *mut u8 {
        let offset = self.rows.offset(row) + self.columns.offset(column);
        self.start.wrapping_offset(offset)
    }
}
