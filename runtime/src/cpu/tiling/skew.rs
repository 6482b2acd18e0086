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
use super::touch::Touch;
use crate::backend::Address;
use crate::cpu::code::Job;

const VECTOR_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub skew: i64,
    pub start: i64,
}

impl Placing {
    /// Cuts a range of coordinates into runs, each with what is added to them to give their places.
    pub fn runs(self, range: Interval, period: Option<i64>) -> Vec<(Interval, i64)> {
        let Some(period) = period else {
            return vec![(range, self.skew)];
        };
        range
            .shift(-self.start)
            .unwrap(period)
            .map(|(run, turn)| (run.shift(self.start + turn), self.skew - turn))
            .collect()
    }
}

/// Bounds on the accesses so far to one buffer, of one kind.
#[derive(Clone, Copy)]
struct Front {
    /// No element with coordinate `x` was touched from a place past `x + lead`…
    lead: i64,
    /// …nor by a job whose round of the array began past this coordinate.
    start: i64,
}

const UNTOUCHED: Front = Front {
    lead: i64::MIN / 2,
    start: i64::MIN / 2,
};

impl Front {
    fn max(self, other: Self) -> Self {
        Self {
            lead: self.lead.max(other.lead),
            start: self.start.max(other.start),
        }
    }
}

/// An access to an array that does not have the axis.
struct Visit {
    elements: IndexBox,
    writes: bool,
    last_place: i64,
}

/// The placing of a chain's first jobs along one axis.
pub(super) struct Skews<'a> {
    pub axis: &'a Axis,
    pub placings: Vec<Placing>,
    /// Of the writes, and of all accesses.
    fronts: FxHashMap<Address, [Front; 2]>,
    visits: FxHashMap<Address, Vec<Visit>>,
}

impl<'a> Skews<'a> {
    pub fn new(axis: &'a Axis) -> Self {
        Self {
            axis,
            placings: Vec::new(),
            fronts: FxHashMap::default(),
            visits: FxHashMap::default(),
        }
    }

    /// Places the next job as early as it can go. Returns, for each touch of an array that has the
    /// axis, the range of its points' places less its elements' coordinates.
    pub fn push(&mut self, job: &Job, touches: &[Touch]) -> Vec<Option<Interval>> {
        let coordinate = self.axis.jobs[self.placings.len()];
        // Tiles that start on a vector's boundary stay on one.
        let unit = match coordinate.dim {
            Some(dim) if self.axis.is_row && job.region()[dim].len() >= 32 => touches
                .first()
                .map_or(1, |store| VECTOR_BYTES / store.element_size()),
            _ => 1,
        } as i64;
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
        let front = |touch: &Touch| {
            let front = self
                .fronts
                .get(&touch.buffer)
                .map_or(UNTOUCHED, |fronts| fronts[usize::from(touch.writes)]);
            // With nothing to wait for, a job keeps level with the arrays that it writes, or else
            // with those that it reads.
            if touch.writes || !writes_along {
                front.max(Front { lead: 0, start: 0 })
            } else {
                front
            }
        };
        let least = |bounds: &mut dyn Iterator<Item = i64>| round_up(bounds.max().unwrap_or(0));
        let start = least(&mut along().map(|(touch, offsets)| front(touch).start - offsets.lo));

        let unskewed = |touch: &Touch| {
            let runs =
                Placing { skew: 0, start }.runs(coordinate.image(&touch.points), self.axis.period);
            runs.iter().fold(Interval::default(), |hull, (run, by)| {
                hull.hull(run.shift(*by))
            })
        };
        let across = touches
            .iter()
            .zip(&offsets)
            .filter(|(_, offsets)| offsets.is_none());
        let across: Vec<_> = across
            .map(|(touch, _)| (touch, touch.ranges(), unskewed(touch)))
            .collect();
        let after_visits = across.iter().flat_map(|(touch, elements, places)| {
            let visits = self.visits.get(&touch.buffer).into_iter().flatten();
            let conflicts = visits.filter(|visit| {
                (visit.writes || touch.writes) && !visit.elements.intersect(elements).is_empty()
            });
            conflicts.map(|visit| visit.last_place - places.lo)
        });
        let skew = least(
            &mut along()
                .map(|(touch, offsets)| front(touch).lead + offsets.hi - 1)
                .chain(after_visits),
        );

        for (touch, offsets) in along() {
            let fronts = self.fronts.entry(touch.buffer).or_insert([UNTOUCHED; 2]);
            let front = Front {
                lead: skew - offsets.lo,
                start: start + offsets.hi - 1,
            };
            fronts[usize::from(!touch.writes)..]
                .iter_mut()
                .for_each(|known| *known = known.max(front));
        }
        for (touch, elements, places) in across {
            let visit = Visit {
                elements,
                writes: touch.writes,
                last_place: skew + places.hi - 1,
            };
            self.visits.entry(touch.buffer).or_default().push(visit);
        }
        self.placings.push(Placing { skew, start });
        offsets
            .into_iter()
            .map(|offsets| Some(difference(Interval::new(skew, skew + 1), offsets?)))
            .collect()
    }

    /// The range of an element's coordinate less that of a point that touches it, modulo the axis's
    /// period.
    fn offsets(&self, touch: &Touch, coordinate: Affine) -> Option<Interval> {
        let class = self.axis.classes.get(&touch.frame.class)?;
        let keeps_step = |index: &Affine| {
            (index.dim, index.scale * class.scale) == (coordinate.dim, coordinate.scale)
                && index
                    .period
                    .is_none_or(|period| Some(period * class.scale) == self.axis.period)
        };
        Some(match touch.index(class.dim?).filter(keeps_step) {
            Some(index) => Interval::new(0, 1)
                .shift(class.scale * (index.offset + touch.frame.wrap[class.dim?])),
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
