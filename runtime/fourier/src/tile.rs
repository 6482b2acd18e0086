//! Moves a few lines between their planes and a buffer in which each is a run of words.

use std::ops::Range;
use std::{array, slice};

use crate::Plane;
use crate::vector::{Real, prefetch};

/// Consecutive lines of one side of a sheet, which has `P` planes.
#[derive(Clone, Copy)]
pub struct Tile<T, const P: usize> {
    planes: [Plane; P],
    pub lines: usize,
    words: usize,
    /// Where the buffer starts, and the words from one of its lines to the next.
    buffer: (*mut T, usize),
}

impl<T: Real, const P: usize> Tile<T, P> {
    #[inline(always)]
    pub fn new(
        planes: &[Plane],
        lines: Range<usize>,
        words: usize,
        buffer: (*mut T, usize),
    ) -> Self {
        let from_first_line = |part: usize| {
            let plane: Plane = planes[part];
            let bytes = lines.start as isize * plane.across * size_of::<T>() as isize;
            let start = plane.start.wrapping_offset(bytes);
            Plane { start, ..plane }
        };
        Self {
            planes: array::from_fn(from_first_line),
            lines: lines.len(),
            words,
            buffer,
        }
    }

    /// Whether the elements of a line are neighbours in memory.
    #[inline(always)]
    pub fn is_of_rows(&self) -> bool {
        self.planes.iter().all(|plane| plane.along == 1)
    }

    /// Whether the lines lie side by side, and fill a square of vectors.
    #[inline(always)]
    fn is_of_columns(&self) -> bool {
        self.planes.iter().all(|plane| plane.across == 1) && self.lines.min(self.words) >= T::LANES
    }

    #[inline(always)]
    fn in_plane(&self, line: usize, element: usize, part: usize) -> *mut T {
        let plane = &self.planes[part];
        let offset = line as isize * plane.across + element as isize * plane.along;
        plane.start.cast::<T>().wrapping_offset(offset)
    }

    #[inline(always)]
    fn in_buffer(&self, line: usize, word: usize) -> *mut T {
        let (start, pitch) = self.buffer;
        start.wrapping_add(line * pitch + word)
    }

    /// Asks for one of `shares` parts of the tile that follows this one. The processor foresees
    /// rows by itself, but not columns.
    #[inline(always)]
    pub fn prefetch_next(&self, share: usize, shares: usize) {
        let elements = self.words / P;
        let step = elements.div_ceil(shares);
        for element in share * step..elements.min((share + 1) * step) {
            for part in 0..P {
                // Unless rows are aligned, the line of memory where it starts is here already.
                prefetch(self.in_plane(2 * self.lines - 1, element, part));
            }
        }
    }

    /// Copies the lines into the buffer.
    ///
    /// # Safety
    /// Both must be valid, and `VECTORS` needs what [`Real::transpose`] does.
    #[inline(always)]
    pub unsafe fn gather<const VECTORS: bool>(&self) {
        // SAFETY: every line and word is one of the tile's.
        unsafe {
            if VECTORS && self.is_of_columns() {
                for word in squares::<T>(self.words) {
                    for line in squares::<T>(self.lines) {
                        let row = |k| self.in_plane(line, word / P + k / P, k % P);
                        T::transpose(row, |k| self.in_buffer(line + k, word), T::one());
                    }
                }
                return;
            }
            for line in 0..self.lines {
                let elements = self.elements(line).iter_mut().enumerate();
                if self.is_of_rows() {
                    let rows: [_; P] = array::from_fn(|part| self.in_plane(line, 0, part));
                    elements.for_each(|(k, element)| *element = rows.map(|row| *row.add(k)));
                } else {
                    for (k, element) in elements {
                        *element = array::from_fn(|part| *self.in_plane(line, k, part));
                    }
                }
            }
        }
    }

    /// Copies the buffer, times `scale`, into the lines.
    ///
    /// # Safety
    /// As for [`gather`](Self::gather).
    #[inline(always)]
    pub unsafe fn scatter<const VECTORS: bool>(&self, scale: T) {
        // SAFETY: every line and word is one of the tile's.
        unsafe {
            if VECTORS && self.is_of_columns() {
                for word in squares::<T>(self.words) {
                    for line in squares::<T>(self.lines) {
                        let row = |k| self.in_plane(line, word / P + k / P, k % P);
                        T::transpose(|k| self.in_buffer(line + k, word), row, scale);
                    }
                }
                return;
            }
            for line in 0..self.lines {
                let elements = self.elements(line).iter().enumerate();
                if self.is_of_rows() {
                    let rows: [_; P] = array::from_fn(|part| self.in_plane(line, 0, part));
                    for (k, element) in elements {
                        (0..P).for_each(|part| *rows[part].add(k) = element[part] * scale);
                    }
                } else {
                    for (k, element) in elements {
                        (0..P)
                            .for_each(|part| *self.in_plane(line, k, part) = element[part] * scale);
                    }
                }
            }
        }
    }

    /// # Safety
    /// The buffer must be valid, and nothing else may use this line of it meanwhile.
    #[inline(always)]
    unsafe fn elements<'a>(&self, line: usize) -> &'a mut [[T; P]] {
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts_mut(self.in_buffer(line, 0).cast(), self.words / P) }
    }
}

/// Where the squares that cover `extent` start. The last may overlap the one before.
#[inline(always)]
fn squares<T: Real>(extent: usize) -> impl Iterator<Item = usize> {
    (0..extent.div_ceil(T::LANES)).map(move |k| (k * T::LANES).min(extent - T::LANES))
}
