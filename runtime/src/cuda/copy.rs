//! Box copies as work for the copy kernel that every PTX module holds, which packs and unpacks
//! messages.
//!
//! The kernel's one parameter is a table of [`BOXES`] entries, and the grid's `y` picks the entry.
//! Its threads stride over the entry's *units*: runs of 1, 2, 4, 8 or 16 bytes, as wide as
//! alignment allows.

use irc_ir::{IndexBox, Interval, Shape};
use itertools::izip;
use smallvec::SmallVec;

use super::Grid;
use super::ffi::Plane;
use super::geometry::Divisor;
use super::queue::{self, Command};
use crate::backend::{Address, BoxCopy};

pub const KERNEL: &str = "copy_boxes";
pub const THREADS: u32 = 256;
/// A shard has 26 neighbours in three dimensions.
pub const BOXES: usize = 26;
pub const DIMS: usize = 4;
pub const WIDEST_UNIT: i64 = 16;

// The positions of an entry's words.
pub const FROM: usize = 0;
pub const TO: usize = 1;
pub const UNITS: usize = 2;
pub const UNIT_BYTES: usize = 3;
/// Then come three for each dimension, fastest first: its extent as a divisor, and both strides in
/// bytes.
pub const FIRST_DIM: usize = 4;
pub const ENTRY_WORDS: usize = FIRST_DIM + 3 * DIMS;
pub const TABLE_WORDS: usize = BOXES * ENTRY_WORDS;

/// Leaves room below 2³¹ for a thread's last stride.
const MAX_UNITS: i64 = 1 << 30;
/// The most bytes between the rows of a plane that the driver takes.
const MAX_PITCH: i64 = i32::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Dim {
    extent: i64,
    from: i64,
    to: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    from: Address,
    to: Address,
    unit: i64,
    /// Fastest first, with strides in bytes.
    dims: SmallVec<[Dim; DIMS]>,
}

impl Entry {
    /// With the fewest dimensions and the widest unit.
    fn new(copy: &BoxCopy) -> Self {
        let size = copy.element_size as i64;
        let bytes = Dim {
            extent: size,
            from: 1,
            to: 1,
        };
        let mut dims: SmallVec<[Dim; DIMS]> = SmallVec::from_elem(bytes, 1);
        for (&extent, from, to) in izip!(&copy.shape, &copy.from.strides, &copy.to.strides).rev() {
            let dim = Dim {
                extent,
                from: from * size,
                to: to * size,
            };
            let last = dims.last_mut().expect("the bytes of an element come first");
            if dim.from == last.from * last.extent && dim.to == last.to * last.extent {
                last.extent *= extent;
            } else if extent > 1 {
                dims.push(dim);
            }
        }
        let from = copy.from.start;
        let to = copy.to.start;
        let strides = dims[1..]
            .iter()
            .fold(0, |bits, dim| bits | dim.from | dim.to);
        let alignment = strides | dims[0].extent | (from.0 | to.0) as i64 | WIDEST_UNIT;
        let unit = 1 << alignment.trailing_zeros();
        dims[0] = Dim {
            extent: dims[0].extent / unit,
            from: unit,
            to: unit,
        };
        dims.retain(|dim| dim.extent > 1);
        Self {
            from,
            to,
            unit,
            dims,
        }
    }

    fn units(&self) -> i64 {
        self.dims.iter().map(|dim| dim.extent).product()
    }

    /// Cuts along the slowest dimension until the kernel can take each piece.
    fn split_into(mut self, pieces: &mut Vec<Entry>) {
        if self.dims.len() <= DIMS && self.units() <= MAX_UNITS {
            return pieces.push(self);
        }
        let slowest = self
            .dims
            .pop()
            .expect("a box with no dimensions has one unit");
        let count = if self.dims.len() >= DIMS {
            slowest.extent
        } else {
            2
        };
        for index in 0..count {
            let range = Interval::new(0, slowest.extent).piece(index, count);
            let from = self.from.offset(range.lo * slowest.from);
            let to = self.to.offset(range.lo * slowest.to);
            let mut piece = Self {
                from,
                to,
                ..self.clone()
            };
            piece.dims.extend((range.len() > 1).then_some(Dim {
                extent: range.len(),
                ..slowest
            }));
            piece.split_into(pieces);
        }
    }

    fn write(&self, words: &mut [i64]) {
        words[FROM] = self.from.0 as i64;
        words[TO] = self.to.0 as i64;
        words[UNITS] = self.units();
        words[UNIT_BYTES] = self.unit;
        for (position, words) in words[FIRST_DIM..].chunks_mut(3).enumerate() {
            let dim = self.dims.get(position).unwrap_or(&Dim {
                extent: 1,
                from: 0,
                to: 0,
            });
            words.copy_from_slice(&[Divisor::new(dim.extent as u32).word(), dim.from, dim.to]);
        }
    }
}

