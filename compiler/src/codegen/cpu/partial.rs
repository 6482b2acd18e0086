//! Stores of a vector that may stick out of the box.
//!
//! Without mask registers a masked store takes some processors tens of cycles, whatever its mask.
//! Most such vectors lie on a boundary but wholly in the box, or are the known end of a row, and
//! need none.

use irc_ir::Interval;

use super::point::Point;
use crate::codegen::mlir::{Cmp, Val};

impl<'b> Point<'_, 'b> {
    /// What to store so that only the lanes of `mask` change, where memory holds `old`.
    pub fn blended(&self, mask: Val<'b>, value: Val<'b>, old: Val<'b>) -> Val<'b> {
        if self.frame.machine.has_mask_registers() {
            return mask.select(value, old);
        }
        // LLVM would make a masked store of it.
        mask.select(value, old.fenced())
    }

    /// Stores the lanes of `value` that lie in the box, which are those of `mask`, from `first` on.
    pub fn store_in_box(&self, first: Val<'b>, mask: Val<'b>, value: Val<'b>) {
        let pays = self.frame.plan.is_tuned && !self.frame.machine.has_mask_registers();
        let Some(lanes) = self.lanes().filter(|_| pays) else {
            return first.store_masked(mask, value);
        };
        if let Some(live) = self.live_lanes {
            return store_lanes(first, value, live);
        }
        let span = self.spans[lanes.dim];
        let index = self.index(lanes.dim);
        let end = index + lanes.count as i64;
        self.b().either(
            index.cmp(Cmp::Ge, span.lo) & span.hi.cmp(Cmp::Ge, end),
            || first.store(value, value.elem().bytes()),
            || first.store_masked(mask, value),
        );
    }
}

/// A store for each power of two in the number of lanes.
fn store_lanes<'b>(first: Val<'b>, value: Val<'b>, mut lanes: Interval) {
    while !lanes.is_empty() {
        let count = 1 << lanes.len().ilog2();
        let part = value.slice(lanes.lo as usize, count);
        let at = first.offset(value.elem(), first.b.i64(lanes.lo));
        at.store(part, value.elem().bytes());
        lanes.lo += count as i64;
    }
}
