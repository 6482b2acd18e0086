//! Chooses how many jobs share a sweep, and its tiles, for the least traffic between a core's cache and what lies beyond.
//!
//! All costs are in bytes of such traffic. No choice made here can change a result.

use std::hash::{Hash, Hasher};

use irc_ir::{IndexBox, Interval, Shape};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHasher};

use super::skew::Skews;
use super::sweep::{ROW_UNIT, Sweep, Tiling};
use super::touch::{Axis, Touch};
use crate::backend::Address;
use crate::cpu::host::Host;
use crate::cpu::program::Job;

/// The share of the cache that tiles may fill.
const FILL: f64 = 0.75;
/// Entering a kernel.
const CALL_COST: f64 = 1000.0;
/// Starting on a row of a kernel's box.
const ROW_COST: f64 = 40.0;
/// Starting on a run of memory, before the prefetcher has noticed.
const STREAM_COST: f64 = 1500.0;
/// A unit of a routine's weight.
const WORK_COST: f64 = 0.05;

/// The most choices that are remembered.
const MEMORY: usize = 256;

pub(super) struct Model {
    pub cache_bytes: usize,
    threads: i64,
    /// Whether a sweep takes all the jobs that it can, whatever that costs.
    pub is_forced: bool,
    /// By a digest of the chain: a loop brings the same ones again and again.
    chosen: FxHashMap<u64, Option<(usize, Tiling)>>,
}

impl Model {
    pub fn new(host: &Host, is_forced: bool) -> Self {
        Self { cache_bytes: host.cache_bytes, threads: host.threads as i64, is_forced, chosen: FxHashMap::default() }
    }

    /// A sweep over the first two or more jobs, unless the first is better run alone.
    pub fn next_sweep<'a>(&mut self, jobs: &'a [Job]) -> Option<Sweep<'a>> {
        let jobs = &jobs[..compatible(jobs)];
        if jobs.len() < 2 {
            return None;
        }
        if self.chosen.len() == MEMORY {
            self.chosen.clear();
        }
        let key = digest(jobs);
        if !self.chosen.contains_key(&key) {
            self.chosen.insert(key, self.choose(jobs));
        }
        let (count, tiling) = self.chosen[&key].as_ref()?;
        let jobs = jobs.get(..*count)?;
        let touches = jobs.iter().map(Touch::all).collect_vec();
        let axes = Axis::all(jobs, &touches);
        let mut skews = axes.iter().map(Skews::new).collect_vec();
        for (job, touches) in izip!(jobs, &touches) {
            skews.iter_mut().for_each(|skews| drop(skews.push(job, touches)));
        }
        // Two axes must not cut one dimension of a job.
        let is_sound = (0..jobs.len()).all(|job| axes.iter().filter_map(|axis| axis.job_dims[job]).all_unique());
        (is_sound && tiling.columns.len() == axes.len()).then(|| Sweep::new(jobs, &skews, tiling))
    }

    fn choose(&self, jobs: &[Job]) -> Option<(usize, Tiling)> {
        if self.is_forced {
            return Some((jobs.len(), self.best_tiling(&Demand::of(jobs))?.1));
        }
        // Each length is half as long again as the last, and ends where the first job's kernel comes round if it does.
        let repeats =
            |&count: &usize| jobs.get(count).is_none_or(|next| std::sync::Arc::ptr_eq(&next.routine, &jobs[0].routine));
        let step = (1..=jobs.len()).find(repeats).unwrap_or(jobs.len());
        let longer = |&count: &usize| {
            let next = if count < step {
                (count * 3 / 2).max(count + 1).min(step)
            } else {
                (count * 5 / 4 + 1).next_multiple_of(step)
            };
            (count < jobs.len()).then_some(next.min(jobs.len()))
        };
        // The cost of a job on its own, which says how much of the chain a sweep has got through.
        let alone = jobs.iter().map(|job| Demand::of(std::slice::from_ref(job)).least_cost()).collect_vec();
        let mut best = (1.0, 1);
        for count in std::iter::successors(Some(1), longer).skip(1) {
            let Some((cost, _)) = self.best_tiling(&Demand::of(&jobs[..count])) else { continue };
            let relative = cost / alone[..count].iter().sum::<f64>();
            if relative < best.0 {
                best = (relative, count);
            } else if count > 2 * best.1.max(step) {
                break;
            }
        }
        // Sweeps of equal lengths leave no short one at the end.
        let count = if best.1 < step {
            best.1
        } else {
            jobs.len().div_ceil(jobs.len().div_ceil(best.1)).next_multiple_of(step).min(jobs.len())
        };
        Some((count, self.best_tiling(&Demand::of(&jobs[..count])).filter(|_| count > 1)?.1))
    }

    fn best_tiling(&self, demand: &Demand) -> Option<(f64, Tiling)> {
        let waves = (0..demand.axes.len()).filter(|&axis| !demand.axes[axis].is_row).map(Some).chain([None]);
        let fitted =
            waves.map(|wave| self.fit(demand, wave)).filter(|tiling| self.is_forced || self.fits(demand, tiling));
        let ranked = fitted.map(|tiling| (!self.fits(demand, &tiling), demand.cost(&tiling, self.threads), tiling));
        ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, cost, tiling)| (cost, tiling))
    }

    fn fits(&self, demand: &Demand, tiling: &Tiling) -> bool {
        demand.footprint(tiling) <= FILL * self.cache_bytes as f64
    }

    /// Cuts ever more columns, along the axis where that is cheapest, until they fit and go round the threads evenly.
    /// Then thickens the tiles for as long as that pays.
    fn fit(&self, demand: &Demand, wave: Option<usize>) -> Tiling {
        let mut tiling = Tiling { wave: wave.map(|axis| (axis, 1)), columns: Shape::from_elem(1, demand.axes.len()) };
        let cost = |tiling: &Tiling| demand.cost(tiling, self.threads);
        loop {
            let finer = (0..demand.axes.len()).filter(|&axis| Some(axis) != wave).filter_map(|axis| {
                let (mut finer, Extent { len, is_row }) = (tiling.clone(), demand.axes[axis]);
                finer.columns[axis] += 1 + finer.columns[axis] / 8;
                (finer.columns[axis] <= len / if is_row { ROW_UNIT } else { 1 }).then_some(finer)
            });
            let (footprint, now) = (demand.footprint(&tiling), demand.cost(&tiling, 1));
            let price =
                |finer: &Tiling| (demand.cost(finer, 1) - now) / (footprint - demand.footprint(finer)).max(1e-9);
            match finer.min_by(|a, b| price(a).total_cmp(&price(b))) {
                Some(finer) if !self.fits(demand, &tiling) || cost(&finer) < cost(&tiling) => tiling = finer,
                _ => break,
            }
        }
        while let Some((axis, thickness)) = tiling.wave {
            let thicker = Tiling { wave: Some((axis, 2 * thickness)), ..tiling.clone() };
            if !self.fits(demand, &thicker) || cost(&thicker) >= cost(&tiling) {
                break;
            }
            tiling = thicker;
        }
        tiling
    }
}

