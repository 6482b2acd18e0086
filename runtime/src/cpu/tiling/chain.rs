//! The jobs that one device holds back, and the buffers that they tie up.

use irc_ir::schedule::{OperandId, Walk};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::Address;
use crate::cpu::code::Function;
use crate::cpu::job::Job;

/// A chain holds at most this many jobs…
const MOST_JOBS: usize = 2048;
/// …which go over the largest of their boxes at most this many times.
const MOST_PASSES: i64 = 128;

/// A job is small beside one that has this many times its points.
pub(super) const SMALL: i64 = 64;

/// A load that reads each element of its buffer more often than this is a broadcast.
const MOST_LOCAL_READS: i64 = 2;

/// A scan, a scatter or a reduction to one value cannot be cut into tiles, but may run whole within
/// one if it is no more work than this.
const SMALL_WORK: i64 = 1 << 21;

#[derive(Clone, Default)]
pub(super) struct Chain {
    pub jobs: Vec<Job>,
    /// Small jobs that wait for all of those, and that none of those waits for: what is left of a
    /// sum once its rows are folded, and whatever records the result.
    pub epilogue: Vec<Job>,
    buffers: Buffers,
    epilogue_buffers: Buffers,
    /// The buffers that hold the results of the rows of large reductions.
    folded: FxHashSet<Address>,
    /// The buffers that a job broadcasts.
    broadcast: FxHashSet<Address>,
    points: i64,
    most_points: i64,
}

impl Chain {
    pub fn push(&mut self, job: Job) {
        let points = job.function.points(&job.words);
        self.buffers.record(&job);
        if !self.is_small(points) {
            let stores = job.function.kernel.stores.iter();
            let folds = stores.filter(|store| store.per_row);
            self.folded
                .extend(folds.map(|store| job.buffer(store.access.operand)));
        }
        let kernel = &job.function.kernel;
        let region = job.region();
        for load in kernel.loads() {
            let reads = region.intersect(&load.guard).volume();
            if reads > MOST_LOCAL_READS * kernel.operands[load.operand].len {
                self.broadcast.insert(job.buffer(load.operand));
            }
        }
        self.points += points;
        self.most_points = self.most_points.max(points);
        self.jobs.push(job);
    }

    pub fn defer(&mut self, job: Job) {
        self.epilogue_buffers.record(&job);
        self.epilogue.push(job);
    }

    pub fn is_full(&self) -> bool {
        self.jobs.len() + self.epilogue.len() >= MOST_JOBS
            || self.points >= MOST_PASSES * self.most_points
    }

    pub fn is_small(&self, points: i64) -> bool {
        SMALL * points <= self.most_points
    }

    pub fn broadcasts(&self, buffer: Address) -> bool {
        self.broadcast.contains(&buffer)
    }

    pub fn writes(&self, buffer: Address) -> bool {
        self.buffers.is_written(buffer) || self.epilogue_buffers.is_written(buffer)
    }

    /// Whether a job writes the buffer that holds `address`.
    pub fn writes_near(&self, address: Address) -> bool {
        self.buffers_at(address).any(|buffer| self.writes(buffer))
    }

    /// The jobs' buffers that hold `address`.
    pub fn buffers_at(&self, address: Address) -> impl Iterator<Item = Address> {
        let buffers = self.buffers.0.iter().chain(&self.epilogue_buffers.0);
        buffers
            .filter(move |(start, usage)| address.0.wrapping_sub(start.0) < usage.bytes as u64)
            .map(|(&start, _)| start)
    }

    /// Whether work that reads `buffer`, and perhaps writes it, must follow one of these jobs.
    pub fn holds_up(&self, buffer: Address, is_written: bool) -> bool {
        self.buffers.hold_up(buffer, is_written) || self.epilogue_holds_up(buffer, is_written)
    }

    pub fn epilogue_holds_up(&self, buffer: Address, is_written: bool) -> bool {
        self.epilogue_buffers.hold_up(buffer, is_written)
    }

    pub fn points(&self) -> i64 {
        self.points
    }

    /// Where a job can go, given what it must run after.
    pub fn turn_of(&self, job: &Job) -> Turn {
        let kernel = &job.function.kernel;
        let follows_epilogue = self.epilogue_buffers.conflict_with(job);
        if !self.is_small(job.function.points(&job.words)) {
            return if follows_epilogue {
                Turn::InNextChain
            } else {
                Turn::InTiles
            };
        }
        if !follows_epilogue && !self.buffers.conflict_with(job) {
            return Turn::Now;
        }
        let is_folded = |operand| self.folded.contains(&job.buffer(operand));
        let suits_tiles = kernel.walk == Walk::Parallel
            || (fits_a_tile(&job.function, &job.words) && !kernel.operands.ids().any(is_folded));
        if suits_tiles && !follows_epilogue {
            Turn::InTiles
        } else {
            Turn::InEpilogue
        }
    }
}

pub(super) enum Turn {
    /// Before all that is held back. A loop's clock thus runs ahead of its fields, and a branch on
    /// it need not wait for them.
    Now,
    InTiles,
    InEpilogue,
    InNextChain,
}

/// Whether a call may run whole within one tile.
pub(super) fn fits_a_tile(function: &Function, words: &[i64]) -> bool {
    function.kernel.walk.parts() == 1 && function.work(words) <= SMALL_WORK
}

/// The buffers of some jobs.
#[derive(Clone, Default)]
struct Buffers(FxHashMap<Address, Usage>);

#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: usize,
    is_written: bool,
}

impl Buffers {
    fn record(&mut self, job: &Job) {
        let operands = &job.function.kernel.operands;
        for operand in operands.ids() {
            let usage = self.0.entry(job.buffer(operand)).or_default();
            usage.bytes = usage.bytes.max(operands[operand].bytes());
            usage.is_written |= operand.is_stored();
        }
    }

    fn is_written(&self, buffer: Address) -> bool {
        self.0.get(&buffer).is_some_and(|usage| usage.is_written)
    }

    fn hold_up(&self, buffer: Address, is_written: bool) -> bool {
        let usage = self.0.get(&buffer);
        usage.is_some_and(|usage| usage.is_written || is_written)
    }

    /// Whether `job` must run after one of those jobs.
    fn conflict_with(&self, job: &Job) -> bool {
        let waits = |operand: OperandId| self.hold_up(job.buffer(operand), operand.is_stored());
        job.function.kernel.operands.ids().any(waits)
    }
}
