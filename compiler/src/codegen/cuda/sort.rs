//! The sort kernels, which the runtime launches as [`irc_runtime::cuda::sort`] describes.
//!
//! Past the end of a row a tile is filled with the greatest key. Those come last, and are not
//! stored. Atomics only count, so the result does not depend on how warps are scheduled.

use irc_runtime::cuda::sort::{
    DIGIT_BITS, DIGITS, DIGITS_IN_A_SCAN, Phase, SortKernel, TABLE_WORDS, THREADS, TILE, Word,
};
use itertools::{Itertools, izip};

use super::service::define;
use super::thread::{
    Lane, SHARED, Shared, WARP, ballot, barrier, coordinate, global_pointer, shuffle, variable,
};
use crate::codegen::mlir::{Builder, Cmp, Elem, Val};

/// How many of a tile's keys each thread has.
const ROUNDS: i64 = TILE / THREADS;
const WARPS: i64 = THREADS / WARP;
/// How many counts each lane of a scan loads at once.
const COUNTS_AT_ONCE: i64 = 8;

pub(super) fn define_kernel<'b>(b: &'b Builder<'b>, kernel: SortKernel) {
    define(b, &kernel.name(), TABLE_WORDS, |table| {
        let block = Block {
            b,
            kernel,
            key: Elem::in_memory(kernel.key),
            table,
            thread: coordinate(b, "gpu.thread_id", 'x'),
            number: coordinate(b, "gpu.block_id", 'x'),
            row: coordinate(b, "gpu.block_id", 'y'),
        };
        match kernel.phase {
            Phase::Whole => block.sort_rows(),
            Phase::Count => block.count(),
            Phase::Scan => block.scan(),
            Phase::Place => block.place(),
        }
    });
}

/// A row of an array in global memory.
#[derive(Clone, Copy)]
struct Row<'b> {
    start: Val<'b>,
    elem: Elem,
}

impl<'b> Row<'b> {
    fn load(self, at: Val<'b>) -> Val<'b> {
        let pointer = self.start.offset(self.elem, at);
        pointer.load(self.elem, self.elem.bytes())
    }

    fn load_if(self, exists: Val<'b>, at: Val<'b>, otherwise: Val<'b>) -> Val<'b> {
        at.b.if_else(exists, || vec![self.load(at)], || vec![otherwise])[0]
    }

    fn store(self, at: Val<'b>, value: Val<'b>) {
        let pointer = self.start.offset(self.elem, at);
        pointer.store(value, self.elem.bytes());
    }
}

/// Keys and their positions in shared memory.
#[derive(Clone, Copy)]
struct Tile<'b> {
    keys: Shared<'b>,
    positions: Shared<'b>,
}

impl<'b> Tile<'b> {
    fn load(self, slot: Val<'b>) -> (Val<'b>, Val<'b>) {
        (self.keys.load(slot, 1), self.positions.load(slot, 1))
    }

    fn store(self, slot: Val<'b>, (key, position): (Val<'b>, Val<'b>)) {
        self.keys.store(slot, key);
        self.positions.store(slot, position);
    }

    /// Puts the lesser of two entries in the `low` slot.
    fn order(self, low: Val<'b>, high: Val<'b>) {
        let first = self.load(low);
        let second = self.load(high);
        let wins_tie = second.0.cmp(Cmp::Eq, first.0) & second.1.cmp(Cmp::Lt, first.1);
        low.b
            .if_then(second.0.cmp_unsigned(Cmp::Lt, first.0) | wins_tie, || {
                self.store(low, second);
                self.store(high, first);
            });
    }
}

/// What a thread knows. Indices are `i32`.
struct Block<'a, 'b> {
    b: &'b Builder<'b>,
    kernel: SortKernel,
    key: Elem,
    table: &'a dyn Fn(Val<'b>) -> Val<'b>,
    thread: Val<'b>,
    /// The block's place along the grid's `x`, and along its `y`.
    number: Val<'b>,
    row: Val<'b>,
}

