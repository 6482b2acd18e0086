//! Lets a halo be packed or unpacked while most of a chain is still held back.
//!
//! The copy needs only a face of the last job, which needs a slightly thicker slab of the one
//! before, and so on. Those *edges* are cut off and run at once. The rest of each job is still a
//! box, and can share a sweep with the launches that follow the exchange.

use irc_ir::schedule::{Layout, OperandId};
use irc_ir::{IndexBox, Interval, Shape};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::chain::Chain;
use super::sweep::ROW_UNIT;
use super::touch::Touch;
use crate::backend::{Address, BoxCopy, Strided};
use crate::cpu::code::narrow;
use crate::cpu::job::Job;

/// A box of memory that is about to be read or written.
pub(in crate::cpu) struct Claim {
    pub place: Strided,
    pub shape: Shape,
    pub element_size: usize,
    pub writes: bool,
}

impl Claim {
    pub fn of_copy(copy: &BoxCopy) -> [Self; 2] {
        [(&copy.from, false), (&copy.to, true)].map(|(place, writes)| Self {
            place: place.clone(),
            shape: copy.shape.clone(),
            element_size: copy.element_size,
            writes,
        })
    }

    pub fn of_bytes((start, bytes): (Address, usize), writes: bool) -> Self {
        let strides = Shape::from_elem(1, 1);
        Self {
            place: Strided { start, strides },
            shape: Shape::from_elem(bytes as i64, 1),
            element_size: 1,
            writes,
        }
    }

    /// Its elements, counted from the start of its buffer. `None` if its rows are not the buffer's.
    fn cells_in(&self, buffer: Address) -> Option<IndexBox> {
        let strides = &self.place.strides;
        let mut rest = (self.place.start.0 - buffer.0) as i64 / self.element_size as i64;
        let mut start = Shape::new();
        for &stride in strides {
            start.push(rest.checked_div(stride)?);
            rest %= stride;
        }
        let cells = IndexBox::at(&start, &self.shape);
        let fits = |dim: usize| cells[dim].hi * strides[dim] <= strides[dim - 1];
        (rest == 0 && (1..cells.len()).all(fits)).then_some(cells)
    }
}

/// Elements of a buffer that will be touched before the rest of the chain runs.
struct Early {
    strides: Shape,
    element_size: usize,
    /// Counted from the start of the buffer. `None` stands for any.
    cells: Option<IndexBox>,
    writes: bool,
}

impl Early {
    /// Its cells, if they mean the same in a buffer that is laid out so.
    fn cells_as(&self, strides: &[i64], element_size: usize) -> Option<&IndexBox> {
        let is_alike = self.strides[..] == *strides && self.element_size == element_size;
        self.cells.as_ref().filter(|_| is_alike)
    }

    /// Whether all that must precede `other` must also precede this.
    fn covers(&self, other: &Self) -> bool {
        let cells = self.cells_as(&other.strides, other.element_size);
        let both = cells.zip(other.cells.as_ref());
        self.writes >= other.writes && both.is_some_and(|(own, other)| own.covers(other))
    }
}

/// What runs early has touched, by buffer.
#[derive(Default)]
struct Front(FxHashMap<Address, Vec<Early>>);

impl Front {
    fn add(&mut self, buffer: Address, early: Early) {
        let known = self.0.entry(buffer).or_default();
        if !known.iter().any(|other| other.covers(&early)) {
            known.retain(|other| !early.covers(other));
            known.push(early);
        }
    }

    fn add_job(&mut self, job: &Job) {
        for touch in Touch::all(job) {
            let layout = layout_of(job, touch.access.operand);
            let backwards = touch.addressing.first.iter().map(|first| -first);
            let early = Early {
                strides: layout.strides.clone(),
                element_size: layout.dtype.size(),
                cells: Some(touch.ranges().shift(&backwards.collect_vec())),
                writes: touch.writes,
            };
            self.add(touch.buffer, early);
        }
    }

