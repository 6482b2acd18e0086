//! A radix sort from the most significant digit.
//!
//! Each digit is taken from the range that the keys really span, so bits that they all share cost
//! nothing, and one pass leaves buckets that fit in cache. Entries with equal keys must come in
//! order of position, and every pass keeps them so.

use std::ops::Range;

use itertools::{Itertools, izip};

use super::entry::Entry;
use super::{SHORTEST_SHARED, share};
use crate::cpu::workers::Workers;

/// More buckets than this would not keep a line each in cache.
const WIDEST_DIGIT: u32 = 11;
/// Up to this many entries are sorted by comparing them.
const FEW: usize = 48;
/// A run of buckets that have at most this many each is sorted by insertion, all at once.
const TINY: usize = 12;

/// The least and the greatest of some keys.
#[derive(Clone, Copy)]
struct Span {
    least: u64,
    greatest: u64,
}

impl Span {
    const EMPTY: Self = Self {
        least: u64::MAX,
        greatest: 0,
    };

    fn of(entries: &[impl Entry]) -> Self {
        let alone = |key| Self {
            least: key,
            greatest: key,
        };
        let spans = entries.iter().map(|entry| alone(entry.key().into()));
        spans.fold(Self::EMPTY, Self::hull)
    }

    fn hull(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
        }
    }
}

/// The leading bits of a key's distance from the least.
#[derive(Clone, Copy)]
struct Digit {
    least: u64,
    shift: u32,
    buckets: usize,
}

impl Digit {
    /// One with about a bucket for each of `len` entries; `None` if their keys are all equal.
    fn over(Span { least, greatest }: Span, len: usize) -> Option<Self> {
        let bits = (greatest - least).checked_ilog2()? + 1;
        let shift = bits.saturating_sub(WIDEST_DIGIT.min(len.ilog2() + 1));
        Some(Self {
            least,
            shift,
            buckets: ((greatest - least) >> shift) as usize + 1,
        })
    }

    fn of(self, entry: impl Entry) -> usize {
        ((entry.key().into() - self.least) >> self.shift) as usize
    }

    fn counts(self, entries: &[impl Entry]) -> Vec<u32> {
        let mut counts = vec![0; self.buckets];
        for &entry in entries {
            counts[self.of(entry)] += 1;
        }
        counts
    }

    /// Writes what `keep` makes of each entry to its bucket of `to`. Returns the buckets' ends.
    fn place<E: Entry, T>(self, entries: &[E], to: &mut [T], keep: impl Fn(E) -> T) -> Vec<u32> {
        let mut cursors = self.counts(entries);
        let mut start = 0;
        for cursor in &mut cursors {
            start += std::mem::replace(cursor, start);
        }
        for &entry in entries {
            let cursor = &mut cursors[self.of(entry)];
            to[*cursor as usize] = keep(entry);
            *cursor += 1;
        }
        cursors
    }
}

/// Entries to sort, with as much room to work in, and as many positions to write.
pub(super) struct Bucket<'a, E> {
    pub entries: &'a mut [E],
    pub spare: &'a mut [E],
    pub positions: &'a mut [u32],
}

impl<'a, E: Entry> Bucket<'a, E> {
    /// Writes the entries' positions in order.
    pub fn sort(self) {
        let len = self.entries.len();
        if len <= FEW {
            self.entries.sort_unstable();
            return self.finish();
        }
        let Some(digit) = Digit::over(Span::of(self.entries), len) else {
            return self.finish();
        };
        if digit.shift == 0 {
            digit.place(self.entries, self.positions, E::position);
            return;
        }
        let ends = digit.place(self.entries, self.spare, |entry| entry);
        let mut placed = self.turned();
        let mut sorted = 0;
        let mut start = 0;
        for end in ends.into_iter().map(|end| end as usize) {
            if end - start > TINY {
                placed.part(sorted..start).sort_by_insertion();
                placed.part(start..end).sort();
                sorted = end;
            }
            start = end;
        }
        placed.part(sorted..len).sort_by_insertion();
    }