/// The box as the fewest planes that the driver can copy.
pub(super) fn planes(copy: &BoxCopy) -> Vec<Plane> {
    let Entry {
        from,
        to,
        unit,
        mut dims,
    } = Entry::new(copy);
    let is_row = dims
        .first()
        .is_some_and(|dim| (dim.from, dim.to) == (unit, unit));
    let width = if is_row {
        unit * dims.remove(0).extent
    } else {
        unit
    };
    let can_stack = |&position: &usize| dims[position].from.max(dims[position].to) <= MAX_PITCH;
    let tallest = (0..dims.len())
        .filter(can_stack)
        .max_by_key(|&position| dims[position].extent);
    let rows = tallest.map_or(
        Dim {
            extent: 1,
            from: width,
            to: width,
        },
        |position| dims.remove(position),
    );
    let plane = |index: Shape| {
        let (by, to_by) = izip!(index, &dims).fold((0, 0), |(from, to), (i, dim)| {
            (from + i * dim.from, to + i * dim.to)
        });
        let [width, height, from_pitch, to_pitch] =
            [width, rows.extent, rows.from, rows.to].map(|size| size as usize);
        Plane {
            from: from.offset(by),
            to: to.offset(to_by).0 as usize,
            width,
            height,
            from_pitch,
            to_pitch,
        }
    };
    IndexBox::of_shape(&dims.iter().map(|dim| dim.extent).collect::<Shape>())
        .points()
        .map(plane)
        .collect()
}

/// The launches that make these copies.
pub(super) fn commands(copies: &[BoxCopy]) -> Vec<Command> {
    let mut entries = Vec::with_capacity(copies.len());
    copies
        .iter()
        .for_each(|copy| Entry::new(copy).split_into(&mut entries));
    let command = |entries: &[Entry]| {
        let mut table = vec![0; TABLE_WORDS];
        izip!(entries, table.chunks_mut(ENTRY_WORDS)).for_each(|(entry, words)| entry.write(words));
        // The mean, not the most, or the corners of a halo would get as many blocks as its faces.
        let units = entries
            .iter()
            .map(|entry| entry.units() as u64)
            .sum::<u64>();
        let blocks = units.div_ceil(entries.len() as u64 * u64::from(THREADS));
        let grid = Grid {
            blocks: [blocks as u32, entries.len() as u32],
            threads: THREADS,
        };
        Command {
            entry: queue::Entry::Copy,
            grid,
            words: table,
        }
    };
    entries.chunks(BOXES).map(command).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Strided;

    fn entries(shape: &[i64], from: (u64, &[i64]), to: (u64, &[i64])) -> Vec<Entry> {
        let side = |(start, strides): (u64, &[i64])| Strided {
            start: Address(start),
            strides: strides.into(),
        };
        let mut pieces = Vec::new();
        Entry::new(&BoxCopy {
            from: side(from),
            to: side(to),
            shape: shape.into(),
            element_size: 4,
        })
        .split_into(&mut pieces);
        pieces
    }

    #[test]
    fn rows_merge_and_units_widen_as_far_as_alignment_allows() {
        let summary = |start| {
            let [entry] = &entries(&[3, 5, 8], (start, &[64, 8, 1]), (512, &[40, 8, 1]))[..] else {
                panic!()
            };
            (
                entry.unit,
                entry.dims.iter().map(|dim| dim.extent).collect::<Vec<_>>(),
            )
        };
        assert_eq!(summary(256), (16, vec![10, 3]));
        assert_eq!(summary(260), (4, vec![40, 3]));
    }

    #[test]
    fn boxes_past_the_kernels_limits_are_cut() {
        let vast = entries(&[3 << 32], (0, &[1]), (1 << 40, &[1]));
        assert_eq!(
            vast.iter().map(|entry| entry.from.0).collect::<Vec<_>>(),
            [0, 3 << 32, 6 << 32, 9 << 32]
        );
        assert_eq!(
            vast.iter()
                .map(|entry| entry.units() * entry.unit)
                .sum::<i64>(),
            12 << 32
        );
        let deep = entries(
            &[2; 6],
            (0, &[243, 81, 27, 9, 3, 1]),
            (4096, &[32, 16, 8, 4, 2, 1]),
        );
        assert_eq!(
            deep.iter()
                .map(|entry| entry.from.0 / 4)
                .collect::<Vec<_>>(),
            [0, 81, 243, 324]
        );
    }
}