/// How many of the jobs can share a sweep: a buffer that passes to an array of another class changes its meaning.
fn compatible(jobs: &[Job]) -> usize {
    let mut classes = FxHashMap::default();
    let mut agrees = |job: &Job| {
        job.frames
            .iter()
            .enumerate()
            .all(|(operand, frame)| *classes.entry(job.buffer(operand)).or_insert(frame.class) == frame.class)
    };
    jobs.iter().take_while(|job| agrees(job)).count()
}

fn digest(jobs: &[Job]) -> u64 {
    let mut hasher = FxHasher::default();
    jobs.iter().for_each(|job| {
        (std::sync::Arc::as_ptr(&job.routine), &job.words[..job.routine.kernel.step_word()]).hash(&mut hasher)
    });
    hasher.finish()
}

#[derive(Clone, Copy)]
struct Extent {
    len: i64,
    is_row: bool,
}

/// What a sweep over some jobs asks of the memory system.
struct Demand {
    axes: Vec<Extent>,
    buffers: Vec<Usage>,
    work: f64,
    /// The jobs' points, in units of the largest job's.
    passes: f64,
}

struct Usage {
    /// The indices that are touched.
    hull: IndexBox,
    element_size: f64,
    is_written: bool,
    /// For each axis that the array has.
    along: Vec<Option<Spread>>,
}

#[derive(Clone, Copy)]
struct Spread {
    dim: usize,
    /// The range of (place − index) over all touches: how long an element stays in use as the tiles pass…
    leads: Interval,
    /// …and the longest such range within one job.
    reach: i64,
}

