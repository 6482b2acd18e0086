//! What the last level of cache is worth to one thread: how much of it to count on, and how fast
//! it is.
//!
//! The system reports sizes and sharing, but not speed, and a virtual machine may see a whole cache
//! and none of its other tenants. So both are checked by timing reads. No result depends on them.

use std::hint::black_box;
use std::time::Instant;

use irc_ir::schedule::CACHE_LINE;

use super::host::Cache;

/// A thread counts on no more than this many times its second-level cache…
const LARGEST_SHARE: usize = 8;
/// …or than this, behind a small one.
const USEFUL_BYTES: usize = 8 << 20;

/// Reads that go round this many times the second-level cache find little in it.
const BEYOND_SECOND_LEVEL: usize = 3;

/// Bytes are no longer in cache if they take this many times as long to read as those that are.
const FALL_OFF: f64 = 1.75;

/// A last level that serves a few cores gives one of them 40 GB/s or more, nearly as fast as it
/// computes. One that is spread over a large chip gives 20 at most, little more than memory does.
/// Only these two kinds are told apart, so that the noise of a timing seldom changes a tile.
const LEAST_FAST_SPEED: f64 = 27e9;
const FAST_COST: f64 = 0.1;
const SLOW_COST: f64 = 0.6;

/// Of this many timings the least counts.
const TIMINGS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LastLevel {
    /// What a thread can keep in it and in its second-level cache together.
    pub bytes: usize,
    /// What a byte from it delays a kernel by, where one from memory counts 1.
    pub cost: f64,
}

impl LastLevel {
    /// A large and fast one, behind a second level of `cache_bytes`.
    pub fn assumed(cache_bytes: usize) -> Self {
        Self {
            bytes: LARGEST_SHARE.saturating_mul(cache_bytes),
            cost: FAST_COST,
        }
    }

    pub fn measure(second: Cache, third: Option<Cache>) -> Self {
        let mut words = Vec::new();
        let time_a_byte = |bytes: usize| {
            // Ones, as pages of zeros may all be one page.
            words.resize(words.len().max(bytes / 8), 1);
            time_reads(&words[..bytes / 8]) / bytes as f64
        };
        Self::infer(second, third, is_inclusive(), time_a_byte)
    }

    /// `time_a_byte` gives the seconds for each of so many bytes that are read again and again.
    fn infer(
        second: Cache,
        third: Option<Cache>,
        is_inclusive: bool,
        mut time_a_byte: impl FnMut(usize) -> f64,
    ) -> Self {
        let own = second.share();
        let Some(third) = third else {
            return Self {
                bytes: own,
                cost: 0.0,
            };
        };
        let reported = match is_inclusive {
            true => third.share().max(own),
            false => third.share() + own,
        };
        let near = BEYOND_SECOND_LEVEL * second.bytes;
        let time = time_a_byte(near);
        let mut bytes = reported.min(USEFUL_BYTES.max(LARGEST_SHARE * own));
        while bytes > near && time_a_byte(bytes) > FALL_OFF * time {
            bytes = (bytes * 2 / 3).max(near);
        }
        let is_fast = 1.0 / time >= LEAST_FAST_SPEED;
        Self {
            bytes,
            cost: if is_fast { FAST_COST } else { SLOW_COST },
        }
    }
}

/// The seconds that it takes to fetch every line of `words`, once they are in whatever cache holds
/// them.
fn time_reads(words: &[u64]) -> f64 {
    let once = |_| {
        let start = Instant::now();
        let lines = black_box(words).chunks_exact(CACHE_LINE / 8);
        black_box(lines.fold(0, |all, line| all ^ line[0]));
        start.elapsed().as_secs_f64()
    };
    (0..TIMINGS).map(once).fold(f64::INFINITY, f64::min)
}

/// Whether the third level keeps a copy of all that the second holds.
#[cfg(target_arch = "x86_64")]
fn is_inclusive() -> bool {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    // Two leaves describe the caches in one format, and a processor fills in either. The first leaf
    // of each range says how far the range goes.
    let leaves = [4, 0x8000_001d].into_iter();
    let known = leaves.filter(|&leaf| __cpuid(leaf & 0x8000_0000).eax >= leaf);
    let mut caches = known.flat_map(|leaf| (0..8).map(move |index| __cpuid_count(leaf, index)));
    caches.any(|cache| (cache.eax >> 5) & 7 == 3 && cache.edx & 2 != 0)
}

#[cfg(not(target_arch = "x86_64"))]
fn is_inclusive() -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// For a second level of 1 MiB, and a third that is shared by `threads`. Reads of up to `held`
    /// bytes go at `speed`, and longer ones at a third of it.
    fn infer(threads: usize, is_inclusive: bool, held: usize, speed: f64) -> (usize, f64) {
        let cache = |bytes, threads| Cache { bytes, threads };
        let time_a_byte = |bytes| if bytes <= held { 1.0 } else { 3.0 } / speed;
        let third = Some(cache(32 * MIB, threads));
        let level = LastLevel::infer(cache(MIB, 1), third, is_inclusive, time_a_byte);
        (level.bytes, level.cost)
    }

    #[test]
    fn a_slow_last_level_costs_more() {
        let costs = [90e9, 40e9, 20e9, 5e9].map(|speed| infer(8, false, 32 * MIB, speed).1);
        assert_eq!(costs, [FAST_COST, FAST_COST, SLOW_COST, SLOW_COST]);
    }

    #[test]
    fn an_inclusive_last_level_adds_less() {
        let bytes = [false, true].map(|is_inclusive| infer(8, is_inclusive, 32 * MIB, 50e9).0);
        assert_eq!(bytes, [5 * MIB, 4 * MIB]);
    }

    #[test]
    fn a_last_level_that_others_fill_counts_for_what_it_holds() {
        assert_eq!(infer(2, false, 32 * MIB, 50e9).0, 8 * MIB);
        assert!((3 * MIB..=4 * MIB).contains(&infer(2, false, 4 * MIB, 50e9).0));
    }
}
