//! A range of indices whose ends are known at run time.

use irc_ir::Interval;

use super::{Builder, Cmp, Val};

/// The indices `lo..hi`.
#[derive(Clone, Copy)]
pub(crate) struct Span<'b> {
    pub lo: Val<'b>,
    pub hi: Val<'b>,
}

impl<'b> Span<'b> {
    pub fn constant(b: &'b Builder<'b>, range: Interval) -> Self {
        Self {
            lo: b.i64(range.lo),
            hi: b.i64(range.hi),
        }
    }

    pub fn is_inhabited(self) -> Val<'b> {
        self.lo.cmp(Cmp::Lt, self.hi)
    }

    pub fn clamp(self, range: Interval) -> Self {
        Self {
            lo: self.lo.max(range.lo),
            hi: self.hi.min(range.hi),
        }
    }

    pub fn contains(self, index: Val<'b>) -> Val<'b> {
        index.cmp(Cmp::Ge, self.lo) & index.cmp(Cmp::Lt, self.hi)
    }

    /// The last index up to `lo` that is `phase` modulo `width`, a power of two.
    pub fn aligned_start(self, width: i64, phase: i64) -> Val<'b> {
        if width == 1 {
            self.lo
        } else {
            self.lo - ((self.lo - phase) & (width - 1))
        }
    }

    /// The same where `condition` holds, else empty.
    pub fn only_if(self, condition: Val<'b>) -> Self {
        Self {
            hi: condition.select(self.hi, self.lo),
            ..self
        }
    }
}
