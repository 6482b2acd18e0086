//! What a sweep asks of the memory system, and what that costs. The unit is the time for a byte to
//! come from memory.

use irc_ir::{Affine, IndexBox, Interval};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::axis::Axis;
use super::skew::Skews;
use super::sweep::Tiling;
use super::touch::Touch;
use crate::cpu::job::Job;

/// Entering a kernel.
const CALL_COST: f64 = 1000.0;
/// A jump to another stretch of memory. The prefetchers run on past the end of one, and are late
/// for the next.
const RUN_COST: f64 = 3000.0;
/// A unit of a function's weight.
const WORK_COST: f64 = 0.03;

/// An axis of fewer cells, such as a field's components, may divide into very unequal columns.
const SHORT_AXIS: i64 = 32;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub len: i64,
    /// How far the skews draw the jobs out beyond that.
    pub lag: i64,
    pub is_row: bool,
    pub is_whole: bool,
}

impl Extent {
    fn of(skews: &Skews, jobs: &[Job]) -> Self {
        let axis = skews.axis;
        let places = izip!(jobs, &axis.jobs, &skews.of_jobs)
            .map(|(job, coordinate, skew)| coordinate.image(&job.region()).shift(skew.skew));
        let places = places.fold(Interval::default(), Interval::hull);
        Self {
            len: axis.extent,
            lag: (places.len() - axis.extent).max(0),
            is_row: axis.is_row,
            is_whole: axis.is_whole,
        }
    }

    /// How many columns it makes of those that are `wanted`, and the widest over their mean.
    fn cut(self, wanted: i64) -> (i64, f64) {
        if self.len >= SHORT_AXIS {
            return (wanted, 1.0);
        }
        let width = (self.len + wanted - 1) / wanted;
        let count = (self.len + width - 1) / width;
        (count, (count * width) as f64 / self.len as f64)
    }

    fn relative_lag(self) -> f64 {
        self.lag as f64 / self.len as f64
    }
}

pub(super) struct Demand {
    pub axes: Vec<Extent>,
    buffers: Vec<Usage>,
    /// With each job fetching its own operands.
    pub untiled_traffic: f64,
    work: f64,
    /// The jobs' points, in units of the largest job's.
    passes: f64,
    /// The costliest job's share of the cost of them all, each on its own.
    heaviest: f64,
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
    coordinate: Affine,
    /// The range of (place − coordinate) over all touches: how long an element stays in use as the
    /// tiles pass…
    leads: Interval,
    /// …and the longest such range within one job.
    reach: i64,
}

