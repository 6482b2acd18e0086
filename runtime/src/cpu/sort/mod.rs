//! [`Argsort`] on the host's cores. Threads take rows of their own if there are enough, and else
//! share each row. The result is the same either way, as no two entries tie.

mod entry;
mod radix;
mod select;

use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use irc_ir::DType;
use irc_ir::routine::Argsort;
use itertools::izip;

use self::entry::Entry;
use self::radix::Bucket;
use super::workers::Workers;
use crate::backend::{Address, NativeCall, Shard};

/// Fewer keys than this are not worth sharing between threads.
const SHORTEST_SHARED: usize = 1 << 15;
/// A thread claims rows with about this many keys at a time.
const CLAIM: usize = 1 << 12;

/// One device's part of a call, and how the threads will share it.
pub(super) struct Job<'a> {
    keys: &'a Shard,
    positions: &'a Shard,
    rows: usize,
    len: usize,
    count: usize,
    /// How many threads take rows of their own. If none does, they all share each row.
    loners: usize,
    /// How many stretches of a shared row are searched apart for the keys that are wanted.
    stretches: usize,
}

impl<'a> Job<'a> {
    pub fn new(argsort: &Argsort, call: &'a NativeCall, threads: usize) -> Self {
        let keys = &call.args[0];
        let (&len, batch) = keys.shape.split_last().expect("the keys have rows");
        let len = len as usize;
        let rows = batch.iter().product::<i64>() as usize;
        let count = argsort.count as usize;
        let is_balanced = rows.is_multiple_of(threads) || rows >= 4 * threads;
        let shares_rows = len >= SHORTEST_SHARED && !is_balanced;
        let loners = threads.min(rows).min((rows * len).div_ceil(CLAIM));
        let searches_apart = shares_rows && threads * select::room(count, len) <= len / 2;
        Self {
            keys,
            positions: &call.results[0],
            rows,
            len,
            count,
            loners: if shares_rows { 0 } else { loners },
            stretches: if searches_apart { threads } else { 1 },
        }
    }

    /// The memory that [`run`](Self::run) works in.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_len() * 2 * self.keys.dtype.size()
    }

    /// Like the shards, `scratch` is trusted: it is aligned, of the size asked for, and used by
    /// nothing else.
    pub fn run(&self, scratch: Address, workers: &mut Workers) {
        match self.keys.dtype {
            _ if self.count == 0 => {}
            DType::U32 => self.sort::<u64>(scratch, workers),
            _ => self.sort::<u128>(scratch, workers),
        }
    }

    /// The entries that one stretch needs in each of two buffers.
    fn room(&self) -> usize {
        select::room(self.count, self.len)
    }

    fn scratch_len(&self) -> usize {
        2 * self.room() * self.loners.max(self.stretches)
    }

    fn sort<E: Entry>(&self, scratch: Address, workers: &mut Workers) {
        assert_eq!(size_of::<E::Key>(), self.keys.dtype.size());
        // SAFETY: an entry is twice the size of a key, and any bits are a valid one.
        let scratch = unsafe { slice::from_raw_parts_mut(scratch.0 as *mut E, self.scratch_len()) };
        if self.loners == 0 {
            for row in 0..self.rows {
                // SAFETY: each row is taken once.
                let (keys, positions) = unsafe { self.row::<E>(row) };
                self.sort_shared_row(keys, positions, scratch, workers);
            }
            return;
        }
        let claim = CLAIM.div_ceil(self.len);
        let next = AtomicUsize::new(0);
        share(workers, scratch.chunks_mut(2 * self.room()), |scratch| {
            let claims = std::iter::repeat_with(|| next.fetch_add(claim, Relaxed));
            for first in claims.take_while(|&first| first < self.rows) {
                for row in first..self.rows.min(first + claim) {
                    // SAFETY: each row is claimed once.
                    let (keys, positions) = unsafe { self.row::<E>(row) };
                    sort_row(keys, positions, scratch);
                }
            }
        });
    }

    /// # Safety
    /// The keys are `E`'s, and nobody else has this row.
    unsafe fn row<E: Entry>(&self, row: usize) -> (&'a [E::Key], &'a mut [u32]) {
        let dims = self.keys.shape.len() - 1;
        let keys = self.keys.block(dims, row).0 as _;
        let positions = self.positions.block(dims, row).0 as _;
        // SAFETY: a row is contiguous, and no two rows of a result overlap.
        unsafe {
            (
                slice::from_raw_parts(keys, self.len),
                slice::from_raw_parts_mut(positions, self.count),
            )
        }
    }

    fn sort_shared_row<E: Entry>(
        &self,
        keys: &[E::Key],
        positions: &mut [u32],
        scratch: &mut [E],
        workers: &mut Workers,
    ) {
        let (entries, spare) = scratch.split_at_mut(scratch.len() / 2);
        if self.count == self.len {
            let stretch = self.len.div_ceil(workers.count());
            let parts = izip!(entries.chunks_mut(stretch), keys.chunks(stretch)).enumerate();
            share(workers, parts, |(number, (entries, keys))| {
                entry::fill(entries, keys, number * stretch);
            });
        } else {
            self.select_apart(keys, entries, spare, workers);
        }
        let bucket = Bucket {
            entries: &mut entries[..self.count],
            spare: &mut spare[..self.count],
            positions,
        };
        bucket.sort_together(workers);
    }

    /// As [`select::least`], from the best of each stretch.
    fn select_apart<E: Entry>(
        &self,
        keys: &[E::Key],
        entries: &mut [E],
        spare: &mut [E],
        workers: &mut Workers,
    ) {
        let count = self.count;
        let room = self.room();
        let start = |number: usize| number * self.len / self.stretches;
        let buffers = izip!(entries.chunks_mut(room), spare.chunks_mut(room)).enumerate();
        share(workers, buffers, |(number, (entries, spare))| {
            let stretch = &keys[start(number)..start(number + 1)];
            select::least(stretch, start(number), count, entries, spare);
        });
        if self.stretches > 1 {
            for number in 1..self.stretches {
                entries.copy_within(number * room..number * room + count, number * count);
            }
            select::keep_least(&mut entries[..self.stretches * count], count, spare);
        }
    }
}

