//! Neighbours along a row, made from aligned vectors with shuffles.
//!
//! Where a vector is as long as a cache line, every unaligned load straddles two lines. A stencil
//! of radius 4 would make eight such loads, where three aligned ones will do.

use irc_ir::Interval;
use irc_ir::schedule::analysis::guarded_dims;
use irc_ir::schedule::{Access, CACHE_LINE};
use itertools::Itertools;

use super::point::{Point, Shared};
use crate::codegen::mlir::{Elem, Val};

impl<'b> Point<'_, 'b> {
    /// The value of a load as memory holds it, if it is one of several along one row, and no lane
    /// is masked off.
    pub fn realigned(&mut self, load: &Access) -> Option<Val<'b>> {
        let kernel = self.kernel.clone();
        let lanes = self.lanes().filter(|_| self.mask.is_none())?;
        let layout = &kernel.operands[load.operand];
        let last = load.map.len().checked_sub(1)?;
        // LLVM picks `valign` only for integers; for floats it would spend a register on each list
        // of lanes.
        let ty = Elem::Int(layout.dtype.bits()).times(lanes.count);
        let count = lanes.count as i64;
        let phase = lanes.phase?;
        let index = load.map[last];
        let suits = self.frame.machine.realigns(ty)
            && layout.align * ty.elem.bytes() >= CACHE_LINE as i64
            && (index.dim, index.scale, index.period) == (Some(lanes.dim), 1, None)
            && load.map[..last]
                .iter()
                .all(|index| index.dim != Some(lanes.dim))
            && load.shifts.is_empty()
            && guarded_dims(&kernel, load).next().is_none();
        let at = |offset: i64| Access {
            map: load.map.with(last, index.shifted(offset - index.offset)),
            ..load.clone()
        };
        let row = kernel
            .loads()
            .filter(|other| suits && other.operand == load.operand);
        let offsets = row
            .map(|other| (other, other.map[last].offset))
            .filter(|&(other, offset)| *other == at(offset));
        let offsets = offsets
            .map(|(_, offset)| offset)
            .filter(|offset| (offset - index.offset).abs() <= count)
            .collect_vec();
        if offsets
            .iter()
            .filter(|&offset| (offset - phase) % count != 0)
            .count()
            < 2
        {
            return None;
        }

        // Whatever lies between two elements that are loaded is in the buffer. Nothing else may be
        // touched.
        let (&lowest, &highest) = offsets.iter().minmax().into_option()?;
        let mut aligned = |offset: i64| {
            let access = at(offset);
            let wanted = Interval::new(lowest, highest + count)
                .shift(-offset)
                .intersect(Interval::new(0, count));
            self.share(Shared::Aligned(access.clone().into(), wanted), |point| {
                let b = point.b();
                let address = point.first_address(&access);
                if wanted.len() == count {
                    return address.load(ty, ty.elem.bytes());
                }
                address.load_masked(
                    b.ints(
                        Elem::BOOL,
                        (0..count).map(|lane| wanted.contains(lane).into()),
                    ),
                    b.zero(ty),
                )
            })
        };
        let skipped = (index.offset - phase).rem_euclid(count);
        let first = aligned(index.offset - skipped);
        let mut next = || aligned(index.offset - skipped + count);
        let bits = if skipped == 0 {
            first
        } else {
            first.shuffle(next(), (skipped as usize..).take(lanes.count))
        };
        Some(bits.bitcast(Elem::in_memory(layout.dtype)))
    }
}
