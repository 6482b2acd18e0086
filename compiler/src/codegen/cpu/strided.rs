//! Loads and stores of lanes that are evenly spaced, forwards or backwards.
//!
//! The stretch of memory that holds them is cut into *pieces* of one vector each, and shuffles move
//! the lanes in and out. A load may read the elements between its lanes, and drops them. Lanes that
//! are far apart are moved one by one.

use itertools::Itertools;

use super::plan::is_far;
use crate::codegen::mlir::{Elem, Ty, Val};

/// Up to this many lanes of a store with gaps are stored one by one.
pub(super) const MOST_SINGLE_STORES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Strided<'b> {
    /// The address of the first lane.
    pub first: Val<'b>,
    pub stride: i64,
    pub ty: Ty,
    /// The lanes that are touched, unless all are.
    pub mask: Option<Val<'b>>,
}

impl<'b> Strided<'b> {
    pub fn load(self) -> Val<'b> {
        let count = self.ty.lanes;
        if self.mask.is_none() && is_far(self.stride) {
            let elem = self.ty.elem;
            let load = |lane| self.at(self.position(lane)).load(elem, elem.bytes());
            return Val::from_lanes(&(0..count).map(load).collect_vec());
        }
        let mut value = None;
        for piece in self.pieces() {
            let (start, loaded) = self.load_piece(piece);
            if self.stride == 1 {
                return loaded;
            }
            let pick = |lane: usize| match self.position(lane) {
                position if position / count == piece => count + position - start,
                _ => lane,
            };
            value = Some(
                value
                    .unwrap_or(loaded)
                    .shuffle(loaded, (0..count).map(pick)),
            );
        }
        value.expect("there is a piece")
    }

    /// Also returns the position at which it has started.
    fn load_piece(self, piece: usize) -> (usize, Val<'b>) {
        let count = self.ty.lanes;
        let start = piece * count;
        if let Some(mask) = self.mask {
            let zero = mask.b.zero(self.ty);
            let loaded = self.at(start).load_masked(self.spread(mask, piece), zero);
            return (start, loaded);
        }
        // Only what lies between the first lane and the last is sure to be in the buffer.
        let last = self.position(0).max(self.position(count - 1));
        let start = start.min(last + 1 - count);
        (start, self.at(start).load(self.ty, self.ty.elem.bytes()))
    }

    pub fn store(self, value: Val<'b>) {
        let count = self.ty.lanes;
        let align = self.ty.elem.bytes();
        let has_gaps = self.stride.abs() > 1;
        match self.mask {
            None if !has_gaps => self.at(0).store(self.spread(value, 0), align),
            // Some processors take many cycles over a masked store, and most of this one is gaps.
            None if count <= MOST_SINGLE_STORES || is_far(self.stride) => {
                for lane in 0..count {
                    self.at(self.position(lane)).store(value.lane(lane), align);
                }
            }
            mask => {
                let mask = mask.unwrap_or_else(|| value.b.int(Elem::BOOL.times(count), 1));
                for piece in self.pieces() {
                    let at = self.at(piece * count);
                    at.store_masked(self.spread(mask, piece), self.spread(value, piece));
                }
            }
        }
    }

    /// Where a lane lies in the stretch.
    fn position(self, lane: usize) -> usize {
        let rank = match self.stride < 0 {
            true => self.ty.lanes - 1 - lane,
            false => lane,
        };
        rank * self.stride.unsigned_abs() as usize
    }

    /// The address of a position in the stretch.
    fn at(self, position: usize) -> Val<'b> {
        match position as i64 - self.position(0) as i64 {
            0 => self.first,
            offset => self.first.offset(self.ty.elem, self.first.b.i64(offset)),
        }
    }

    /// Those that hold a lane.
    fn pieces(self) -> impl Iterator<Item = usize> {
        let count = self.ty.lanes;
        let pieces = (0..count).map(move |lane| self.position(lane) / count);
        pieces.dedup()
    }

    /// Lanes as they lie in a piece, with zeros between them.
    fn spread(self, value: Val<'b>, piece: usize) -> Val<'b> {
        if self.stride == 1 {
            return value;
        }
        let count = self.ty.lanes;
        let mut picks = vec![count; count];
        for lane in (0..count).filter(|&lane| self.position(lane) / count == piece) {
            picks[self.position(lane) % count] = lane;
        }
        value.shuffle(value.b.zero(value.ty), picks)
    }
}
