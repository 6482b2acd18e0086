//! Places the points of each job along an axis, so that none lies before a point that it depends on.
//!
//! A point with index `i` lies at `i + skew`. Tiles are ranges of places, and within a tile jobs run in order. So if
//! this holds along every axis, tiles may run in any order that has each after those below it.
//!
//! On a periodic axis the first point depends on the last. So each job starts a little further in than the one before,
//! at its `start`, and comes round to the points that it skipped at the end: they count as `i + period`.

use irc_ir::Interval;
use rustc_hash::FxHashMap;

use super::touch::{Axis, Touch};
use crate::backend::Address;
use crate::cpu::program::Job;

const VECTOR_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub skew: i64,
    pub start: i64,
}

impl Placing {
    /// Cuts a range of indices into runs, each with what is added to its indices to give their places.
    pub fn runs(self, indices: Interval, period: Option<i64>) -> Vec<(Interval, i64)> {
        let Some(period) = period else { return vec![(indices, self.skew)] };
        indices
            .shift(-self.start)
            .unwrap(period)
            .map(|(run, turn)| (run.shift(self.start + turn), self.skew - turn))
            .collect()
    }
}

/// Bounds on the accesses so far to one buffer, of one kind.
#[derive(Clone, Copy)]
struct Front {
    /// No element with index `x` was touched from a place past `x + lead`…
    lead: i64,
    /// …nor by a job whose round of the array began past this index.
    start: i64,
}

const UNTOUCHED: Front = Front { lead: i64::MIN / 2, start: i64::MIN / 2 };

impl Front {
    fn max(self, other: Self) -> Self {
        Self { lead: self.lead.max(other.lead), start: self.start.max(other.start) }
    }
}

/// The placing of a chain's first jobs along one axis.
pub(super) struct Skews<'a> {
    pub axis: &'a Axis,
    pub placings: Vec<Placing>,
    /// Of the writes, and of all accesses.
    fronts: FxHashMap<Address, [Front; 2]>,
}

impl<'a> Skews<'a> {
    pub fn new(axis: &'a Axis) -> Self {
        Self { axis, placings: Vec::new(), fronts: FxHashMap::default() }
    }

    /// Places the next job as early as it can go. Returns, for each touch of an array that has the axis, the range of
    /// its points' places less its elements' indices.
    pub fn push(&mut self, job: &Job, touches: &[Touch]) -> Vec<Option<Interval>> {
        let dim = self.axis.job_dims[self.placings.len()];
        let indices = |touch: &Touch| dim.map_or(Interval::new(0, 1), |dim| touch.points[dim]);
        let unit = match dim {
            Some(dim) if self.axis.is_row && job.region()[dim].len() >= 32 => {
                touches.first().map_or(1, |store| VECTOR_BYTES / store.element_size())
            }
            _ => 1,
        } as i64;
        let round_up = |value: i64| (value + unit - 1).div_euclid(unit) * unit;
        let offsets: Vec<_> = touches.iter().map(|touch| self.offsets(touch, dim, indices(touch))).collect();
        let after = |touch: &Touch| {
            let front = self.fronts.get(&touch.buffer).map_or(UNTOUCHED, |fronts| fronts[usize::from(touch.writes)]);
            // With nothing to wait for, a job keeps level with the array that it writes.
            if touch.writes { front.max(Front { lead: 0, start: 0 }) } else { front }
        };

        let starts =
            touches.iter().zip(&offsets).filter_map(|(touch, offsets)| Some(after(touch).start - (*offsets)?.lo));
        let start = round_up(starts.max().filter(|&start| start > UNTOUCHED.start / 2).unwrap_or(0));
        // An array without the axis counts as one element, at index 0, whatever the period.
        let reach = |(touch, offsets): (&Touch, &Option<Interval>)| {
            offsets.unwrap_or_else(|| {
                let runs = Placing { skew: 0, start }.runs(indices(touch), self.axis.period);
                difference(
                    Interval::new(0, 1),
                    runs.iter().fold(Interval::default(), |hull, (run, by)| hull.hull(run.shift(*by))),
                )
            })
        };
        let reaches: Vec<_> = touches.iter().zip(&offsets).map(reach).collect();
        let skew = round_up(
            touches.iter().zip(&reaches).map(|(touch, reach)| after(touch).lead + reach.hi - 1).max().unwrap_or(0),
        );

        for (touch, reach) in touches.iter().zip(&reaches) {
            let fronts = self.fronts.entry(touch.buffer).or_insert([UNTOUCHED; 2]);
            let front = Front { lead: skew - reach.lo, start: start + reach.hi - 1 };
            fronts[usize::from(!touch.writes)..].iter_mut().for_each(|known| *known = known.max(front));
        }
        self.placings.push(Placing { skew, start });
        offsets.into_iter().map(|offsets| Some(difference(Interval::new(skew, skew + 1), offsets?))).collect()
    }

    /// The range of an element's index less the index of a point that touches it, modulo the axis's period.
    fn offsets(&self, touch: &Touch, job_dim: Option<usize>, indices: Interval) -> Option<Interval> {
        let dim = *self.axis.class_dims.get(&touch.frame.class)?;
        Some(match touch.following(dim) {
            Some(index) if index.dim == job_dim && (index.period.is_none() || index.period == self.axis.period) => {
                Interval::new(0, 1).shift(index.offset + touch.frame.turn[dim])
            }
            _ => difference(touch.range(dim), indices),
        })
    }
}

/// The range of `a − b`.
fn difference(a: Interval, b: Interval) -> Interval {
    Interval::new(a.lo - (b.hi - 1), a.hi - b.lo)
}
