//! What each job of a chain reads and writes.

use irc_ir::schedule::Access;
use irc_ir::{Affine, IndexBox, Interval};
use itertools::izip;
use smallvec::SmallVec;

use crate::backend::{Address, Addressing};
use crate::cpu::job::Job;

/// An access that some points of a job make.
pub(super) struct Touch<'a> {
    pub access: &'a Access,
    pub addressing: &'a Addressing,
    pub buffer: Address,
    pub writes: bool,
    /// Those points.
    pub points: IndexBox,
    job: &'a Job,
}

/// For each dimension of a buffer, a step and the remainder that all touched indices leave by it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Lattice(SmallVec<[(i64, i64); 4]>);

impl Lattice {
    /// Whether the two may share an element. Red cells and black ones do not.
    pub fn may_meet(&self, other: &Self) -> bool {
        izip!(&self.0, &other.0).all(|(a, b)| a.0 != b.0 || a.1 == b.1)
    }
}

impl<'a> Touch<'a> {
    /// Stores come first.
    pub fn all(job: &'a Job) -> Vec<Self> {
        let kernel = &job.function.kernel;
        let region = job.region();
        let stores = kernel.stores.iter().map(|store| (&store.access, true));
        let touch = |(access, writes): (&'a Access, bool)| {
            let addressing = &job.addressing[access.operand];
            let buffer = job.buffer(access.operand);
            Touch {
                access,
                addressing,
                buffer,
                writes,
                points: region.intersect(&access.guard),
                job,
            }
        };
        stores
            .chain(kernel.loads().map(|load| (load, false)))
            .map(touch)
            .filter(|touch| !touch.points.is_empty())
            .collect()
    }

    pub fn element_size(&self) -> usize {
        self.job.function.kernel.operands[self.access.operand]
            .dtype
            .size()
    }

    /// The index along a dimension of the array, unless it will be known only when the job runs.
    pub fn index(&self, dim: usize) -> Option<Affine> {
        let Some(shift) = self.access.shift(dim) else {
            return Some(self.access.map[dim]);
        };
        let &(_, by) = self.job.shifts.iter().find(|(known, _)| *known == shift)?;
        // An index far out of range touches nothing, and says nothing of where the job belongs.
        let index =
            self.access.map[dim].shifted(Some(by).filter(|by| by.unsigned_abs() < 1 << 48)?);
        let touched = index
            .image(&self.points)
            .intersect(self.job.bounds(self.access.operand, dim));
        (index.period.is_none() && !touched.is_empty()).then_some(index)
    }

    pub fn lattice(&self) -> Lattice {
        let along = |dim: usize| match self.index(dim) {
            Some(index) if index.scale > 1 && index.period.is_none_or(|n| n % index.scale == 0) => {
                let first = index.offset + self.addressing.wrap[dim];
                (index.scale, first.rem_euclid(index.scale))
            }
            _ => (1, 0),
        };
        Lattice((0..self.access.map.len()).map(along).collect())
    }

    /// Its buffer, and the slot if that is a stack. A sweep uses each slot for only a few of its
    /// jobs.
    pub fn field(&self) -> (Address, Option<i64>) {
        let is_stack = self.access.shifts.first().is_some_and(|&(dim, _)| dim == 0)
            && self.points.volume() > 1;
        let slots = is_stack
            .then(|| self.range(0))
            .filter(|slots| slots.len() == 1);
        (self.buffer, slots.map(|slots| slots.lo))
    }

    /// The buffer's indices that it may touch along `dim`.
    fn range(&self, dim: usize) -> Interval {
        let range = match self.index(dim) {
            Some(Affine {
                period: Some(period),
                ..
            }) => Interval::new(0, period),
            Some(index) => index.image(&self.points),
            None => Some(self.job.bounds(self.access.operand, dim))
                .filter(|bounds| !bounds.is_empty())
                .unwrap_or(Interval::new(0, 1)),
        };
        range.shift(self.addressing.wrap[dim])
    }

    pub fn ranges(&self) -> IndexBox {
        (0..self.access.map.len())
            .map(|dim| self.range(dim))
            .collect()
    }

    /// A box that has all its points that touch one of these indices of the buffer.
    pub fn points_in(&self, place: &IndexBox) -> Option<IndexBox> {
        if self.ranges().intersect(place).is_empty() {
            return None;
        }
        let mut points = self.points.clone();
        for (dim, range) in place.iter().enumerate() {
            if let Some(index) = self.index(dim).filter(|index| index.period.is_none())
                && let Some(along) = index.dim
            {
                let landing = index.preimage(range.shift(-self.addressing.wrap[dim]));
                points[along] = points[along].intersect(landing);
            }
        }
        (!points.is_empty()).then_some(points)
    }

    /// A box of about as many elements as it touches.
    pub fn extent(&self) -> IndexBox {
        let indices =
            (0..self.access.map.len()).map(|dim| self.index(dim).unwrap_or(self.access.map[dim]));
        indices
            .map(|index| index.image(&self.points))
            .collect::<IndexBox>()
            .shift(&self.addressing.wrap)
    }
}