fn sort_row<E: Entry>(keys: &[E::Key], positions: &mut [u32], scratch: &mut [E]) {
    let count = positions.len();
    let (entries, spare) = scratch.split_at_mut(scratch.len() / 2);
    select::least(keys, 0, count, entries, spare);
    let bucket = Bucket {
        entries: &mut entries[..count],
        spare: &mut spare[..count],
        positions,
    };
    bucket.sort();
}

/// Gives each item to the next thread that is free.
fn share<I: Iterator + Send>(workers: &mut Workers, items: I, work: impl Fn(I::Item) + Sync) {
    if workers.count() == 1 || items.size_hint().1 == Some(1) {
        return items.for_each(work);
    }
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    workers.recruit(&|_| std::iter::from_fn(next).for_each(&work));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use irc_ir::routine::Routine;
    use itertools::{Itertools, iproduct};

    use super::*;
    use crate::backend::Kernels;

    fn shard<T>(dtype: DType, data: &mut [T], rows: usize) -> Shard {
        let len = (data.len() / rows) as i64;
        Shard {
            dtype,
            start: Address(data.as_mut_ptr() as u64),
            shape: [rows as i64, len][..].into(),
            strides: [len, 1][..].into(),
        }
    }

    fn check<K: Copy + Ord>(mut keys: Vec<K>, dtype: DType, rows: usize, count: usize) {
        let stable = |row: &[K]| {
            let sorted = (0..row.len() as u32).sorted_by_key(|&k| row[k as usize]);
            sorted.take(count).collect_vec()
        };
        let wanted = keys
            .chunks(keys.len() / rows)
            .flat_map(stable)
            .collect_vec();

        let mut positions = vec![u32::MAX; rows * count];
        let argsort = Argsort {
            bits: dtype.bits(),
            count: count as i64,
        };
        let call = NativeCall {
            routine: &Routine::Argsort(argsort),
            kernels: &(Arc::new(()) as Kernels),
            lanes: 0,
            args: vec![shard(dtype, &mut keys, rows)],
            results: vec![shard(DType::U32, &mut positions, rows)],
        };
        let mut workers = Workers::new(3).unwrap();
        let job = Job::new(&argsort, &call, workers.count());
        let mut scratch = vec![0u128; job.scratch_bytes().div_ceil(16)];
        job.run(Address(scratch.as_mut_ptr() as u64), &mut workers);
        assert!(
            positions == wanted,
            "{count} of {dtype}{:?}",
            call.args[0].shape
        );
    }

    #[test]
    fn every_way_to_share_the_work_is_stable_on_any_keys() {
        let spreads: [fn(u64, u64) -> u64; 5] = [
            |random, _| random,
            |random, _| (1 << 31) - 3 + random % 7,
            |random, _| random >> (random % 64),
            |_, position| !(position / 3),
            |_, _| 5,
        ];
        let long = SHORTEST_SHARED + 1001;
        let jobs = [
            (900, 7, 7),
            (5, 3000, 3000),
            (4, 1500, 1),
            (2, 700, 699),
            (1, long, long),
            (2, long, 40),
            (1, long, long - 9),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for (spread, (rows, len, count)) in iproduct!(spreads, jobs) {
            let keys = (0..(rows * len) as u64).map(|position| spread(rng.u64(..), position));
            let keys = keys.collect_vec();
            let narrow = keys.iter().map(|&key| key as u32).collect();
            check::<u32>(narrow, DType::U32, rows, count);
            check(keys, DType::U64, rows, count);
        }
    }
}
