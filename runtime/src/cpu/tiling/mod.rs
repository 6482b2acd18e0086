//! Time tiling: launches on large arrays are held back, and then run together tile by tile, so that each finds in cache
//! what the one before has just written.
//!
//! Nothing is computed twice and no buffer is added. Each launch's tiles are *skewed*, moved back by just enough that
//! all they depend on has been done ([`skew`]); a cache model picks how many launches share a sweep, and the tile
//! ([`model`]); threads take columns of tiles, each a little behind its neighbour ([`sweep`]). Only the order of the
//! points changes, so the bits do not. It knows nothing of loops: any run of launches will do.

mod model;
mod skew;
mod sweep;
mod touch;

use irc_ir::schedule::Walk;

use self::model::Model;
use super::host::Host;
use super::program::{Job, Routine};
use super::spread;
use super::workers::Workers;
use crate::backend::DeviceId;

/// The most launches that one device holds back.
const LONGEST_CHAIN: usize = 480;

/// A reduction, scan or scatter cannot be cut into tiles, but may run whole within one if it is no more work than this.
const SMALL_WORK: i64 = 1 << 21;

pub(super) struct Tiler {
    /// One for each device. They are independent, since an exchange runs them all first.
    chains: Vec<Vec<Job>>,
    /// The bytes of the largest operand in any of them.
    largest: usize,
    /// A chain starts at a launch that touches more bytes than this.
    threshold: Option<usize>,
    model: Model,
}

impl Tiler {
    pub fn new(devices: usize, host: &Host, time_tile: Option<u32>) -> Self {
        let threshold = match time_tile {
            None => Some(host.cache_bytes.saturating_mul(host.threads)),
            Some(0 | 1) => None,
            Some(_) => Some(0),
        };
        Self { chains: vec![Vec::new(); devices], largest: 0, threshold, model: Model::new(host, time_tile.is_some()) }
    }

    pub fn held_back(&self) -> usize {
        self.largest
    }

    pub fn wants(&self, routine: &Routine, words: &[i64]) -> bool {
        let Some(threshold) = self.threshold else { return false };
        match &routine.kernel.walk {
            Walk::Parallel => {
                let point: usize = routine.kernel.operands.iter().map(|layout| layout.dtype.size()).sum();
                self.largest > 0 || (routine.points(words) as usize).saturating_mul(point) > threshold
            }
            Walk::Reduce { parts: 2.., .. } => false,
            _ => self.largest > 0 && (1..=SMALL_WORK).contains(&routine.work(words)),
        }
    }

    pub fn push(&mut self, device: DeviceId, job: Job, workers: &mut Workers) {
        self.largest =
            job.routine.kernel.operands.iter().map(|layout| layout.bytes()).fold(self.largest.max(1), usize::max);
        self.chains[device.0].push(job);
        if self.chains[device.0].len() == LONGEST_CHAIN {
            self.flush(workers);
        }
    }

    pub fn flush(&mut self, workers: &mut Workers) {
        if std::mem::take(&mut self.largest) == 0 {
            return;
        }
        for chain in &mut self.chains {
            let mut rest = &chain[..];
            while let [first, ..] = rest {
                let done = match self.model.next_sweep(rest) {
                    Some(sweep) => sweep.run(workers),
                    None => {
                        spread::run(&first.routine, &first.words, self.model.cache_bytes, workers);
                        1
                    }
                };
                rest = &rest[done..];
            }
            chain.clear();
        }
    }
}
