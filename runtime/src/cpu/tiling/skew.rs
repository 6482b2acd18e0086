//! Places the points of each job along an axis, so that none lies before a point that it depends
//! on.
//!
//! A point with coordinate `i` lies at `i + skew`. Tiles are ranges of places, and within a tile
//! jobs run in order. So if this holds along every axis, tiles may run in any order that has each
//! after those below it.
//!
//! On a periodic axis the first point depends on the last. So each job starts a little further in
//! than the one before, at its `start`, and comes round to the points that it skipped at the end:
//! they count as `i + period`.

use irc_ir::{Affine, IndexBox, Interval};
use rustc_hash::FxHashMap;

use super::axis::Axis;
use super::touch::{Lattice, Touch};
use crate::backend::Address;
use crate::cpu::job::Job;

/// The widest vector.
const VECTOR_BYTES: usize = 64;

const SHORTEST_ALIGNED_ROW: i64 = 32;

/// Where one job lies along an axis.
#[derive(Clone, Copy)]
pub(super) struct Skew {
    pub skew: i64,
    pub start: i64,
}

impl Skew {
    /// Cuts a range of coordinates into runs, each with what is added to them to give their places.
    pub fn runs(self, range: Interval, period: Option<i64>) -> Vec<(Interval, i64)> {
        let Some(period) = period else {
            return vec![(range, self.skew)];
        };
        range
            .shift(-self.start)
            .unwrap(period)
            .map(|(run, wrap)| (run.shift(self.start + wrap), self.skew - wrap))
            .collect()
    }
}

/// Bounds on the accesses so far to one buffer, of one kind.
#[derive(Clone, Copy)]
struct LastTouch {
    /// No element with coordinate `x` was touched from a place past `x + lead`…
    lead: i64,
    /// …nor by a job whose round of the array began past this coordinate.
    start: i64,
}

const UNTOUCHED: LastTouch = LastTouch {
    lead: i64::MIN / 2,
    start: i64::MIN / 2,
};

impl LastTouch {
    fn max(self, other: Self) -> Self {
        Self {
            lead: self.lead.max(other.lead),
            start: self.start.max(other.start),
        }
    }
}

/// For each lattice of a buffer that has been touched, the bounds on its writes and on all its
/// accesses.
#[derive(Default)]
struct History(Vec<(Lattice, [LastTouch; 2])>);

impl History {
    /// A read waits for writes, and a write for all accesses.
    fn awaited_by(&self, touch: &Touch) -> LastTouch {
        let own = touch.lattice();
        let met = self.0.iter().filter(|(lattice, _)| lattice.may_meet(&own));
        met.map(|(_, bounds)| bounds[usize::from(touch.writes)])
            .fold(UNTOUCHED, LastTouch::max)
    }

    fn record(&mut self, touch: &Touch, last: LastTouch) {
        let own = touch.lattice();
        let known = self.0.iter().position(|(lattice, _)| *lattice == own);
        let (_, bounds) = match known {
            Some(position) => &mut self.0[position],
            None => self.0.push_mut((own, [UNTOUCHED; 2])),
        };
        for bound in &mut bounds[usize::from(!touch.writes)..] {
            *bound = bound.max(last);
        }
    }
}

/// An access to an array that does not have the axis.
struct Visit {
    elements: IndexBox,
    writes: bool,
    last_place: i64,
}

/// The skews of a chain's first jobs along one axis.
pub(super) struct Skews<'a> {
    pub axis: &'a Axis,
    pub of_jobs: Vec<Skew>,
    histories: FxHashMap<Address, History>,
    visits: FxHashMap<Address, Vec<Visit>>,
}

impl<'a> Skews<'a> {
    pub fn new(axis: &'a Axis) -> Self {
        Self {
            axis,
            of_jobs: Vec::new(),
            histories: FxHashMap::default(),
            visits: FxHashMap::default(),
        }
    }

