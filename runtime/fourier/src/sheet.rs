//! Takes a sheet tile by tile: gather, transform, scatter.

use std::cell::Cell;
use std::slice;

use crate::Sheet;
use crate::line::LineTransform;
use crate::tile::Tile;
use crate::vector::Real;

const CACHE_LINE: usize = 64;

/// A tile of columns is a cache line wide, unless it would then take more bytes than this.
const LARGEST_TILE: usize = 4 << 20;

thread_local! {
    /// Kept between sheets, unless a very long line made it large.
    static WORKSPACE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// # Safety
/// As for [`Plan::run`](crate::Plan::run).
pub unsafe fn run<T: Real>(transform: &LineTransform<T>, sheet: Sheet) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2, and the caller vouches for the sheet.
        return unsafe { with_avx2(transform, sheet) };
    }
    // SAFETY: the caller vouches for the sheet, and an x86 is given no vectors.
    unsafe { by_planes::<T, { !cfg!(target_arch = "x86_64") }>(transform, sheet) }
}

/// Everything below is inlined here, and so compiled for AVX2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn with_avx2<T: Real>(transform: &LineTransform<T>, sheet: Sheet) {
    // SAFETY: the caller vouches for the sheet and for the processor.
    unsafe { by_planes::<T, true>(transform, sheet) }
}

#[inline(always)]
unsafe fn by_planes<T: Real, const VECTORS: bool>(transform: &LineTransform<T>, sheet: Sheet) {
    // SAFETY: the caller vouches for the sheet and for `VECTORS`.
    unsafe {
        match (sheet.from.len(), sheet.to.len()) {
            (1, _) => by_tiles::<T, VECTORS, 1, 2>(transform, sheet),
            (_, 1) => by_tiles::<T, VECTORS, 2, 1>(transform, sheet),
            _ => by_tiles::<T, VECTORS, 2, 2>(transform, sheet),
        }
    }
}

#[inline(always)]
unsafe fn by_tiles<T: Real, const VECTORS: bool, const FROM: usize, const TO: usize>(
    transform: &LineTransform<T>,
    sheet: Sheet,
) {
    let unit = CACHE_LINE / size_of::<T>();
    let (before, after) = transform.words();
    let words = before.max(after);
    // An odd number of cache lines apart, the lines of the buffer fall in different sets.
    let pitch = (words.div_ceil(unit) | 1) * unit;
    let are_rows = sheet.from.iter().all(|plane| plane.along == 1);
    let width = match are_rows {
        true => 1,
        false => (LARGEST_TILE / (pitch * size_of::<T>())).clamp(1, unit),
    };

    let mut workspace = WORKSPACE.take();
    let (buffer, scratch) = carve::<T>(&mut workspace, width * pitch, transform.scratch_words());
    let buffer = buffer.as_mut_ptr();
    let scale = transform.scale();
    for first in (0..sheet.lines).step_by(width) {
        let lines = first..sheet.lines.min(first + width);
        let from = Tile::<T, FROM>::new(sheet.from, lines.clone(), before, (buffer, pitch));
        let to = Tile::<T, TO>::new(sheet.to, lines, after, (buffer, pitch));
        // SAFETY: the caller vouches for the lines and for `VECTORS`. The buffer has `width` lines
        // of `pitch` words, and no reference to it outlives its statement.
        unsafe {
            from.gather::<VECTORS>();
            for line in 0..from.lines {
                if !are_rows {
                    from.prefetch_next(line, from.lines);
                    if sheet.to[0].start != sheet.from[0].start {
                        to.prefetch_next(line, to.lines);
                    }
                }
                let line = slice::from_raw_parts_mut(buffer.add(line * pitch), words);
                transform.apply(line, scratch);
            }
            to.scatter::<VECTORS>(scale);
        }
    }
    if workspace.len() <= 2 * LARGEST_TILE {
        WORKSPACE.set(workspace);
    }
}

/// Two runs of words, of which the first starts a cache line.
fn carve<T: Real>(workspace: &mut Vec<u8>, first: usize, second: usize) -> (&mut [T], &mut [T]) {
    let bytes = (first + second) * size_of::<T>();
    if workspace.len() < bytes + CACHE_LINE {
        *workspace = vec![0; bytes + CACHE_LINE];
    }
    let start = workspace.as_ptr().align_offset(CACHE_LINE);
    bytemuck::cast_slice_mut(&mut workspace[start..][..bytes]).split_at_mut(first)
}