impl Demand {
    fn of(jobs: &[Job]) -> Self {
        let touches = jobs.iter().map(Touch::all).collect_vec();
        let axes = Axis::all(jobs, &touches);
        let mut skews = axes.iter().map(Skews::new).collect_vec();
        let mut buffers = FxHashMap::<Address, Usage>::default();
        for (job, touches) in izip!(jobs, &touches) {
            for touch in touches {
                let hull = touch.extent();
                let fresh = || Usage {
                    hull: hull.clone(),
                    element_size: touch.element_size() as f64,
                    is_written: false,
                    along: vec![None; axes.len()],
                };
                let usage = buffers.entry(touch.buffer).or_insert_with(fresh);
                usage.hull = usage.hull.hull(&hull);
                usage.is_written |= touch.writes;
            }
            for (axis, skews) in skews.iter_mut().enumerate() {
                let leads = izip!(touches, skews.push(job, touches))
                    .filter_map(|(touch, leads)| Some(((touch.buffer, touch.frame.class), leads?)));
                for ((buffer, class), leads) in leads.into_grouping_map().reduce(|a, _, b| a.hull(b)) {
                    let (along, dim) = (
                        &mut buffers.get_mut(&buffer).expect("entered above").along[axis],
                        skews.axis.class_dims[&class],
                    );
                    let known = along.unwrap_or(Spread { dim, leads, reach: 0 });
                    *along =
                        Some(Spread { dim, leads: known.leads.hull(leads), reach: known.reach.max(leads.len() - 1) });
                }
            }
        }
        let points = jobs.iter().map(|job| job.routine.points(&job.words) as f64).collect_vec();
        Self {
            axes: axes.iter().map(|axis| Extent { len: axis.extent, is_row: axis.is_row }).collect(),
            buffers: buffers.into_values().collect(),
            work: jobs.iter().map(|job| job.routine.work(&job.words) as f64).sum(),
            passes: points.iter().sum::<f64>() / points.iter().copied().fold(1.0, f64::max),
        }
    }

    /// A tile's size along an axis.
    fn side(&self, tiling: &Tiling, axis: usize) -> f64 {
        match tiling.wave {
            Some((wave, thickness)) if wave == axis => thickness as f64,
            _ => self.axes[axis].len as f64 / tiling.columns[axis] as f64,
        }
    }

    /// The bytes that are touched between two uses of an element.
    fn footprint(&self, tiling: &Tiling) -> f64 {
        let bytes = |usage: &Usage| {
            let shares = usage.along.iter().enumerate().filter_map(|(axis, spread)| {
                let Spread { dim, leads, reach } = (*spread)?;
                let margin = if tiling.wave.is_some_and(|(wave, _)| wave == axis) { leads.len() - 1 } else { reach };
                Some(((self.side(tiling, axis) + margin as f64) / usage.hull[dim].len() as f64).min(1.0))
            });
            usage.bytes() * shares.product::<f64>()
        };
        self.buffers.iter().map(bytes).sum()
    }

    /// With each buffer crossing the cache's boundary just once.
    fn least_cost(&self) -> f64 {
        WORK_COST * self.work + self.buffers.iter().map(Usage::traffic).sum::<f64>()
    }

    /// If the tiles fit in cache.
    fn cost(&self, tiling: &Tiling, threads: i64) -> f64 {
        let traffic = |usage: &Usage| {
            let (mut passes, mut run) = (1.0, usage.bytes());
            for (axis, spread) in usage.along.iter().enumerate().filter(|&(axis, _)| tiling.columns[axis] > 1) {
                let Some(Spread { dim, leads, .. }) = *spread else { continue };
                // What lies near the border of two columns is fetched by both.
                let side = self.side(tiling, axis);
                passes *= 1.0 + (leads.len() - 1) as f64 / side;
                run = run.min(
                    side * usage.element_size
                        * usage.hull[dim + 1..].iter().map(|range| range.len() as f64).product::<f64>(),
                );
            }
            usage.traffic() * passes * (1.0 + STREAM_COST / run)
        };
        let tiles = |axis: usize| (self.axes[axis].len as f64 / self.side(tiling, axis)).max(1.0);
        let calls = self.passes * (0..self.axes.len()).map(tiles).product::<f64>();
        let rows = self.passes
            * self
                .axes
                .iter()
                .enumerate()
                .map(|(axis, extent)| if extent.is_row { tiles(axis) } else { extent.len as f64 })
                .product::<f64>();
        let total =
            WORK_COST * self.work + CALL_COST * calls + ROW_COST * rows + self.buffers.iter().map(traffic).sum::<f64>();

        // Threads take the columns in turns, and each starts one call after the last.
        let columns: i64 = tiling.columns.iter().product();
        let turns = (columns + threads - 1) / threads;
        total * ((turns * threads) as f64 / columns as f64 + (threads * (threads - 1)) as f64 / calls)
    }
}

impl Usage {
    fn bytes(&self) -> f64 {
        self.hull.volume() as f64 * self.element_size
    }

    /// A line that is written is fetched and put back.
    fn traffic(&self) -> f64 {
        self.bytes() * if self.is_written { 2.0 } else { 1.0 }
    }
}
