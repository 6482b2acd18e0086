//! Intervals and boxes of global indices. Either may be empty, and may reach outside its array.

use std::fmt;
use std::ops::{Deref, DerefMut};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Shape;

/// The indices `lo..hi`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Interval {
    pub lo: i64,
    pub hi: i64,
}

impl Interval {
    pub fn new(lo: i64, hi: i64) -> Self {
        Self { lo, hi }
    }

    pub fn len(self) -> i64 {
        (self.hi - self.lo).max(0)
    }

    pub fn is_empty(self) -> bool {
        self.hi <= self.lo
    }

    pub fn contains(self, index: i64) -> bool {
        self.lo <= index && index < self.hi
    }

    pub fn covers(self, other: Self) -> bool {
        other.is_empty() || (self.lo <= other.lo && other.hi <= self.hi)
    }

    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.lo.max(other.lo), self.hi.min(other.hi))
    }

    /// The least interval that covers both.
    pub fn hull(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self::new(self.lo.min(other.lo), self.hi.max(other.hi)),
        }
    }

    pub fn shift(self, by: i64) -> Self {
        Self::new(self.lo + by, self.hi + by)
    }

    /// Widens both ends; an empty interval stays empty.
    pub fn grow(self, low: i64, high: i64) -> Self {
        if self.is_empty() {
            self
        } else {
            Self::new(self.lo - low, self.hi + high)
        }
    }

    /// Piece `index` of `count`, cut as `numpy.array_split` cuts: the longer pieces come first.
    pub fn piece(self, index: i64, count: i64) -> Self {
        let start = |k: i64| self.lo + k * (self.len() / count) + k.min(self.len() % count);
        Self::new(start(index), start(index + 1))
    }

    /// Cuts at the multiples of `period`. Yields each piece moved into `0..period`, and how far it
    /// lay from there.
    pub fn unwrap(self, period: i64) -> impl Iterator<Item = (Interval, i64)> + Clone {
        let wraps = if self.is_empty() {
            0..0
        } else {
            self.lo.div_euclid(period)..(self.hi - 1).div_euclid(period) + 1
        };
        wraps.map(move |wrap| {
            (
                self.shift(-wrap * period).intersect(Self::new(0, period)),
                wrap * period,
            )
        })
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.lo, self.hi)
    }
}

/// One interval a dimension. With no dimensions it holds one point.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IndexBox(SmallVec<[Interval; 4]>);

impl IndexBox {
    pub fn of_shape(shape: &[i64]) -> Self {
        shape.iter().map(|&n| Interval::new(0, n)).collect()
    }

    /// The box of that shape whose first index is `start`.
    pub fn at(start: &[i64], shape: &[i64]) -> Self {
        start
            .iter()
            .zip(shape)
            .map(|(&lo, n)| Interval::new(lo, lo + n))
            .collect()
    }

    pub fn start(&self) -> Shape {
        self.iter().map(|range| range.lo).collect()
    }

    pub fn shape(&self) -> Shape {
        self.iter().map(|range| range.len()).collect()
    }

    pub fn volume(&self) -> i64 {
        self.iter().map(|range| range.len()).product()
    }

    /// Whether it holds no point.
    pub fn is_empty(&self) -> bool {
        self.iter().any(|range| range.is_empty())
    }

    pub fn contains(&self, index: &[i64]) -> bool {
        self.iter().zip(index).all(|(range, &i)| range.contains(i))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.is_empty() || self.iter().zip(other.iter()).all(|(a, &b)| a.covers(b))
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.iter()
            .zip(other.iter())
            .map(|(a, &b)| a.intersect(b))
            .collect()
    }

    /// The least box that covers both.
    pub fn hull(&self, other: &Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other.clone(),
            (_, true) => self.clone(),
            _ => self
                .iter()
                .zip(other.iter())
                .map(|(a, &b)| a.hull(b))
                .collect(),
        }
    }

    pub fn shift(&self, by: &[i64]) -> Self {
        self.iter()
            .zip(by)
            .map(|(range, &by)| range.shift(by))
            .collect()
    }

    /// A copy with one interval replaced.
    pub fn with(&self, dim: usize, range: Interval) -> Self {
        let mut copy = self.clone();
        copy[dim] = range;
        copy
    }

    /// What lies outside `hole`, as disjoint boxes with the longest rows possible.
    pub fn subtract(&self, hole: &Self) -> Vec<Self> {
        let hole = self.intersect(hole);
        if hole.is_empty() {
            return if self.is_empty() {
                vec![]
            } else {
                vec![self.clone()]
            };
        }
        let mut rest = self.clone();
        let mut pieces = Vec::new();
        for (dim, &inner) in hole.iter().enumerate() {
            let sides = [
                Interval::new(rest[dim].lo, inner.lo),
                Interval::new(inner.hi, rest[dim].hi),
            ];
            pieces.extend(
                sides
                    .into_iter()
                    .filter(|side| !side.is_empty())
                    .map(|side| rest.with(dim, side)),
            );
            rest[dim] = inner;
        }
        pieces
    }

    /// What lies outside all the holes, as disjoint boxes.
    pub fn subtract_all<'a>(&self, holes: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let whole = if self.is_empty() {
            vec![]
        } else {
            vec![self.clone()]
        };
        holes.into_iter().fold(whole, |rest, hole| {
            rest.iter().flat_map(|piece| piece.subtract(hole)).collect()
        })
    }

    /// Every index, in row-major order.
    pub fn points(&self) -> impl Iterator<Item = Shape> + use<> {
        let ranges = self.clone();
        std::iter::successors((!self.is_empty()).then(|| self.start()), move |index| {
            let dim = (0..ranges.len()).rfind(|&dim| index[dim] + 1 < ranges[dim].hi)?;
            let mut next = ranges.start();
            next[..=dim].copy_from_slice(&index[..=dim]);
            next[dim] += 1;
            Some(next)
        })
    }
}

impl Deref for IndexBox {
    type Target = [Interval];

    fn deref(&self) -> &[Interval] {
        &self.0
    }
}

impl DerefMut for IndexBox {
    fn deref_mut(&mut self) -> &mut [Interval] {
        &mut self.0
    }
}

impl FromIterator<Interval> for IndexBox {
    fn from_iter<I: IntoIterator<Item = Interval>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

impl fmt::Display for IndexBox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}]", self.iter().format(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_cut_as_numpy_cuts() {
        let lengths = |n, count| {
            (0..count)
                .map(|k| Interval::new(0, n).piece(k, count).len())
                .collect_vec()
        };
        assert_eq!(lengths(23, 3), [8, 8, 7]);
        assert_eq!(lengths(2, 3), [1, 1, 0]);
    }

    #[test]
    fn unwrapping_cuts_at_each_seam() {
        let pieces = Interval::new(-2, 7).unwrap(5).collect_vec();
        assert_eq!(
            pieces,
            [
                (Interval::new(3, 5), -5),
                (Interval::new(0, 5), 0),
                (Interval::new(0, 2), 5)
            ]
        );
    }

    #[test]
    fn subtraction_leaves_each_outside_point_once() {
        let whole = IndexBox::of_shape(&[4, 5, 3]);
        let hole = IndexBox::at(&[1, 3, -1], &[2, 9, 3]);
        let left = whole
            .subtract(&hole)
            .iter()
            .flat_map(IndexBox::points)
            .sorted()
            .collect_vec();
        assert_eq!(
            left,
            whole
                .points()
                .filter(|index| !hole.contains(index))
                .collect_vec()
        );
    }
}
