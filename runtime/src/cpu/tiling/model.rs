//! Chooses how many jobs share a sweep, and its tiles, for the least cost.
//!
//! Tiles that fit a core's own cache are the fastest to compute, but larger ones in its share of
//! the last level take more steps at a time, and make longer runs. Both are tried. No choice made
//! here can change a result.

use irc_ir::Shape;
use itertools::{Itertools, chain, iproduct};

use super::demand::{Demand, Extent};
use super::sweep::{ROW_UNIT, Tiling};
use crate::cpu::host::Host;
use crate::cpu::job::Job;

/// The share of the cache that tiles may fill.
const FILL: f64 = 0.75;

/// Kernels may compute two planes at once.
const THINNEST: i64 = 2;

/// A sweep must cost at most this share of its jobs on their own. Those find some of their data in
/// cache, and their threads never wait for each other.
const WORTHWHILE_SHARE: f64 = 0.85;

pub(super) struct Model {
    pub host: Host,
    /// Whether a sweep takes all the jobs that it can, whatever that costs.
    pub is_forced: bool,
}

impl Model {
    /// How many of the first jobs share a sweep, and its tiles, unless the first is better run alone.
    pub fn choose(&self, jobs: &[Job]) -> Option<(usize, Tiling)> {
        if self.is_forced {
            return Some((jobs.len(), self.best_tiling(&Demand::of(jobs))?.1));
        }
        // Each length is half as long again as the last, and ends where the first job's kernel
        // comes round if it does.
        let repeats = |&count: &usize| {
            jobs.get(count)
                .is_none_or(|next| std::sync::Arc::ptr_eq(&next.function, &jobs[0].function))
        };
        let step = (1..=jobs.len()).find(repeats).unwrap_or(jobs.len());
        let longer = |&count: &usize| {
            let next = if count < step {
                (count * 3 / 2).max(count + 1).min(step)
            } else {
                (count * 5 / 4 + 1).next_multiple_of(step)
            };
            (count < jobs.len()).then_some(next.min(jobs.len()))
        };
        let byte_cost = self.untiled_byte_cost(jobs);
        // The cost of a job on its own, which says how much of the chain a sweep has got through.
        let alone = jobs
            .iter()
            .map(|job| Demand::of(std::slice::from_ref(job)).untiled_cost(byte_cost))
            .collect_vec();
        let mut least_cost = WORTHWHILE_SHARE;
        let mut best = 1;
        for count in std::iter::successors(Some(1), longer).skip(1) {
            let Some((cost, _)) = self.best_tiling(&Demand::of(&jobs[..count])) else {
                continue;
            };
            let relative = cost / alone[..count].iter().sum::<f64>();
            if relative < least_cost {
                least_cost = relative;
                best = count;
            } else if count > 2 * best.max(step) {
                break;
            }
        }
        // Sweeps of equal lengths leave no short one at the end.
        let sweeps = jobs.len().div_ceil(best);
        let even = jobs.len().div_ceil(sweeps).next_multiple_of(step);
        let count = if best < step {
            best
        } else {
            even.min(jobs.len())
        };
        let (_, tiling) = self.best_tiling(&Demand::of(&jobs[..count]))?;
        (count > 1).then_some((count, tiling))
    }

    /// Arrays that all fit in the last level of cache stay there with no tiles.
    fn untiled_byte_cost(&self, jobs: &[Job]) -> f64 {
        let buffers = jobs.iter().flat_map(|job| {
            let operands = &job.function.kernel.operands;
            (operands.ids()).map(|operand| (job.buffer(operand), operands[operand].bytes()))
        });
        let buffers = buffers.unique_by(|&(buffer, _)| buffer);
        let bytes: usize = buffers.map(|(_, bytes)| bytes).sum();
        let last_level = self.host.last_level();
        match bytes <= last_level.bytes.saturating_mul(self.host.threads) {
            true => last_level.cost,
            false => 1.0,
        }
    }

    fn best_tiling(&self, demand: &Demand) -> Option<(f64, Tiling)> {
        let waves = (0..demand.axes.len())
            .filter(|&axis| !demand.axes[axis].is_row && !demand.axes[axis].is_whole)
            .map(Some)
            .chain([None]);
        let host = &self.host;
        let has_whole_axis = demand.axes.iter().any(|axis| axis.is_whole);
        let staged = (has_whole_axis && host.threads > 1).then_some(host.threads as i64);
        let last_level = host.last_level();
        let levels = [(host.cache_bytes, 0.0), (last_level.bytes, last_level.cost)];
        let candidate = |(wave, stages, (bytes, byte_cost))| {
            let room = FILL * bytes as f64;
            let tiling = self.fit(demand, wave, stages, room);
            let byte_cost = if demand.footprint(&tiling) <= room {
                byte_cost
            } else {
                self.is_forced.then_some(f64::INFINITY)?
            };
            let cost = demand.cost(&tiling, host.threads as i64);
            Some((cost + byte_cost * demand.untiled_traffic, tiling))
        };
        let candidates = iproduct!(waves, chain([1], staged), levels).filter_map(candidate);
        candidates.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Cuts ever more columns, along the axis where that is cheapest, until a tile needs no more
    /// than `room` and they go round the threads evenly. Then thickens the tiles for as long as
    /// that pays.
    fn fit(&self, demand: &Demand, wave: Option<usize>, stages: i64, room: f64) -> Tiling {
        let mut tiling = Tiling {
            wave: wave.map(|axis| (axis, THINNEST)),
            columns: Shape::from_elem(1, demand.axes.len()),
            stages,
        };
        let cost = |tiling: &Tiling| demand.cost(tiling, self.host.threads as i64);
        let fits = |tiling: &Tiling| demand.footprint(tiling) <= room;
        loop {
            let finer = (0..demand.axes.len())
                .filter(|&axis| Some(axis) != wave && !demand.axes[axis].is_whole)
                .filter_map(|axis| {
                    let mut finer = tiling.clone();
                    let Extent { len, is_row, .. } = demand.axes[axis];
                    finer.columns[axis] += 1 + finer.columns[axis] / 8;
                    let most = if is_row { len / ROW_UNIT } else { len };
                    (finer.columns[axis] <= most).then_some(finer)
                });
            let footprint = demand.footprint(&tiling);
            let now = demand.cost(&tiling, 1);
            let price = |finer: &Tiling| {
                (demand.cost(finer, 1) - now) / (footprint - demand.footprint(finer)).max(1e-9)
            };
            match finer.min_by(|a, b| price(a).total_cmp(&price(b))) {
                Some(finer) if !fits(&tiling) || cost(&finer) < cost(&tiling) => tiling = finer,
                _ => break,
            }
        }
        while let Some((axis, thickness)) = tiling.wave {
            let thicker = Tiling {
                wave: Some((axis, 2 * thickness)),
                ..tiling.clone()
            };
            if !fits(&thicker) || cost(&thicker) >= cost(&tiling) {
                break;
            }
            tiling = thicker;
        }
        tiling
    }
}
