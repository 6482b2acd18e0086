//! How the dimensions of a chain's jobs and arrays line up with the directions in which tiles are
//! cut.

use irc_ir::schedule::Walk;
use irc_ir::{Affine, IndexBox};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::chain::SMALL;
use super::touch::Touch;
use crate::cpu::job::Job;

/// A job that takes every `k`th element of an array keeps step with it up to this `k`.
const SPARSEST_SAMPLING: i64 = 4;

/// A dimension of the chain's largest job, and those that keep step with it. Any lining up is
/// sound; a poor one only makes for large skews.
pub(super) struct Axis {
    /// In coordinates, which count the cells of the finest grid.
    pub extent: i64,
    /// Whether it runs along the largest job's rows.
    pub is_row: bool,
    /// Whether a job folds along it, so that it must not be cut.
    pub is_whole: bool,
    /// Set if coordinates wrap around it within the kernels.
    pub period: Option<i64>,
    /// The *coordinate* of each job's points: one of their indices, a multiple of it if they sample
    /// the grid, or just 0.
    pub jobs: Vec<Affine>,
    /// The coordinate of the elements of each class of arrays that has the axis.
    pub classes: FxHashMap<usize, Affine>,
}

impl Axis {
    pub fn all(jobs: &[Job], touches: &[Vec<Touch>]) -> Vec<Self> {
        let walk = |job: usize| &jobs[job].function.kernel.walk;
        let mut tiled = jobs
            .iter()
            .positions(|job| job.function.kernel.is_tileable())
            .collect_vec();
        let points = |&job: &usize| jobs[job].function.points(&jobs[job].words);
        let Some(anchor) = tiled.iter().copied().rev().max_by_key(points) else {
            return Vec::new();
        };
        // A small reduction runs whole within a tile, rather than keep an axis from being cut.
        tiled.retain(|job| *walk(*job) == Walk::Parallel || SMALL * points(job) >= points(&anchor));
        let (before, after) = tiled.split_at(tiled.partition_point(|&job| job < anchor));
        let region: IndexBox = jobs[anchor].region();
        let axis = |dim: usize| {
            let extent = region[dim].len();
            let is_row = dim + 1 == region.len();
            let mut axis = Axis {
                extent,
                is_row,
                is_whole: false,
                period: None,
                jobs: vec![Affine::fixed(0); jobs.len()],
                classes: FxHashMap::default(),
            };
            axis.jobs[anchor] = Affine::along(dim);
            // Outwards from the anchor, until no job teaches anything more.
            let mut has_learnt = true;
            while has_learnt {
                has_learnt = false;
                for &job in after.iter().chain(before.iter().rev()) {
                    has_learnt |= axis.line_up(job, &touches[job]);
                }
            }
            let folds = |&job: &usize| axis.jobs[job].dim.is_some_and(|dim| walk(job).reduces(dim));
            axis.is_whole = tiled.iter().any(folds);
            axis
        };
        (0..region.len())
            .filter(|&dim| region[dim].len() > 1)
            .map(axis)
            .collect()
    }

    /// Lines a job up with its arrays, and those with it. Returns whether that taught anything
    /// about an array.
    fn line_up(&mut self, job: usize, touches: &[Touch]) -> bool {
        let from_array = |touch: &Touch| {
            let class = self.classes.get(&touch.addressing.class)?;
            let index = touch.index(class.dim?).filter(|index| index.scale > 0)?;
            Some(Affine::new(index.dim?, index.scale * class.scale, 0))
        };
        let own = Some(self.jobs[job]).filter(|own| own.dim.is_some());
        let Some(mut own) = own.or_else(|| touches.iter().find_map(from_array)) else {
            return false;
        };
        self.jobs[job] = own;
        if let Some(factor) = self.refinement(own, touches) {
            self.refine(factor);
            own = self.jobs[job];
        }
        let known = self.classes.len();
        // One point says nothing of an array: receivers far apart write to neighbouring elements.
        let has_many_points = |touch: &&Touch| own.image(&touch.points).len() > 1;
        let follows = |index: &Affine| {
            index.dim == own.dim && index.scale > 0 && own.scale % index.scale == 0
        };
        for touch in touches.iter().filter(has_many_points) {
            let following = |dim| Some((dim, touch.index(dim).filter(follows)?));
            let Some((dim, index)) = (0..touch.access.map.len()).find_map(following) else {
                continue;
            };
            let coordinate = Affine::new(dim, own.scale / index.scale, 0);
            let class = self
                .classes
                .entry(touch.addressing.class)
                .or_insert(coordinate);
            let period = index.period.map(|period| period * class.scale);
            self.period = self.period.or(period);
        }
        self.classes.len() > known
    }

    /// How much finer than the coordinates the grid is that a job samples, if it is finer.
    fn refinement(&self, own: Affine, touches: &[Touch]) -> Option<i64> {
        let is_new = |touch: &&Touch| !self.classes.contains_key(&touch.addressing.class);
        let steps = touches.iter().filter(is_new).flat_map(|touch| {
            let moving = touch.access.map.iter().filter(|index| index.dim == own.dim);
            moving.map(|index| index.scale)
        });
        steps
            .filter(|step| (2..=SPARSEST_SAMPLING).contains(step) && step % own.scale == 0)
            .map(|step| step / own.scale)
            .find(|&factor| factor > 1)
    }

    fn refine(&mut self, factor: i64) {
        self.extent *= factor;
        self.period = self.period.map(|period| period * factor);
        for coordinate in self.jobs.iter_mut().chain(self.classes.values_mut()) {
            coordinate.scale *= factor;
        }
    }
}