    /// Places the next job as early as it can go. Returns, for each touch of an array that has the
    /// axis, the range of its points' places less its elements' coordinates.
    pub fn push(&mut self, job: &Job, touches: &[Touch]) -> Vec<Option<Interval>> {
        let coordinate = self.axis.jobs[self.of_jobs.len()];
        let unit = self.alignment(job, coordinate, touches);
        let round_up = |value: i64| (value + unit - 1).div_euclid(unit) * unit;
        let offsets: Vec<_> = touches
            .iter()
            .map(|touch| self.offsets(touch, coordinate))
            .collect();
        let along = || {
            touches
                .iter()
                .zip(&offsets)
                .filter_map(|(touch, offsets)| Some((touch, (*offsets)?)))
        };
        let writes_along = along().any(|(touch, _)| touch.writes);
        let last = |touch: &Touch| {
            let history = self.histories.get(&touch.buffer);
            let last = history.map_or(UNTOUCHED, |history| history.awaited_by(touch));
            // With nothing to wait for, a job keeps level with the arrays that it writes, or else
            // with those that it reads.
            if touch.writes || !writes_along {
                last.max(LastTouch { lead: 0, start: 0 })
            } else {
                last
            }
        };
        let least = |bounds: &mut dyn Iterator<Item = i64>| round_up(bounds.max().unwrap_or(0));
        let start = least(&mut along().map(|(touch, offsets)| last(touch).start - offsets.lo));

        let unskewed = |touch: &Touch| {
            let runs =
                Skew { skew: 0, start }.runs(coordinate.image(&touch.points), self.axis.period);
            runs.iter().fold(Interval::default(), |hull, (run, by)| {
                hull.hull(run.shift(*by))
            })
        };
        let across: Vec<_> = touches
            .iter()
            .zip(&offsets)
            .filter(|(_, offsets)| offsets.is_none())
            .map(|(touch, _)| (touch, touch.ranges(), unskewed(touch)))
            .collect();
        let after_visits = across.iter().flat_map(|(touch, elements, places)| {
            let visits = self.visits.get(&touch.buffer).into_iter().flatten();
            let conflicts = visits.filter(|visit| {
                (visit.writes || touch.writes) && !visit.elements.intersect(elements).is_empty()
            });
            conflicts.map(|visit| visit.last_place - places.lo)
        });
        let after_touches = along().map(|(touch, offsets)| last(touch).lead + offsets.hi - 1);
        let skew = least(&mut after_touches.chain(after_visits));

        for (touch, offsets) in along() {
            let last = LastTouch {
                lead: skew - offsets.lo,
                start: start + offsets.hi - 1,
            };
            let history = self.histories.entry(touch.buffer).or_default();
            history.record(touch, last);
        }
        for (touch, elements, places) in across {
            let visit = Visit {
                elements,
                writes: touch.writes,
                last_place: skew + places.hi - 1,
            };
            self.visits.entry(touch.buffer).or_default().push(visit);
        }
        self.of_jobs.push(Skew { skew, start });
        offsets
            .into_iter()
            .map(|offsets| Some(difference(Interval::new(skew, skew + 1), offsets?)))
            .collect()
    }

    /// What the job's skew is a multiple of, so that tiles that start on a vector's boundary stay
    /// on one.
    fn alignment(&self, job: &Job, coordinate: Affine, touches: &[Touch]) -> i64 {
        let is_long = |dim: usize| job.region()[dim].len() >= SHORTEST_ALIGNED_ROW;
        match touches.first() {
            Some(store) if self.axis.is_row && coordinate.dim.is_some_and(is_long) => {
                (VECTOR_BYTES / store.element_size()) as i64
            }
            _ => 1,
        }
    }

    /// The range of an element's coordinate less that of a point that touches it, modulo the axis's
    /// period.
    fn offsets(&self, touch: &Touch, coordinate: Affine) -> Option<Interval> {
        let class = self.axis.classes.get(&touch.addressing.class)?;
        let keeps_step = |index: &Affine| {
            (index.dim, index.scale * class.scale) == (coordinate.dim, coordinate.scale)
                && index
                    .period
                    .is_none_or(|period| Some(period * class.scale) == self.axis.period)
        };
        Some(match touch.index(class.dim?).filter(keeps_step) {
            Some(index) => Interval::new(0, 1)
                .shift(class.scale * (index.offset + touch.addressing.wrap[class.dim?])),
            None => difference(
                class.image(&touch.ranges()),
                coordinate.image(&touch.points),
            ),
        })
    }
}

/// The range of `a − b`.
fn difference(a: Interval, b: Interval) -> Interval {
    Interval::new(a.lo - (b.hi - 1), a.hi - b.lo)
}
