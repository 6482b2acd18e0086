//! Time tiling: launches on large arrays are held back, and then run together tile by tile, so that
//! each finds in cache what the one before has just written.
//!
//! Nothing is computed twice and no buffer is added. Each launch's tiles are *skewed*, moved back
//! by just enough that all they depend on has been done ([`skew`]); a cache model picks how many
//! launches share a sweep, and the tile ([`model`]); threads take columns of tiles, each a little
//! behind its neighbour ([`sweep`]). Only the order of the points changes, so the bits do not. It
//! knows nothing of loops: any run of launches will do.
//!
//! A reduction is cut only between its rows. Small launches that go on from its results wait until
//! the tiles are done, so they end a sweep only if a large launch needs them ([`chain`]). A halo
//! exchange runs only the [`edges`] of the launches before it.

mod axis;
mod chain;
mod demand;
mod edges;
mod inspect;
mod model;
mod planner;
mod skew;
mod sweep;
mod touch;

use irc_ir::schedule::{Layout, Walk};

use self::chain::{Chain, Turn, fits_a_tile};
pub(super) use self::edges::Claim;
use self::edges::Edges;
use self::model::Model;
use self::planner::Planner;
use super::code::Function;
use super::host::Host;
use super::job::Job;
use super::spread;
use super::workers::Workers;
use crate::backend::{Address, DeviceId, Sweeps};

/// Keeping track of a point source or a receiver pays on a grid of this many bytes for each.
const BYTES_A_POINT: usize = 256 << 10;
/// No more than this many are followed in one launch.
const MOST_POINTS: usize = 128;

/// Edges run untiled, so they may be at most one part in this many of their chain.
const CHAIN_OVER_EDGES: i64 = 3;

pub(super) struct Tiler {
    /// One for each device. They are independent, since an exchange first runs what it needs of all.
    chains: Vec<Chain>,
    /// The bytes of the largest operand in any of them.
    largest: usize,
    /// A chain or a sweep starts at a launch that touches more bytes than this.
    threshold: Option<usize>,
    planner: Planner,
    pub sweeps: Sweeps,
}

impl Tiler {
    pub fn new(devices: usize, host: &Host, time_tile: Option<u32>) -> Self {
        let threshold = match time_tile {
            None => Some(host.cache_bytes.saturating_mul(host.threads)),
            Some(0 | 1) => None,
            Some(_) => Some(0),
        };
        Self {
            chains: vec![Chain::default(); devices],
            largest: 0,
            threshold,
            planner: Planner::new(Model {
                host: *host,
                is_forced: time_tile.is_some(),
            }),
            sweeps: Sweeps::default(),
        }
    }

    pub fn held_back(&self) -> usize {
        self.largest
    }

    /// Whether the buffer that holds `address` has yet to be written.
    pub fn owes(&self, device: DeviceId, address: Address) -> bool {
        self.chains[device.0].writes_near(address)
    }

    /// Whether work that reads `buffer`, and perhaps writes it, must wait for what is held back.
    pub fn holds_up(&self, device: DeviceId, buffer: Address, is_written: bool) -> bool {
        self.chains[device.0].holds_up(buffer, is_written)
    }

    /// Whether many tiles will read each element of the buffer.
    pub fn broadcasts(&self, device: DeviceId, buffer: Address) -> bool {
        self.chains[device.0].broadcasts(buffer)
    }

    pub fn wants(&self, device: DeviceId, function: &Function, words: &[i64]) -> bool {
        if self.threshold.is_none() {
            return false;
        }
        let kernel = &function.kernel;
        let points = function.points(words);
        // No tile would come to a fold over nothing, which still stores its initial value.
        if points == 0 && kernel.walk != Walk::Parallel {
            return false;
        }
        if kernel.is_tileable() {
            return self.largest > 0 || self.overflows_caches(function, words);
        }
        self.largest > 0 && (fits_a_tile(function, words) || self.chains[device.0].is_small(points))
    }

    fn overflows_caches(&self, function: &Function, words: &[i64]) -> bool {
        let bytes = (function.points(words) as usize).saturating_mul(function.footprint);
        self.threshold.is_some_and(|threshold| bytes > threshold)
    }

    pub fn push(&mut self, device: DeviceId, job: Job, workers: &mut Workers) {
        match self.chains[device.0].turn_of(&job) {
            Turn::Now => return self.run_alone(&job, workers),
            Turn::InTiles => self.hold(device, job),
            Turn::InEpilogue => self.chains[device.0].defer(job),
            Turn::InNextChain => {
                self.flush(workers);
                self.hold(device, job);
            }
        }
        if self.chains[device.0].is_full() {
            self.flush(workers);
        }
    }

    fn hold(&mut self, device: DeviceId, job: Job) {
        let chain = &mut self.chains[device.0];
        let points = job.function.points(&job.words);
        // One slot of a stack of fields is no larger than a field.
        let touched = |layout: &Layout| {
            layout
                .bytes()
                .min(2 * points as usize * layout.dtype.size())
        };
        self.largest = job
            .function
            .kernel
            .operands
            .iter()
            .map(touched)
            .fold(self.largest.max(1), usize::max);
        let most = if self.planner.model.is_forced {
            MOST_POINTS
        } else {
            (self.largest / BYTES_A_POINT).clamp(1, MOST_POINTS)
        };
        inspect::localise(job, chain, most as i64)
            .into_iter()
            .for_each(|part| chain.push(part));
    }

    /// Runs all that must come before the claims.
    pub fn make_way(&mut self, claims: &[Claim], workers: &mut Workers) {
        for device in 0..self.chains.len() {
            let chain = &mut self.chains[device];
            let are_thin = |edges: &Edges| {
                self.planner.model.is_forced || CHAIN_OVER_EDGES * edges.points() <= chain.points()
            };
            let Some(edges) = Edges::of(chain, claims).filter(are_thin) else {
                return self.flush(workers);
            };
            edges.remove_from(chain);
            for job in &edges.jobs {
                self.run_alone(job, workers);
            }
        }
    }

    pub fn flush(&mut self, workers: &mut Workers) {
        if std::mem::take(&mut self.largest) == 0 {
            return;
        }
        for device in 0..self.chains.len() {
            let chain = std::mem::take(&mut self.chains[device]);
            let mut rest = &chain.jobs[..];
            while let [first, ..] = rest {
                let may_start = self.overflows_caches(&first.function, &first.words);
                let done = match may_start.then(|| self.planner.next_sweep(rest)).flatten() {
                    Some(sweep) => {
                        sweep.run(rest, workers);
                        self.sweeps.count += 1;
                        self.sweeps.launches += sweep.jobs as u64;
                        sweep.jobs
                    }
                    None => {
                        self.run_alone(first, workers);
                        1
                    }
                };
                rest = &rest[done..];
            }
            for job in &chain.epilogue {
                self.run_alone(job, workers);
            }
        }
    }

    fn run_alone(&self, job: &Job, workers: &mut Workers) {
        let cache_bytes = self.planner.model.host.cache_bytes;
        spread::run(&job.function, &job.words, cache_bytes, workers);
    }
}