    /// Boxes that hold all the points of `job` that must run before this front.
    fn awaits(&self, job: &Job) -> Vec<IndexBox> {
        let mut operands = job.function.kernel.operands.ids();
        if !operands.any(|operand| self.0.contains_key(&job.buffer(operand))) {
            return Vec::new();
        }
        let mut awaited = Vec::new();
        for touch in Touch::all(job) {
            let layout = layout_of(job, touch.access.operand);
            let points = |early: &Early| match early.cells_as(&layout.strides, layout.dtype.size())
            {
                Some(cells) => touch.points_in(&cells.shift(&touch.addressing.first)),
                None => Some(touch.points.clone()),
            };
            let early = self.0.get(&touch.buffer).into_iter().flatten();
            let conflicts = early.filter(|early| early.writes || touch.writes);
            awaited.extend(conflicts.filter_map(points));
        }
        awaited
    }
}

fn layout_of(job: &Job, operand: OperandId) -> &Layout {
    &job.function.kernel.operands[operand]
}

/// The parts of a chain's jobs that must run before some claims.
pub(super) struct Edges {
    /// In order.
    pub jobs: Vec<Job>,
    /// The position of each job that loses an edge, and what is left of it.
    rests: Vec<(usize, Option<IndexBox>)>,
}

impl Edges {
    /// `None` if the claims must wait for the chain's epilogue, and so for all of it.
    pub fn of(chain: &Chain, claims: &[Claim]) -> Option<Self> {
        let mut front = Front::default();
        for claim in claims {
            for buffer in chain.buffers_at(claim.place.start) {
                if chain.epilogue_holds_up(buffer, claim.writes) {
                    return None;
                }
                let early = Early {
                    strides: claim.place.strides.clone(),
                    element_size: claim.element_size,
                    cells: claim.cells_in(buffer),
                    writes: claim.writes,
                };
                front.add(buffer, early);
            }
        }
        let mut jobs = Vec::new();
        let mut rests = Vec::new();
        for (position, job) in chain.jobs.iter().enumerate().rev() {
            let awaited = front.awaits(job);
            let mut rest = Some(job.region());
            for points in &awaited {
                let Some(whole) = rest.take_if(|rest| !points.intersect(rest).is_empty()) else {
                    continue;
                };
                let slab;
                (slab, rest) = cut(job, &whole, &points.intersect(&whole));
                let edge = restricted(job.clone(), &slab);
                front.add_job(&edge);
                jobs.push(edge);
            }
            if !awaited.is_empty() {
                rests.push((position, rest));
            }
        }
        jobs.reverse();
        Some(Self { jobs, rests })
    }

    pub fn points(&self) -> i64 {
        self.jobs.iter().map(|job| job.region().volume()).sum()
    }

    /// Leaves the chain with what they do not cover.
    pub fn remove_from(&self, chain: &mut Chain) {
        // The positions fall, so a removal moves none that is still to come.
        for (position, rest) in &self.rests {
            let job = chain.jobs.remove(*position);
            if let Some(rest) = rest {
                chain.jobs.insert(*position, restricted(job, rest));
            }
        }
    }
}

fn restricted(mut job: Job, region: &IndexBox) -> Job {
    izip!(0.., region.iter()).for_each(|(dim, &range)| narrow(&mut job.words, dim, range));
    job
}

/// The least slab of `whole` that has all of `points`, and the rest if there is any.
fn cut(job: &Job, whole: &IndexBox, points: &IndexBox) -> (IndexBox, Option<IndexBox>) {
    let kernel = &job.function.kernel;
    let may_cut = |&dim: &usize| kernel.is_tileable() && !kernel.walk.reduces(dim);
    let cuts = (0..whole.len()).filter(may_cut).flat_map(|dim| {
        let unit = if dim + 1 == whole.len() { ROW_UNIT } else { 1 };
        let Interval { lo, hi } = whole[dim];
        let below = (points[dim].lo.div_euclid(unit) * unit).max(lo);
        let above = ((points[dim].hi + unit - 1).div_euclid(unit) * unit).min(hi);
        let parts = |slab, rest| (whole.with(dim, slab), whole.with(dim, rest));
        [
            parts(Interval::new(lo, above), Interval::new(above, hi)),
            parts(Interval::new(below, hi), Interval::new(lo, below)),
        ]
    });
    match cuts.min_by_key(|(slab, _)| slab.volume()) {
        Some((slab, rest)) if !rest.is_empty() => (slab, Some(rest)),
        _ => (whole.clone(), None),
    }
}