impl<'b> Block<'_, 'b> {
    /// A bitonic sort of the rows in a tile, each padded to a power of two.
    fn sort_rows(&self) {
        let b = self.b;
        let length = self.index(Word::Length);
        let levels = -(length - 1).map("math.ctlz", &[]) + 32;
        let first_row = self.number * (self.int(TILE) >> levels);
        let row_and_column =
            |slot: Val<'b>| (first_row + (slot >> levels), slot & self.mask(levels));
        let lies_within = |row: Val<'b>, column: Val<'b>, end| {
            row.cmp(Cmp::Lt, self.index(Word::Rows)) & column.cmp(Cmp::Lt, end)
        };

        let tile = self.tile();
        for slot in self.slots() {
            let (row, column) = row_and_column(slot);
            let exists = lies_within(row, column, length);
            let key = self.keys(row).load_if(exists, column, b.int(self.key, -1));
            tile.store(slot, (key, column));
        }
        barrier(b);
        self.count_to(levels, |level| {
            self.count_to(level + 1, |step| {
                // Two sorted runs are merged by folding one back onto the other, and then halving
                // the distance.
                let bit = level - step;
                let is_fold = step.cmp(Cmp::Eq, 0);
                let distance = is_fold.select(self.mask(level + 1), self.int(1) << bit);
                for pair in self.slots().take(ROUNDS as usize / 2) {
                    let low = (pair >> bit << (bit + 1)) | (pair & self.mask(bit));
                    tile.order(low, low ^ distance);
                }
                barrier(b);
            });
        });
        for slot in self.slots() {
            let (row, column) = row_and_column(slot);
            b.if_then(lies_within(row, column, self.index(Word::Wanted)), || {
                let position = tile.positions.load(slot, 1);
                self.new_positions(row).store(column, position);
            });
        }
    }

    fn count(&self) {
        let b = self.b;
        let counts = self.shared("counts", Elem::I32, DIGITS);
        counts.store(self.thread, self.int(0));
        barrier(b);
        let keys = self.slots().map(|slot| self.key_in(slot)).collect_vec();
        for key in keys {
            fetch_add(counts, self.digit(key), self.int(1));
        }
        barrier(b);
        let count = counts.load(self.thread, 1);
        self.counts_of(self.thread).store(self.number, count);
    }

    fn scan(&self) {
        let b = self.b;
        let digit = self.number * DIGITS_IN_A_SCAN + self.warp();
        let counts = self.counts_of(digit);
        let tiles = self.tiles();
        let range = [self.int(0), tiles, self.int(WARP * COUNTS_AT_ONCE)];
        let total = b.for_loop(range, &[self.int(0)], |first, earlier| {
            let own = (0..COUNTS_AT_ONCE).map(|k| first + self.lane() * COUNTS_AT_ONCE + k);
            let own = own.collect_vec();
            let load =
                |&tile: &Val<'b>| counts.load_if(tile.cmp(Cmp::Lt, tiles), tile, self.int(0));
            let loaded = own.iter().map(load).collect_vec();
            let sum = loaded.iter().fold(self.int(0), |sum, &count| sum + count);
            let through = earlier[0] + self.running_sum_in_warp(sum);
            let mut before = through - sum;
            for (tile, count) in izip!(own, loaded) {
                b.if_then(tile.cmp(Cmp::Lt, tiles), || counts.store(tile, before));
                before = before + count;
            }
            vec![shuffle(through, Lane::Numbered(self.int(WARP - 1)))]
        });
        b.if_then(self.lane().cmp(Cmp::Eq, 0), || {
            self.totals().store(digit, total[0]);
        });
    }

    /// The tile is first sorted by digit in shared memory, so that neighbouring threads store to
    /// neighbouring places.
    fn place(&self) {
        let b = self.b;
        let counts = self.shared("counts", Elem::I32, WARPS * DIGITS);
        for warp in 0..WARPS {
            counts.store(self.thread + warp * DIGITS, self.int(0));
        }
        barrier(b);

        // Each warp takes a stretch of the tile, in order, and has a count of each digit.
        let first = self.warp() * (ROUNDS * WARP) + self.lane();
        let slots = (0..ROUNDS).map(|round| first + round * WARP);
        let entries = slots.map(|slot| (self.key_in(slot), self.position_in(slot)));
        let entries = entries.collect_vec();
        let counter = |key| self.warp() * DIGITS + self.digit(key);
        let rank = |&(key, _): &(Val<'b>, Val<'b>)| self.rank_in_warp(counts, counter(key));
        let ranks = entries.iter().map(rank).collect_vec();
        barrier(b);

        let distances = self.settle(counts);
        barrier(b);
        let tile = self.tile();
        for (entry, rank) in izip!(entries, ranks) {
            tile.store(counts.load(counter(entry.0), 1) + rank, entry);
        }
        barrier(b);

        let new_keys = self.row_of(Word::NewKeys, self.key, self.row, self.word(Word::Length));
        for slot in self.slots() {
            let (key, position) = tile.load(slot);
            let place = distances.load(self.digit(key), 1) + slot;
            let is_wanted = place.cmp(Cmp::Lt, self.index(Word::Wanted));
            b.if_then(self.exists(slot) & is_wanted, || {
                self.new_positions(self.row).store(place, position);
                b.if_then(self.is_given(Word::NewKeys), || new_keys.store(place, key));
            });
        }
    }

    /// How many keys with the same `counter` this warp has met before this lane's. It counts them
    /// all. The low bits of `counter` are the digit.
    fn rank_in_warp(&self, counts: Shared<'b>, counter: Val<'b>) -> Val<'b> {
        let agreeing = |bit: u32| {
            let is_set = (counter & (1i64 << bit)).cmp(Cmp::Ne, 0);
            let set = ballot(is_set);
            is_set.select(set, set ^ -1)
        };
        let peers = (0..DIGIT_BITS).fold(self.int(-1), |peers, bit| peers & agreeing(bit));
        let leader = -peers.map("math.ctlz", &[]) + 31;
        let earlier = self.b.if_else(
            self.lane().cmp(Cmp::Eq, leader),
            || vec![fetch_add(counts, counter, peers.map("math.ctpop", &[]))],
            || vec![self.int(0)],
        );
        let lower = (peers & self.mask(self.lane())).map("math.ctpop", &[]);
        shuffle(earlier[0], Lane::Numbered(leader)) + lower
    }

    /// Turns each warp's count of each digit into the slot where those keys start. Returns, for
    /// each digit, how far a key's place in the row is past its slot. A thread sees to one digit.
    fn settle(&self, counts: Shared<'b>) -> Shared<'b> {
        let digit = self.thread;
        let of_warp = |warp| counts.load(digit + warp * DIGITS, 1);
        let in_warps = (0..WARPS).map(of_warp).collect_vec();
        let in_tile = in_warps.iter().fold(self.int(0), |sum, &count| sum + count);
        let first_slot = self.sum_before("slots", in_tile);
        let mut slot = first_slot;
        for (warp, count) in izip!(0i64.., in_warps) {
            counts.store(digit + warp * DIGITS, slot);
            slot = slot + count;
        }

        let of_lesser_digits = self.sum_before("places", self.totals().load(digit));
        let in_earlier_tiles = self.counts_of(digit).load(self.number);
        let distances = self.shared("distances", Elem::I32, DIGITS);
        distances.store(digit, of_lesser_digits + in_earlier_tiles - first_slot);
        distances
    }

    /// The sum over the block's earlier threads. Each use needs a `name` of its own.
    fn sum_before(&self, name: &str, value: Val<'b>) -> Val<'b> {
        let through = self.running_sum_in_warp(value);
        let totals = self.shared(name, Elem::I32, WARPS);
        let is_last = self.lane().cmp(Cmp::Eq, WARP - 1);
        self.b
            .if_then(is_last, || totals.store(self.warp(), through));
        barrier(self.b);
        (0..WARPS - 1).fold(through - value, |sum, warp| {
            let is_earlier = self.warp().cmp(Cmp::Gt, warp);
            sum + is_earlier.select(totals.load(self.int(warp), 1), 0)
        })
    }

    /// The sum over this lane and those below it.
    fn running_sum_in_warp(&self, value: Val<'b>) -> Val<'b> {
        let distances = (0..WARP.ilog2()).map(|bit| 1i64 << bit);
        distances.fold(value, |sum, distance| {
            let below = shuffle(sum, Lane::Below(distance));
            sum + self.lane().cmp(Cmp::Ge, distance).select(below, 0)
        })
    }

    /// The slots of a tile that this thread has, when neighbouring threads have neighbouring ones.
    fn slots(&self) -> impl Iterator<Item = Val<'b>> {
        (0..ROUNDS).map(|round| self.thread + round * THREADS)
    }

    fn column(&self, slot: Val<'b>) -> Val<'b> {
        self.number * TILE + slot
    }

    fn exists(&self, slot: Val<'b>) -> Val<'b> {
        self.column(slot).cmp(Cmp::Lt, self.index(Word::Length))
    }

    fn key_in(&self, slot: Val<'b>) -> Val<'b> {
        let greatest = self.b.int(self.key, -1);
        (self.keys(self.row)).load_if(self.exists(slot), self.column(slot), greatest)
    }

    fn position_in(&self, slot: Val<'b>) -> Val<'b> {
        let positions = self.row_of(
            Word::Positions,
            Elem::I32,
            self.row,
            self.word(Word::Length),
        );
        let has_moved = self.is_given(Word::Positions) & self.exists(slot);
        positions.load_if(has_moved, self.column(slot), self.column(slot))
    }

    fn digit(&self, key: Val<'b>) -> Val<'b> {
        let shift = self.word(Word::Shift).resize(self.key, false);
        key.shr_unsigned(shift).resize(Elem::I32, false) & (DIGITS - 1)
    }

    fn tiles(&self) -> Val<'b> {
        (self.index(Word::Length) + (TILE - 1)) / TILE
    }

    fn keys(&self, row: Val<'b>) -> Row<'b> {
        self.row_of(Word::Keys, self.key, row, self.word(Word::KeyStride))
    }

    fn new_positions(&self, row: Val<'b>) -> Row<'b> {
        let stride = self.word(Word::NewPositionStride);
        self.row_of(Word::NewPositions, Elem::I32, row, stride)
    }

    /// One for each tile of the block's row.
    fn counts_of(&self, digit: Val<'b>) -> Row<'b> {
        let stride = self.tiles().resize(Elem::I64, false);
        self.row_of(Word::Counts, Elem::I32, self.row * DIGITS + digit, stride)
    }

    /// One for each digit.
    fn totals(&self) -> Row<'b> {
        self.row_of(Word::Totals, Elem::I32, self.row, self.b.i64(DIGITS))
    }

    fn row_of(&self, array: Word, elem: Elem, row: Val<'b>, stride: Val<'b>) -> Row<'b> {
        let first = row.resize(Elem::I64, false) * stride;
        let start = global_pointer(self.word(array)).offset(elem, first);
        Row { start, elem }
    }

    fn tile(&self) -> Tile<'b> {
        Tile {
            keys: self.shared("keys", self.key, TILE),
            positions: self.shared("positions", Elem::I32, TILE),
        }
    }

    fn shared(&self, name: &str, elem: Elem, len: i64) -> Shared<'b> {
        let name = format!("{}_{name}", self.kernel.name());
        let start = variable(self.b, &name, SHARED, len * elem.bytes());
        Shared { start, elem }
    }

    fn word(&self, word: Word) -> Val<'b> {
        (self.table)(self.b.i64(word as i64))
    }

    fn index(&self, word: Word) -> Val<'b> {
        self.word(word).resize(Elem::I32, false)
    }

    fn is_given(&self, address: Word) -> Val<'b> {
        self.word(address).cmp(Cmp::Ne, 0)
    }

    fn warp(&self) -> Val<'b> {
        self.thread >> i64::from(WARP.ilog2())
    }

    fn lane(&self) -> Val<'b> {
        self.thread & (WARP - 1)
    }

    fn int(&self, value: i64) -> Val<'b> {
        self.b.int(Elem::I32, value)
    }

    /// The number whose low `bits` are set.
    fn mask(&self, bits: Val<'b>) -> Val<'b> {
        (self.int(1) << bits) - 1
    }

    fn count_to(&self, end: Val<'b>, body: impl FnOnce(Val<'b>)) {
        self.b
            .for_loop([self.int(0), end, self.int(1)], &[], |number, _| {
                body(number);
                Vec::new()
            });
    }
}

/// Adds to an element atomically, and gives what it was.
fn fetch_add<'b>(array: Shared<'b>, at: Val<'b>, value: Val<'b>) -> Val<'b> {
    const ADD: i64 = 1;
    const MONOTONIC: i64 = 2;
    let b = value.b;
    let attrs = [
        ("bin_op", b.int_attr(Elem::I64, ADD)),
        ("ordering", b.int_attr(Elem::I64, MONOTONIC)),
    ];
    let pointer = array.start.offset(array.elem, at);
    b.value("llvm.atomicrmw", &[pointer, value], value.ty, &attrs)
}