    /// As [`sort`](Self::sort), on all the threads.
    pub fn sort_together(self, workers: &mut Workers) {
        let len = self.entries.len();
        if len < SHORTEST_SHARED || workers.count() == 1 {
            return self.sort();
        }
        let stretch = len.div_ceil(workers.count());
        let stretches = self.entries.chunks(stretch).collect_vec();
        let spans = map_together(workers, &stretches, Span::of);
        let Some(digit) = Digit::over(spans.into_iter().fold(Span::EMPTY, Span::hull), len) else {
            return self.finish();
        };
        let counts = map_together(workers, &stretches, |entries| digit.counts(entries));
        place_together(workers, digit, &stretches, &counts, self.spare);

        // A bucket that would keep one thread long after the others is shared in its turn.
        let mut rest = self.turned();
        let mut small = Vec::new();
        for bucket in 0..digit.buckets {
            let size = counts.iter().map(|counts| counts[bucket] as usize).sum();
            let part = rest.split_off(size);
            if 2 * size > stretch {
                part.sort_together(workers);
            } else if size > 0 {
                small.push(part);
            }
        }
        share(workers, small.into_iter(), Self::sort);
    }

    fn sort_by_insertion(self) {
        for next in 1..self.entries.len() {
            let entry = self.entries[next];
            let mut hole = next;
            while hole > 0 && self.entries[hole - 1] > entry {
                self.entries[hole] = self.entries[hole - 1];
                hole -= 1;
            }
            self.entries[hole] = entry;
        }
        self.finish();
    }

    /// The entries are in order.
    fn finish(self) {
        for (position, entry) in izip!(self.positions, self.entries) {
            *position = entry.position();
        }
    }

    /// The bucket once its entries have been moved to its spare room.
    fn turned(self) -> Self {
        Self {
            entries: self.spare,
            spare: self.entries,
            positions: self.positions,
        }
    }

    fn part(&mut self, range: Range<usize>) -> Bucket<'_, E> {
        Bucket {
            entries: &mut self.entries[range.clone()],
            spare: &mut self.spare[range.clone()],
            positions: &mut self.positions[range],
        }
    }

    fn split_off(&mut self, len: usize) -> Self {
        Self {
            entries: take_first(&mut self.entries, len),
            spare: take_first(&mut self.spare, len),
            positions: take_first(&mut self.positions, len),
        }
    }
}

fn take_first<'a, T>(slice: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let first = slice.split_off_mut(..len);
    first.expect("the buckets' sizes add up")
}

fn map_together<E: Entry, T: Send>(
    workers: &mut Workers,
    stretches: &[&[E]],
    f: impl Fn(&[E]) -> T + Sync,
) -> Vec<T> {
    let mut results = stretches.iter().map(|_| None).collect_vec();
    share(
        workers,
        izip!(stretches, &mut results),
        |(entries, result)| {
            *result = Some(f(entries));
        },
    );
    results.into_iter().flatten().collect()
}

/// Each stretch has a part of every bucket to itself, as long as its `counts` say.
fn place_together<E: Entry>(
    workers: &mut Workers,
    digit: Digit,
    stretches: &[&[E]],
    counts: &[Vec<u32>],
    mut to: &mut [E],
) {
    let mut rooms = stretches.iter().map(|_| Vec::new()).collect_vec();
    for bucket in 0..digit.buckets {
        for (rooms, counts) in izip!(&mut rooms, counts) {
            rooms.push(take_first(&mut to, counts[bucket] as usize).iter_mut());
        }
    }
    share(workers, izip!(stretches, rooms), |(entries, mut rooms)| {
        for &entry in *entries {
            *rooms[digit.of(entry)].next().expect("it was counted") = entry;
        }
    });
}