impl Demand {
    pub fn of(jobs: &[Job]) -> Self {
        let touches = jobs.iter().map(Touch::all).collect_vec();
        let axes = Axis::all(jobs, &touches);
        let mut skews = axes.iter().map(Skews::new).collect_vec();
        let mut buffers = FxHashMap::<_, Usage>::default();
        for (job, touches) in izip!(jobs, &touches) {
            for touch in touches {
                let hull = touch.extent();
                let fresh = || Usage {
                    hull: hull.clone(),
                    element_size: touch.element_size() as f64,
                    is_written: false,
                    along: vec![None; axes.len()],
                };
                let usage = buffers.entry(touch.field()).or_insert_with(fresh);
                usage.hull = usage.hull.hull(&hull);
                usage.is_written |= touch.writes;
            }
            for (axis, skews) in skews.iter_mut().enumerate() {
                let leads =
                    izip!(touches, skews.push(job, touches)).filter_map(|(touch, leads)| {
                        Some(((touch.field(), touch.addressing.class), leads?))
                    });
                for ((field, class), leads) in leads.into_grouping_map().reduce(|a, _, b| a.hull(b))
                {
                    let along = &mut buffers.get_mut(&field).expect("entered above").along[axis];
                    let coordinate = skews.axis.classes[&class];
                    let known = along.unwrap_or(Spread {
                        coordinate,
                        leads,
                        reach: 0,
                    });
                    *along = Some(Spread {
                        coordinate,
                        leads: known.leads.hull(leads),
                        reach: known.reach.max(leads.len() - 1),
                    });
                }
            }
        }
        let points = jobs
            .iter()
            .map(|job| job.function.points(&job.words) as f64)
            .collect_vec();
        let traffic = touches
            .iter()
            .map(|touches| traffic_alone(touches))
            .collect_vec();
        let work = jobs
            .iter()
            .map(|job| job.function.work(&job.words) as f64)
            .collect_vec();
        let costs = izip!(&work, &traffic).map(|(work, traffic)| WORK_COST * work + traffic);
        let heaviest = costs.clone().fold(0.0, f64::max) / costs.sum::<f64>().max(1.0);
        Self {
            axes: skews.iter().map(|skews| Extent::of(skews, jobs)).collect(),
            buffers: buffers.into_values().collect(),
            untiled_traffic: traffic.iter().sum(),
            work: work.iter().sum(),
            heaviest,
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
    pub fn footprint(&self, tiling: &Tiling) -> f64 {
        let bytes = |usage: &Usage| {
            let shares = usage.along.iter().enumerate().filter_map(|(axis, spread)| {
                let Spread {
                    coordinate,
                    leads,
                    reach,
                } = (*spread)?;
                let margin = if tiling.wave.is_some_and(|(wave, _)| wave == axis) {
                    reach.max((leads.len() - 1) / tiling.stages)
                } else {
                    reach
                };
                let extent = coordinate.image(&usage.hull).len() as f64;
                Some(((self.side(tiling, axis) + margin as f64) / extent).min(1.0))
            });
            usage.bytes() * shares.product::<f64>()
        };
        self.buffers.iter().map(bytes).sum()
    }

    pub fn untiled_cost(&self, byte_cost: f64) -> f64 {
        WORK_COST * self.work + byte_cost * self.untiled_traffic
    }

    /// If the tiles fit in cache.
    pub fn cost(&self, tiling: &Tiling, threads: i64) -> f64 {
        let traffic = |usage: &Usage| {
            // What lies near the border of two columns is fetched by both.
            let spreads = usage
                .along
                .iter()
                .enumerate()
                .filter(|&(axis, _)| tiling.columns[axis] > 1);
            let passes = spreads.filter_map(|(axis, spread)| {
                Some(1.0 + ((*spread)?.leads.len() - 1) as f64 / self.side(tiling, axis))
            });
            let passes = tiling.stages as f64 * passes.product::<f64>();
            crossings(usage.is_written) * usage.bytes() * passes
        };
        let tiles = (0..self.axes.len())
            .map(|axis| (self.axes[axis].len as f64 / self.side(tiling, axis)).max(1.0))
            .collect_vec();
        let calls = self.passes * tiles.iter().product::<f64>();
        // A tile has a run for each index along the axes outside the innermost that is cut.
        let innermost_cut = tiles.iter().rposition(|&count| count > 1.0);
        let runs = innermost_cut.map_or(1.0, |cut| {
            let outer = self.axes[..cut].iter().map(|extent| extent.len as f64);
            tiles[cut] * outer.product::<f64>()
        });
        let total = WORK_COST * self.work
            + CALL_COST * calls
            + RUN_COST * self.passes * runs
            + self.buffers.iter().map(traffic).sum::<f64>();

        // Threads take the columns in batches, and each starts one call after the last.
        let cuts = izip!(&self.axes, &tiling.columns).map(|(axis, &wanted)| axis.cut(wanted));
        let (counts, excesses): (Vec<_>, Vec<_>) = cuts.unzip();
        let columns = tiling.stages * counts.iter().product::<i64>();
        let batches = (columns + threads - 1) / threads;
        let passes = self.passes.round().max(1.0);
        let longest_stage = ((passes / tiling.stages as f64).ceil() / passes).max(self.heaviest);
        let imbalance = (batches * threads * tiling.stages) as f64 * longest_stage / columns as f64;
        let imbalance = imbalance * excesses.iter().product::<f64>();
        let start_up = (threads * (threads - 1)) as f64 / calls;
        // With no wave to go down, no two threads are ever in the same job.
        let queueing = match tiling.wave {
            Some(_) => 0.0,
            None => threads as f64 * self.heaviest,
        };
        let crowding = self.crowding(tiling).min(threads as f64);
        total * (imbalance.max(queueing).max(crowding) + start_up)
    }

    /// How many times fewer columns have work at once than there are. Where jobs lag far both
    /// across the columns and along the wave, as in a multigrid cycle, the first have ended in some
    /// columns before the last begin in others.
    fn crowding(&self, tiling: &Tiling) -> f64 {
        let Some((wave, _)) = tiling.wave else {
            return 1.0;
        };
        let cut = izip!(&self.axes, &tiling.columns).filter(|&(_, &columns)| columns > 1);
        let across = cut.map(|(axis, _)| axis.relative_lag()).fold(0.0, f64::max);
        1.0 + across * self.axes[wave].relative_lag().min(1.0)
    }
}

impl Usage {
    fn bytes(&self) -> f64 {
        self.hull.volume() as f64 * self.element_size
    }
}

/// A line that is written is fetched and put back.
fn crossings(is_written: bool) -> f64 {
    if is_written { 2.0 } else { 1.0 }
}

fn traffic_alone(touches: &[Touch]) -> f64 {
    let traffic = |touches: Vec<&Touch>| {
        let hull = touches
            .iter()
            .map(|touch| touch.extent())
            .reduce(|a, b| a.hull(&b))
            .map_or(0, |hull| hull.volume());
        let elements = hull.min(touches.iter().map(|touch| touch.extent().volume()).sum());
        crossings(touches[0].writes) * elements as f64 * touches[0].element_size() as f64
    };
    touches
        .iter()
        .into_group_map_by(|touch| touch.buffer)
        .into_values()
        .map(traffic)
        .sum()
}
