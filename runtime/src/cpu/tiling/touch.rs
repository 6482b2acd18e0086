//! What each job of a chain reads and writes, and how its dimensions and its arrays' line up with the tiles' axes.

use irc_ir::schedule::{Access, Walk};
use irc_ir::{Affine, IndexBox, Interval};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::backend::{Address, Frame};
use crate::cpu::program::Job;

/// An access that some points of a job make.
pub(super) struct Touch<'a> {
    pub access: &'a Access,
    pub frame: &'a Frame,
    pub buffer: Address,
    pub writes: bool,
    /// Those points.
    pub points: IndexBox,
    job: &'a Job,
}

impl<'a> Touch<'a> {
    /// Stores come first.
    pub fn all(job: &'a Job) -> Vec<Self> {
        let (kernel, region) = (&job.routine.kernel, job.region());
        let stores = kernel.stores.iter().map(|store| (&store.access, true));
        let touch = |(access, writes): (&'a Access, bool)| {
            let (frame, buffer) = (&job.frames[access.operand], job.buffer(access.operand));
            Touch { access, frame, buffer, writes, points: region.intersect(&access.guard), job }
        };
        stores
            .chain(kernel.loads().map(|load| (load, false)))
            .map(touch)
            .filter(|touch| !touch.points.is_empty())
            .collect()
    }

    pub fn element_size(&self) -> usize {
        self.job.routine.kernel.operands[self.access.operand].dtype.size()
    }

    /// The index along a dimension of the array, unless it will be known only when the job runs.
    fn index(&self, dim: usize) -> Option<Affine> {
        let Some((_, shift)) = self.access.shifts.iter().find(|(shifted, _)| *shifted == dim) else {
            return Some(self.access.map[dim]);
        };
        let &(_, by) = self.job.shifts.iter().find(|(known, _)| known == shift)?;
        // An index far out of range touches nothing, and says nothing of where the job belongs.
        let bounds = self.job.bounds(self.access.operand, dim);
        let index = self.access.map[dim];
        (index.period.is_none()
            && by.unsigned_abs() < 1 << 48
            && !index.shifted(by).image(&self.points).intersect(bounds).is_empty())
        .then(|| index.shifted(by))
    }

    /// That index, if it keeps step with a dimension of the job.
    pub fn following(&self, dim: usize) -> Option<Affine> {
        self.index(dim).filter(|index| index.scale == 1)
    }

    /// The buffer's indices that it may touch along `dim`.
    pub fn range(&self, dim: usize) -> Interval {
        let range = match self.index(dim) {
            Some(Affine { period: Some(period), .. }) => Interval::new(0, period),
            Some(index) => index.image(&self.points),
            None => Some(self.job.bounds(self.access.operand, dim))
                .filter(|bounds| !bounds.is_empty())
                .unwrap_or(Interval::new(0, 1)),
        };
        range.shift(self.frame.turn[dim])
    }

    pub fn ranges(&self) -> IndexBox {
        (0..self.access.map.len()).map(|dim| self.range(dim)).collect()
    }

    /// A box of about as many elements as it touches.
    pub fn extent(&self) -> IndexBox {
        let indices = (0..self.access.map.len()).map(|dim| self.index(dim).unwrap_or(self.access.map[dim]));
        indices.map(|index| index.image(&self.points)).collect::<IndexBox>().shift(&self.frame.turn)
    }
}

/// A direction in which tiles may be cut: a dimension of the chain's largest job, and those that keep step with it.
pub(super) struct Axis {
    pub extent: i64,
    /// Whether it runs along the largest job's rows.
    pub is_row: bool,
    /// Set if indices wrap around it within the kernels.
    pub period: Option<i64>,
    /// Each job's dimension. One that has none lies at a single place of the axis.
    pub job_dims: Vec<Option<usize>>,
    /// Likewise for each class of arrays.
    pub class_dims: FxHashMap<usize, usize>,
}

impl Axis {
    pub fn all(jobs: &[Job], touches: &[Vec<Touch>]) -> Vec<Self> {
        let is_parallel = |job: &Job| job.routine.kernel.walk == Walk::Parallel;
        let largest = jobs
            .iter()
            .rev()
            .position_max_by_key(|job| if is_parallel(job) { job.routine.points(&job.words) } else { 0 });
        let Some(anchor) = largest.map(|from_end| jobs.len() - 1 - from_end).filter(|&job| is_parallel(&jobs[job]))
        else {
            return Vec::new();
        };
        let region = jobs[anchor].region();
        let axis = |dim: usize| {
            let mut axis = Axis {
                extent: region[dim].len(),
                is_row: dim + 1 == region.len(),
                period: None,
                job_dims: vec![None; jobs.len()],
                class_dims: FxHashMap::default(),
            };
            axis.job_dims[anchor] = Some(dim);
            let order =
                (anchor..jobs.len()).chain((0..anchor).rev()).filter(|&job| is_parallel(&jobs[job])).collect_vec();
            while order.iter().filter(|&&job| axis.align(job, &touches[job])).count() > 0 {}
            axis
        };
        (0..region.len()).filter(|&dim| region[dim].len() > 1).map(axis).collect()
    }

    /// Lines a job up with its arrays, and those with it. Returns whether that taught anything about an array.
    fn align(&mut self, job: usize, touches: &[Touch]) -> bool {
        let from_array = |touch: &Touch| touch.following(*self.class_dims.get(&touch.frame.class)?)?.dim;
        self.job_dims[job] = self.job_dims[job].or_else(|| touches.iter().find_map(from_array));
        let known = self.class_dims.len();
        for touch in touches.iter().filter(|_| self.job_dims[job].is_some()) {
            let along = |dim| Some((dim, touch.following(dim).filter(|index| index.dim == self.job_dims[job])?));
            if let Some((dim, index)) = (0..touch.access.map.len()).find_map(along) {
                self.class_dims.entry(touch.frame.class).or_insert(dim);
                self.period = self.period.or(index.period);
            }
        }
        self.class_dims.len() > known
    }
}
